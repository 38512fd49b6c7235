"""Judging a KernelBench run: each sample under KernelBench's rule, and under our strict checks."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerneljudge import Client, KernelJudgeError, ProblemSummary, Result, Verdict
from kerneljudge._shared.files import read_source
from kerneljudge.models.base import Model
from kerneljudge.settings import Settings
from kerneljudge_cli import options
from kerneljudge_cli.commands.batch.journal import Journal
from kerneljudge_cli.commands.batch.kernelbench.metrics import RunMetrics, compute_metrics
from kerneljudge_cli.commands.batch.kernelbench.result_files import write_results
from kerneljudge_cli.commands.batch.kernelbench.run_folder import JudgedSample, Sample
from kerneljudge_cli.connection import Connection, connect
from kerneljudge_cli.display import notes, one_line, out, table
from kerneljudge_cli.request_args import make_request
from kerneljudge_problems.catalogue import Catalogue, summary_of

_TIMING_FIELDS = {"time_us", "baseline_us", "speedup", "score", "cases"}


class _Disagreement(Model):
    """A sample that one rule accepts and the other refuses."""

    file: str
    kernelbench: Verdict
    strict: Verdict
    reason: str
    """The message of the refusal."""


class RunSummary(Model):
    """The summary of a judged run, which is also what `batch --json` prints for one."""

    level: int
    problems: int
    """The number of problems in the level."""
    samples: int
    samples_of_problems: list[int]
    """The number of samples of each problem that has any."""
    precision: str | None
    hardware: list[str]
    kernelbench: RunMetrics
    strict: RunMetrics
    differences: list[_Disagreement]
    folder: Path
    """The folder that the result files were written to."""

    @property
    def without_verdict(self) -> int:
        """The number of samples that got no verdict, under the rule for which it is higher."""
        return max(self.kernelbench.without_verdict, self.strict.without_verdict)


def judge_run(
    settings: Settings,
    samples: list[Sample],
    folder: Path,
    request_fields: Mapping[str, Any],
    *,
    jobs: int,
    ks: list[int],
) -> RunSummary:
    """Judges the samples that the journal in `folder` lacks, writes the result files and returns a summary.

    `request_fields` go into every request. `jobs` samples are in progress at once. `ks` are the k of pass@k,
    by default 1 and the largest number of samples of a problem.
    """
    versions = _versions_of_level(settings, samples)
    conditions = [request_fields[name] for name in ("hardware", "timeout_s", "precision")]
    conditions += filter(None, [request_fields["backward"], request_fields["cases"]])
    keys = {sample: sample.key(versions[sample.problem], *conditions) for sample in samples}
    journal = Journal(folder, JudgedSample)
    finished = journal.final_keys()
    if remaining := [sample for sample in samples if request_fields["fresh"] or keys[sample] not in finished]:
        with connect(settings) as service:

            def judge(sample: Sample) -> JudgedSample:
                lenient, strict = _judge_sample(service, request_fields, sample)
                return JudgedSample(
                    file=sample.path.name, key=keys[sample], kernelbench=lenient, strict=strict
                )

            journal.add_each(service, judge, remaining, total=len(samples), jobs=jobs)
    judged = {sample: journal.entries[keys[sample]] for sample in samples}
    ks = sorted(set(ks or [1, max(Counter(sample.problem for sample in samples).values())]))
    for moved in write_results(folder, judged, ks):
        notes.print(f"Earlier results are now in {moved}.", soft_wrap=True)
    return _summarise(judged, len(versions), ks, folder, request_fields["precision"])


def _versions_of_level(settings: Settings, samples: list[Sample]) -> dict[str, str]:
    """Returns the version of each problem in the samples' level. Raises if a sample's problem is missing."""
    known: list[ProblemSummary]
    if options.has_service_url(settings):
        with Client(settings.url) as client:
            known = client.problems()
    else:
        known = [summary_of(name, problem) for name, problem in Catalogue.of(settings).read_all().items()]
    level = samples[0].problem.rpartition("/")[0]
    versions = {problem.name: problem.version for problem in known if problem.name.startswith(f"{level}/")}
    if missing := next((sample for sample in samples if sample.problem not in versions), None):
        command = "push" if options.has_service_url(settings) else "import"
        raise KernelJudgeError(
            f"There is no problem {missing.problem}, for {missing.path.name}. "
            f"Run `kerneljudge problems {command}` on a KernelBench checkout."
        )
    return versions


def _judge_sample(
    service: Connection, request_fields: Mapping[str, object], sample: Sample
) -> tuple[Result, Result]:
    """Returns a sample's results under KernelBench's rule and under ours. The sample is timed only once."""
    try:
        request = make_request(problem=sample.problem, source=read_source(sample.path), **request_fields)
    except KernelJudgeError as error:  # The file is empty, or is not text.
        return (Result.refusal(Verdict.INVALID_SUBMISSION, str(error)),) * 2
    strict = service.evaluate(request)
    mode = "verify" if strict.is_accepted else "score"
    lenient = service.evaluate(request.model_copy(update={"checks": "kernelbench", "mode": mode}))
    if strict.is_accepted and lenient.is_accepted:
        lenient = lenient.model_copy(update={name: getattr(strict, name) for name in _TIMING_FIELDS})
    return lenient, strict


def _summarise(
    judged: dict[Sample, JudgedSample], problems: int, ks: list[int], folder: Path, precision: str | None
) -> RunSummary:
    differences = [
        _Disagreement(
            file=entry.file,
            kernelbench=entry.kernelbench.verdict,
            strict=entry.strict.verdict,
            reason=(entry.kernelbench if entry.strict.is_accepted else entry.strict).message,
        )
        for entry in judged.values()
        if entry.kernelbench.is_accepted != entry.strict.is_accepted
    ]
    return RunSummary(
        level=next(iter(judged)).level,
        problems=problems,
        samples=len(judged),
        samples_of_problems=list(Counter(sample.problem for sample in judged).values()),
        precision=precision,
        hardware=sorted({e.strict.environment.hardware for e in judged.values() if e.strict.environment}),
        kernelbench=compute_metrics(
            {sample: entry.kernelbench for sample, entry in judged.items()}, problems, ks
        ),
        strict=compute_metrics({sample: entry.strict for sample, entry in judged.items()}, problems, ks),
        differences=differences,
        folder=folder,
    )


def print_summary(summary: RunSummary) -> None:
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
    for difference in summary.differences:
        reason = one_line(difference.reason)
        out.print(
            f"{difference.file}: {difference.kernelbench} by its rule, {difference.strict} by ours. {reason}",
            soft_wrap=True,
        )
    if unjudged := summary.without_verdict:
        out.print(
            f"{unjudged} got no verdict and count as incorrect. Run this again to retry them.",
            style="yellow",
        )
    out.print(f"Wrote eval_results.json and pass_at_k_results.json in {summary.folder}.", soft_wrap=True)
