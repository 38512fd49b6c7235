"""Our verdicts on SOL-ExecBench's problems: for their own references, and for solutions with known verdicts.

kerneljudge problems import SOLVER_CHECKOUT
python benchmarks/sol_execbench.py SOLVER_CHECKOUT --references --solutions 104

The checkout is one of github.com/bras6379/sol-execbench-solver. It has each workload's time on a B200, and
the verdicts that its solutions got there.
"""

import argparse
import itertools
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from kerneljudge import Result, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_cli.connection import temporary_service
from kerneljudge_problems.formats.sol.solutions import Solution

# Whose kernels run is no part of the stored verdicts.
TERMS = {"mode": "verify", "require_own_kernel": False, "compete": False}
JUDGED_STATUSES = (None, "INCORRECT_NUMERICAL", "INCORRECT_SHAPE", "INCORRECT_DTYPE", "RUNTIME_ERROR")


class Trial(NamedTuple):
    """One evaluation, and the verdict that it should agree with."""

    kind: str
    name: str
    request: SubmissionRequest
    is_right: bool


def quickest_first(folder: Path) -> list[int]:
    """The positions of a problem's workloads, by their baseline's time on a B200."""
    workloads = json.loads((folder / "metadata.json").read_text())["sol"]["per_workload"]
    return sorted(range(len(workloads)), key=lambda index: workloads[index]["baseline_latency_ms"] or 0)


def reference_trials(checkout: Path, workloads: int) -> Iterator[Trial]:
    for folder in sorted(checkout.glob("problems/*/"), key=lambda folder: int(folder.name)):
        definition = json.loads((folder / "definition.json").read_text())
        fields = {"problem": f"sol/{definition['name']}", "cases": quickest_first(folder)[:workloads]}
        request = SubmissionRequest(source=definition["reference"], **fields, **TERMS)
        yield Trial("reference", folder.name, request, is_right=True)


def solution_trials(checkout: Path, workloads: int) -> Iterator[list[Trial]]:
    """Each solution under both rules, taken from the problems in turn. A wrong one gets a failed workload."""
    by_problem = defaultdict(list)
    files = sorted(checkout.glob("runs/*/candidates/*.json"))
    for file in random.Random(0).sample(files, len(files)):
        by_problem[file.parts[-3]].append(file)
    for file in filter(None, itertools.chain(*itertools.zip_longest(*by_problem.values()))):
        stored, number = json.loads(file.read_text()), file.parts[-3]
        errors = {one["index"]: one["error"] for one in stored["per_workload"]}
        order = [i for i in quickest_first(checkout / "problems" / number) if errors[i] in JUDGED_STATUSES]
        if not (cases := sorted(order, key=lambda index: errors[index] is None)[:workloads]):
            order = quickest_first(checkout / "problems" / number)
            cases = [index for index in order if errors[index] == "COMPILE_ERROR"][:workloads]
        try:
            solution = Solution.model_validate(stored["submit"])
        except ValidationError:  # SOL-ExecBench has refused these too.
            continue
        if cases and not solution.spec.entry_point.startswith("reference.py"):  # Those are the references.
            fields = {"problem": f"sol/{solution.definition}", **solution.request_fields(file.parent)}
            is_right = not any(errors[index] for index in cases)
            requests = (
                SubmissionRequest(checks=c, cases=cases, **fields, **TERMS) for c in ("sol", "strict")
            )
            yield [Trial(one.checks, f"{number}/{file.stem}", one, is_right) for one in requests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--references", action="store_true")
    parser.add_argument("--solutions", type=int, default=0, help="how many to judge")
    parser.add_argument("--workloads", type=int, default=2, help="how many of each problem's to run")
    parser.add_argument(
        "--only", nargs="*", default=[], help="problems' numbers, or solutions such as 3/cbfaa8f19884"
    )
    arguments, started, counts = parser.parse_args(), time.monotonic(), Counter()
    checkout, workloads = arguments.checkout, arguments.workloads
    trials = list(
        itertools.chain(*itertools.islice(solution_trials(checkout, workloads), arguments.solutions))
    )
    trials += reference_trials(checkout, workloads) if arguments.references else []

    def show(trial: Trial, result: Result) -> None:
        agrees = result.is_accepted == trial.is_right
        counts[trial.kind, "right" if trial.is_right else "wrong", "agrees" if agrees else "differs"] += 1
        line = [f"{time.monotonic() - started:.0f} s", f"{result.device_s:.1f} s", trial.kind, trial.name]
        line += [str(trial.request.cases), "agrees" if agrees else "differs", result.verdict]
        print(
            *line,
            "degenerate" * result.degenerate if result.is_accepted else repr(result.message),
            flush=True,
        )

    with temporary_service(Settings()) as service:
        chosen = [one for name in arguments.only for one in trials if one.name == name] or trials
        service.each(lambda trial: service.evaluate(trial.request), chosen, 16, show)
    for key, count in sorted(counts.items()):
        print(*key, count)


if __name__ == "__main__":
    main()
