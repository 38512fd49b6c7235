"""`batch` on a KernelBench run: each sample under KernelBench's rule and under ours."""

import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerneljudge import Client, KernelJudgeError, ProblemSummary, Result, Verdict
from kerneljudge._client.progress import progress_bar
from kerneljudge._shared.files import read_source
from kerneljudge.models.base import Model
from kerneljudge.settings import Settings
from kerneljudge_cli import options
from kerneljudge_cli.commands.batch.kernelbench.metrics import Metrics, measure
from kerneljudge_cli.commands.batch.kernelbench.result_files import write_results
from kerneljudge_cli.commands.batch.kernelbench.run_folder import Journal, Judged, Sample
from kerneljudge_cli.connection import Connection, connect
from kerneljudge_cli.display import notes, one_line, out, table
from kerneljudge_cli.request_args import make_request
from kerneljudge_problems.catalogue import Catalogue

_TIMES = {"time_us", "baseline_us", "speedup", "score", "cases"}


class _Difference(Model):
    file: str
    kernelbench: Verdict
    strict: Verdict
    reason: str


class Summary(Model):
    level: int
    problems: int
    """Of the level."""
    samples: int
    samples_of_problems: list[int]
    """How many samples each problem has, if it has any."""
    precision: str | None
    hardware: list[str]
    kernelbench: Metrics
    strict: Metrics
    differences: list[_Difference]
    folder: Path

    @property
    def without_verdict(self) -> int:
        return max(self.kernelbench.without_verdict, self.strict.without_verdict)


def judge_run(
    settings: Settings,
    samples: list[Sample],
    folder: Path,
    terms: Mapping[str, Any],
    shape: tuple[int, list[int]],
) -> Summary:
    """`terms` are fields of each request. `shape` has the samples under way at once, and each k of pass@k."""
    jobs, k = shape
    versions = _versions_of_level(settings, samples)
    keys = {
        sample: sample.key(
            versions[sample.problem], terms["hardware"], terms["timeout_s"], terms["precision"]
        )
        for sample in samples
    }
    journal = Journal(folder)
    settled = set() if terms["fresh"] else {key for key, entry in journal.entries.items() if entry.is_settled}
    if left := [sample for sample in samples if keys[sample] not in settled]:
        done = len(samples) - len(left)
        with connect(settings) as service, progress_bar(len(samples), done) as show:
            counted = itertools.count(done + 1)

            def keep(sample: Sample, results: tuple[Result, Result]) -> None:
                journal.add(
                    Judged(file=sample.path.name, key=keys[sample], kernelbench=results[0], strict=results[1])
                )
                show(next(counted))

            service.each(lambda sample: _judge(service, sample, terms), left, jobs, keep)
    judged = {sample: journal.entries[keys[sample]] for sample in samples}
    ks = sorted(set(k or [1, max(Counter(sample.problem for sample in samples).values())]))
    for moved in write_results(folder, judged, ks):
        notes.print(f"Earlier results are now in {moved}.", soft_wrap=True)
    return _summarise(judged, len(versions), ks, folder, terms["precision"])


def _versions_of_level(settings: Settings, samples: list[Sample]) -> dict[str, str]:
    known: list[ProblemSummary]
    if options.names_a_service(settings):
        with Client(settings.url) as client:
            known = client.problems()
    else:
        known = Catalogue.of(settings).summaries()
    level = samples[0].problem.rpartition("/")[0]
    versions = {problem.name: problem.version for problem in known if problem.name.startswith(f"{level}/")}
    if missing := next((sample for sample in samples if sample.problem not in versions), None):
        where = " on the service's host, and restart it" if options.names_a_service(settings) else ""
        raise KernelJudgeError(
            f"There is no problem {missing.problem}, for {missing.path.name}. "
            f"Run `kerneljudge problems import` on a KernelBench checkout{where}."
        )
    return versions


def _judge(service: Connection, sample: Sample, terms: Mapping[str, object]) -> tuple[Result, Result]:
    """Under its rule and under ours. What ours has timed is not timed again."""
    try:
        request = make_request(problem=sample.problem, source=read_source(sample.path), **terms)
    except KernelJudgeError as error:  # An empty answer, or one that is no text.
        return (Result.refusal(Verdict.INVALID_SUBMISSION, str(error)),) * 2
    strict = service.evaluate(request)
    mode = "verify" if strict.is_accepted else "score"
    theirs = service.evaluate(request.model_copy(update={"checks": "kernelbench", "mode": mode}))
    if strict.is_accepted and theirs.is_accepted:
        theirs = theirs.model_copy(update={name: getattr(strict, name) for name in _TIMES})
    return theirs, strict


def _summarise(
    judged: dict[Sample, Judged], problems: int, ks: list[int], folder: Path, precision: str | None
) -> Summary:
    differences = [
        _Difference(
            file=entry.file,
            kernelbench=entry.kernelbench.verdict,
            strict=entry.strict.verdict,
            reason=(entry.kernelbench if entry.strict.is_accepted else entry.strict).message,
        )
        for entry in judged.values()
        if entry.kernelbench.is_accepted != entry.strict.is_accepted
    ]
    return Summary(
        level=next(iter(judged)).level,
        problems=problems,
        samples=len(judged),
        samples_of_problems=list(Counter(sample.problem for sample in judged).values()),
        precision=precision,
        hardware=sorted({e.strict.environment.hardware for e in judged.values() if e.strict.environment}),
        kernelbench=measure({sample: entry.kernelbench for sample, entry in judged.items()}, problems, ks),
        strict=measure({sample: entry.strict for sample, entry in judged.items()}, problems, ks),
        differences=differences,
        folder=folder,
    )


def print_summary(summary: Summary) -> None:
    both = (summary.kernelbench, summary.strict)
    hardware = " and ".join(summary.hardware) or "no worker"
    sampled, precision = summary.samples_of_problems, f", in {summary.precision}" if summary.precision else ""
    out.print(f"Level {summary.level}: {summary.samples} samples, on {hardware}{precision}", style="bold")
    rows = table("", "KernelBench's rule", "kerneljudge's", "Out of", numeric=range(1, 3))
    rows.add_row("correct", *(str(metrics.correct) for metrics in both), f"{summary.samples} samples")
    for p in summary.strict.fast_p:
        shares = (f"{metrics.fast_p[p]:.3f}" for metrics in both)
        rows.add_row(f"fast_{p}", *shares, f"all {summary.problems} problems, sample 0")
    for k in summary.strict.pass_at_k:
        shares = (f"{metrics.pass_at_k[k]:.3f}" for metrics in both)
        rows.add_row(f"pass@{k}", *shares, f"{len(sampled)} problems with samples")
    rows.add_row("speed-up", *(f"{metrics.speedup:.3g}x" for metrics in both), "the correct samples 0")
    out.print(rows)
    for k in summary.strict.pass_at_k:
        if short := sum(samples < k for samples in sampled):
            out.print(f"As in KernelBench, pass@{k} is 0 for the {short} with fewer than {k} samples.")
    for found in summary.differences:
        reason = one_line(found.reason)
        out.print(
            f"{found.file}: {found.kernelbench} by its rule, {found.strict} by ours. {reason}", soft_wrap=True
        )
    if unsettled := summary.without_verdict:
        out.print(
            f"{unsettled} got no verdict and count as incorrect. Run this again to retry them.",
            style="yellow",
        )
    out.print(f"Wrote eval_results.json and pass_at_k_results.json in {summary.folder}.", soft_wrap=True)
