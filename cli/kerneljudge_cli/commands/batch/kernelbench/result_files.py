"""The result files that KernelBench's analysis scripts read."""

import json
from pathlib import Path

from pydantic import JsonValue

from kerneljudge import Result, Verdict
from kerneljudge._shared.files import move_aside, read_lines, write_whole
from kerneljudge_cli.commands.batch.kernelbench.metrics import mean_pass_at_k, pass_at_k, tally
from kerneljudge_cli.commands.batch.kernelbench.run_folder import Judged, Sample

_MARK = "kerneljudge"
_UNMEASURED_MS = -1.0


def write_results(folder: Path, judged: dict[Sample, Judged], ks: list[int]) -> list[Path]:
    """Returns the files that were moved aside: another evaluator's, or any if nothing has a verdict now."""
    entries: dict[str, list[JsonValue]] = {}
    for sample, entry in sorted(judged.items()):
        entries.setdefault(str(sample.problem_id), []).append(_entry(sample, entry))
    counts = tally({sample: entry.kernelbench for sample, entry in judged.items()})
    files = {"eval_results.json": entries, "pass_at_k_results.json": _pass_at_k(counts, ks)}
    has_verdict = any(entry.kernelbench.verdict.judges_submission for entry in judged.values())
    present = [folder / name for name in files if (folder / name).exists()]
    kept = [move_aside(file) for file in present if not (has_verdict and _is_ours(file))]
    for name, content in files.items():
        write_whole(folder / name, json.dumps(content, indent=2) + "\n")
    return kept


def _entry(sample: Sample, judged: Judged) -> JsonValue:
    result, strict = judged.kernelbench, judged.strict
    hardware = result.environment.hardware if result.environment else None
    statistics: dict[str, JsonValue] = {}
    if result.cases and (spread := result.cases[0].spread):
        statistics = {name.removesuffix("_us"): float(f"{time_us / 1000:.3g}") for name, time_us in spread}
        statistics |= {"num_trials": result.cases[0].samples, "hardware": hardware}
    ours: JsonValue = {"verdict": strict.verdict.value, "message": strict.message, "speedup": strict.speedup}
    return {
        "sample_id": sample.sample_id,
        "compiled": result.loaded,
        "correctness": result.is_accepted,
        "metadata": {"hardware": hardware, **_error(result), _MARK: ours},
        "runtime": statistics.get("mean", _UNMEASURED_MS),
        "runtime_stats": statistics,
    }


def _error(result: Result) -> dict[str, JsonValue]:
    if result.is_accepted:
        return {}
    if not result.verdict.blames_submission:
        key = "other_error"
    elif not result.loaded:
        key = "compilation_error"
    else:
        key = "correctness_issue" if result.verdict is Verdict.WRONG_ANSWER else "runtime_error"
    return {key: result.message, f"{key}_name": result.verdict.value}


def _pass_at_k(counts: dict[int, tuple[int, int]], ks: list[int]) -> dict[str, object]:
    each = {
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
            "evaluator": _MARK,
        },
        "problems": each,
    }


def _is_ours(file: Path) -> bool:
    return any(f'"{_MARK}"' in line for line in read_lines(file))
