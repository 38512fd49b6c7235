"""Writing the result files that KernelBench's analysis scripts read."""

import json
from pathlib import Path

from pydantic import JsonValue

from kerneljudge import Result, Verdict
from kerneljudge._shared.files import move_aside, read_lines, write_atomically
from kerneljudge_cli.commands.batch.kernelbench.metrics import count_correct, mean_pass_at_k, pass_at_k
from kerneljudge_cli.commands.batch.kernelbench.run_folder import JudgedSample, Sample

_EVALUATOR_NAME = "kerneljudge"
"""The name under which we add our own data to those files, and by which we recognise a file as ours."""
_UNMEASURED_MS = -1.0


def write_results(folder: Path, judged: dict[Sample, JudgedSample], ks: list[int]) -> list[Path]:
    """Writes `eval_results.json` and `pass_at_k_results.json`, and returns the files that it moved aside.

    An existing file is moved aside if another evaluator wrote it, or if no sample of this run got a verdict.
    """
    entries: dict[str, list[JsonValue]] = {}
    for sample, entry in sorted(judged.items()):
        entries.setdefault(str(sample.problem_id), []).append(_entry(sample, entry))
    counts = count_correct({sample: entry.kernelbench for sample, entry in judged.items()})
    files = {"eval_results.json": entries, "pass_at_k_results.json": _pass_at_k_report(counts, ks)}
    has_verdict = any(entry.kernelbench.verdict.judges_submission for entry in judged.values())
    present = [folder / name for name in files if (folder / name).exists()]
    moved = [move_aside(file) for file in present if not (has_verdict and _was_written_by_us(file))]
    for name, content in files.items():
        write_atomically(folder / name, json.dumps(content, indent=2) + "\n")
    return moved


def _entry(sample: Sample, judged: JudgedSample) -> JsonValue:
    """Returns a sample's entry in `eval_results.json`, whose times are in milliseconds."""
    result, strict = judged.kernelbench, judged.strict
    hardware = result.environment.hardware if result.environment else None
    statistics: dict[str, JsonValue] = {}
    if result.cases and (spread := result.cases[0].spread):
        statistics = {name.removesuffix("_us"): float(f"{time_us / 1000:.3g}") for name, time_us in spread}
        statistics |= {"num_trials": result.cases[0].samples, "hardware": hardware}
    strict_summary: JsonValue = {
        "verdict": strict.verdict.value,
        "message": strict.message,
        "speedup": strict.speedup,
    }
    return {
        "sample_id": sample.sample_id,
        "compiled": result.loaded,
        "correctness": result.is_accepted,
        "metadata": {"hardware": hardware, **_error(result), _EVALUATOR_NAME: strict_summary},
        "runtime": statistics.get("mean", _UNMEASURED_MS),
        "runtime_stats": statistics,
    }


def _error(result: Result) -> dict[str, JsonValue]:
    """Returns a refusal's message and name under the metadata keys that KernelBench uses for its kind."""
    if result.is_accepted:
        return {}
    if not result.verdict.blames_submission:
        key = "other_error"
    elif not result.loaded:
        key = "compilation_error"
    else:
        key = "correctness_issue" if result.verdict is Verdict.WRONG_ANSWER else "runtime_error"
    return {key: result.message, f"{key}_name": result.verdict.value}


def _pass_at_k_report(counts: dict[int, tuple[int, int]], ks: list[int]) -> dict[str, object]:
    """Returns the content of `pass_at_k_results.json`."""
    per_problem = {
        str(problem_id): {
            "total_samples": samples,
            "correct_samples": correct,
            **{f"pass@{min(k, samples)}": pass_at_k(samples, correct, k) for k in ks},
        }
        for problem_id, (samples, correct) in counts.items()
    }
    return {
        "averages": {f"avg_pass@{k}": mean_pass_at_k(counts.values(), k) for k in ks},
        "metadata": {
            "total_problems": len(counts),
            "problems_with_samples": len(counts),
            "total_evaluated_samples": sum(samples for samples, _ in counts.values()),
            "total_correct_samples": sum(correct for _, correct in counts.values()),
            **{f"pass@{k}_count": sum(samples >= k for samples, _ in counts.values()) for k in ks},
            "evaluator": _EVALUATOR_NAME,
        },
        "problems": per_problem,
    }


def _was_written_by_us(file: Path) -> bool:
    return any(f'"{_EVALUATOR_NAME}"' in line for line in read_lines(file))
