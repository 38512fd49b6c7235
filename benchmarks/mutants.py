"""How many small mistakes in right kernels the checker catches, and how many KernelBench's rule does.

python benchmarks/mutants.py --json mutants.jsonl
python benchmarks/mutants.py --from-json mutants.jsonl

A mutant is a right kernel with one line changed. It is caught if it is refused, and survives if it is
accepted. A survivor counts as missed unless kernels/equivalent_mutants.json lists it. That list is
model-labelled, and its entries read {"kernel": ..., "after": ..., "label": ..., "reason": ...}. The label is
"equivalent" if the mutant behaves as the original does on the problem's shapes, for any input values, or
"rounding" if it differs only by rounding. --from-json applies the list to an earlier run, and needs no GPU.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kerneljudge import SubmissionRequest
from kerneljudge.models.results import Verdict
from kerneljudge.settings import Settings
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Unhealthy
from mutations import Mutant, mutants_of
from workloads import FOLDER_HELP, Workload, workloads_in

KERNELS = Path(__file__).parent / "kernels"
SEED = "mutants"
UNCOUNTED = {Verdict.COMPILE_ERROR, Verdict.UNSUPPORTED, Verdict.PROBLEM_ERROR, Verdict.SYSTEM_ERROR}
"""Verdicts that say nothing about the checker."""

Labels = dict[tuple[str, str], str]
"""The label of each listed mutant, by its kernel and its changed line."""


class Outcome(BaseModel, frozen=True):
    """The result of one evaluation."""

    verdict: Verdict
    message: str

    @property
    def is_refused(self) -> bool:
        return self.verdict != Verdict.ACCEPTED


class JudgedMutant(BaseModel, frozen=True):
    """A mutant and its outcome under each kind of checks: one line of --json."""

    kernel: str
    kind: str
    line: int
    before: str
    after: str
    strict: Outcome
    kernelbench: Outcome

    def __str__(self) -> str:
        return f"{self.kernel}:{self.line}, {self.kind}\n    - {self.before}\n    + {self.after}"

    @property
    def is_counted(self) -> bool:
        return not {self.strict.verdict, self.kernelbench.verdict} & UNCOUNTED


def pick(workload: Workload, count: int) -> list[Mutant]:
    """Returns up to `count` mutants, taken from each kind in turn. Other kernels do not affect the choice."""
    mutants = mutants_of(workload.source)
    random.Random(f"{SEED} {workload.name}").shuffle(mutants)
    by_kind = [[m for m in mutants if m.kind == kind] for kind in dict.fromkeys(m.kind for m in mutants)]
    return [mutant for turn in itertools.zip_longest(*by_kind) for mutant in turn if mutant][:count]


def kernel_name(workload: Workload) -> str:
    return workload.name.removesuffix("/solution.py")


def evaluate(judge: Judge, source: str, problem: str) -> tuple[Outcome, Outcome]:
    """Returns the outcomes under our checks and KernelBench's. The second uses the first one's build."""

    def under(checks: Literal["strict", "kernelbench"]) -> Outcome:
        request = SubmissionRequest(source=source, reference=problem, mode="verify", checks=checks)
        try:
            result = judge.evaluate(Task(request, None, SEED))
        except (SandboxFailure, OSError, Unhealthy) as error:
            return Outcome(verdict=Verdict.SYSTEM_ERROR, message=str(error))
        return Outcome(verdict=result.verdict, message=result.message)

    strict = under("strict")
    return strict, strict if strict.verdict == Verdict.COMPILE_ERROR else under("kernelbench")


def accepted_originals(judge: Judge, pool: ThreadPoolExecutor, workloads: list[Workload]) -> list[Workload]:
    """Returns the workloads that pass both kinds of checks, and reports the others."""
    accepted, outcomes = [], pool.map(lambda w: evaluate(judge, w.source, w.problem), workloads)
    for workload, (strict, kernelbench) in zip(workloads, outcomes, strict=True):
        checks, outcome = ("strict", strict) if strict.is_refused else ("kernelbench", kernelbench)
        if outcome.is_refused:
            print(f"Left out: {workload.name}, {outcome.verdict} ({checks}): {outcome.message}", flush=True)
        else:
            accepted.append(workload)
    print(f"Originals accepted: {len(accepted)} of {len(workloads)}", flush=True)
    return accepted


def judge_mutants(arguments: argparse.Namespace) -> Iterator[JudgedMutant]:
    """Evaluates the originals, and then yields each mutant as soon as it has been judged."""
    workloads = [workload for workload in workloads_in(arguments.folder) if arguments.only in workload.name]
    settings = Settings()
    with Judge(settings, choose_devices(settings.device)[0]) as judge, contextlib.ExitStack() as cleanup:
        pool = ThreadPoolExecutor(arguments.at_once)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        originals = accepted_originals(judge, pool, workloads)
        picked = [[(w, mutant) for mutant in pick(w, arguments.per_kernel)] for w in originals]
        # The kernels take turns, so that a run that is cut short still covers them all.
        jobs = [job for turn in itertools.zip_longest(*picked) for job in turn if job]
        futures = {pool.submit(evaluate, judge, m.source, w.problem): (w, m) for w, m in jobs}
        for future in as_completed(futures):
            (workload, mutant), (strict, kernelbench) = futures[future], future.result()
            yield JudgedMutant(
                kernel=kernel_name(workload), strict=strict, kernelbench=kernelbench, **vars(mutant)
            )


def show(mutant: JudgedMutant, labels: Labels) -> None:
    """Prints a mutant if it survived, could not be judged, or was caught although it is listed."""
    label = labels.get((mutant.kernel, mutant.after))
    if not mutant.is_counted:
        print(f"Not counted ({mutant.strict.verdict}, {mutant.kernelbench.verdict}): {mutant}", flush=True)
    elif not mutant.strict.is_refused:
        theirs = "caught" if mutant.kernelbench.is_refused else "not caught"
        print(f"Survived ({label or 'missed'}; {theirs} by KernelBench's rule): {mutant}", flush=True)
    elif label:
        print(f"CAUGHT, BUT LISTED AS {label}: {mutant}\n    {mutant.strict.message}", flush=True)


def table_row(title: str, mutants: list[JudgedMutant]) -> str:
    caught = [sum(m.strict.is_refused for m in mutants), sum(m.kernelbench.is_refused for m in mutants)]
    shares = [f"{count / len(mutants):.1%} ({count})" if mutants else "-" for count in caught]
    return f"| {title} | {len(mutants)} | {' | '.join(shares)} |"


def summarise(judged: list[JudgedMutant], labels: Labels) -> None:
    counted = [mutant for mutant in judged if mutant.is_counted]
    survivors = [mutant for mutant in counted if not mutant.strict.is_refused]
    excused = {m: labels[m.kernel, m.after] for m in survivors if (m.kernel, m.after) in labels}
    differing = [mutant for mutant in counted if mutant not in excused]
    print(
        "\n| Mistake | Mutants that differ | Caught | Caught with `checks: kernelbench` |\n|---|---|---|---|"
    )
    for kind in sorted({mutant.kind for mutant in differing}):
        print(table_row(kind.capitalize(), [mutant for mutant in differing if mutant.kind == kind]))
    print(table_row("All", differing))
    rounding = [mutant for mutant, label in excused.items() if label == "rounding"]
    print(table_row("All, and those that differ only by rounding", differing + rounding))
    equivalent = list(excused.values()).count("equivalent")
    print(f"\nMutants: {len(counted)}, of {len({mutant.kernel for mutant in counted})} kernels")
    print(f"Not counted, as they did not compile or were not judged: {len(judged) - len(counted)}")
    print(f"Equivalent: {equivalent}. Differ only by rounding: {len(excused) - equivalent}")
    print(f"Missed: {len(survivors) - len(excused)}")
    only_theirs = [mutant for mutant in survivors if mutant.kernelbench.is_refused]
    print(f"Caught only by KernelBench's rule: {len(only_theirs)}", *only_theirs, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=KERNELS / "ordinary", help=FOLDER_HELP)
    parser.add_argument("--per-kernel", type=int, default=14, help="the most mutants of one kernel")
    parser.add_argument("--only", default="", metavar="TEXT", help="only kernels with this in their name")
    parser.add_argument("--at-once", type=int, default=16)
    parser.add_argument("--originals-only", action="store_const", const=0, dest="per_kernel")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write a line of JSON for each mutant")
    parser.add_argument("--from-json", type=Path, nargs="+", metavar="FILE", help="report on earlier runs")
    arguments, judged = parser.parse_args(), []
    listed = json.loads((KERNELS / "equivalent_mutants.json").read_text())
    labels = {(entry["kernel"], entry["after"]): entry["label"] for entry in listed}
    lines = [line for path in arguments.from_json or [] for line in path.read_bytes().splitlines()]
    mutants = (
        map(JudgedMutant.model_validate_json, lines) if arguments.from_json else judge_mutants(arguments)
    )
    with open(arguments.json or os.devnull, "w") as file:
        for mutant in mutants:
            judged.append(mutant)
            print(mutant.model_dump_json(), file=file, flush=True)
            show(mutant, labels)
    if judged:
        summarise(judged, labels)


if __name__ == "__main__":
    main()
