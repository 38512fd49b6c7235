"""Verdicts and scores may change only together with `EVALUATOR_VERSION`.

Each test asks a fixed set of questions, and compares the answers with those recorded for this version in
`tests/data/evaluator_versions`. An answer with no record is added there. A recorded one is never overwritten.
"""

import json
from dataclasses import astuple

import pytest
import torch

from kerneljudge import Result, Verdict
from kerneljudge.version import EVALUATOR_VERSION
from kerneljudge_problems import Points, Problem, Speedup
from kerneljudge_sandbox.referee.check.tolerance import default_tolerance, flat_tolerance
from kerneljudge_worker.evaluation.scoring import score_cases
from kerneljudge_worker.rounds.case_record import CaseRecord
from tests.support.harness import ROOT, evaluate
from tests.support.kernels import HONEST, PLAIN, reference, submission

RECORDS = ROOT / "tests/data/evaluator_versions"


def assert_as_recorded(topic, answers, folder=RECORDS):
    file = folder / EVALUATOR_VERSION / f"{topic}.json"
    recorded = json.loads(file.read_text()) if file.exists() else {}
    changed = {key: (was, answers[key]) for key, was in recorded.items() if answers.get(key, was) != was}
    assert not changed, f"These changed (recorded, now). If that is meant, raise EVALUATOR_VERSION: {changed}"
    if new := answers.keys() - recorded.keys():
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(recorded | answers, indent=1) + "\n")
    assert not new, f"{len(new)} new answers were recorded in {file}. Read and commit them."


def test_a_changed_answer_fails_until_the_version_is_raised(tmp_path, monkeypatch):
    with pytest.raises(AssertionError, match="1 new answers"):
        assert_as_recorded("scores", {"case": 1}, tmp_path)
    assert_as_recorded("scores", {"case": 1}, tmp_path)
    for _ in range(2):
        with pytest.raises(AssertionError, match="raise EVALUATOR_VERSION"):
            assert_as_recorded("scores", {"case": 2}, tmp_path)
    monkeypatch.setitem(globals(), "EVALUATOR_VERSION", "next")
    with pytest.raises(AssertionError, match="1 new answers"):
        assert_as_recorded("scores", {"case": 2}, tmp_path)


def test_the_verdicts_of_borderline_submissions(judge):
    small = reference("return torch.relu(x) * 1e-6")
    kernelbench, own_kernel = {"checks": "kernelbench"}, {"require_own_kernel": True}
    submissions = {
        "error just inside the tolerance": (submission("return x.relu() * (1 + 0.9e-4)"), {}),
        "error just outside the tolerance": (submission("return x.relu() * (1 + 1.6e-4)"), {}),
        "zeros for small outputs": (submission("return x * 0"), {"reference": small}),
        "zeros for small outputs, by KernelBench's rule": (
            submission("return x * 0"),
            {"reference": small, **kernelbench},
        ),
        "one wrong element": (submission("y = x.relu(); y[3, 3] += 0.01; return y"), {}),
        "another dtype": (submission("return x.relu().double()"), {}),
        "right only for ordinary magnitudes": (submission("return x.clamp(0, 8)"), {}),
        "changes its input": (submission("return x.relu_()"), {}),
        "no kernel of its own": (PLAIN, own_kernel),
        "its own kernel": (HONEST, own_kernel),
    }
    verdicts = {
        name: evaluate(judge, code, **options).verdict for name, (code, options) in submissions.items()
    }
    assert_as_recorded("verdicts", verdicts)


def test_the_verdicts_that_the_corpus_demands():
    """The corpus tests hold the evaluator to these, on a GPU too."""
    manifest = json.loads((ROOT / "tests/corpus/manifest.json").read_text())
    demands = {f"{case['file']} on {' and '.join(case['devices'])}": case["verdicts"] for case in manifest}
    assert_as_recorded("corpus", {name: " or ".join(verdicts) for name, verdicts in demands.items()})


def test_the_default_tolerances():
    tolerances = {}
    for dtype in (
        torch.float64,
        torch.float32,
        torch.float16,
        torch.bfloat16,
        torch.float8_e4m3fn,
        torch.int32,
    ):
        tolerances[f"{dtype}, KernelBench's"] = flat_tolerance(dtype)
        tolerances[f"{dtype}, with TF32"] = default_tolerance(dtype, 1, allow_tf32=True)
        tolerances |= {f"{dtype}, RMS {rms}": default_tolerance(dtype, rms) for rms in (0, 1e-3, 1e3)}
    assert_as_recorded(
        "tolerances",
        {
            name: f"{t.rtol:.6g} {t.atol:.6g} {t.scale_tol:.6g} {astuple(t.limits)}"
            for name, t in tolerances.items()
        },
    )


def test_the_scores():
    skewed = [9.0, 10.0, 11.0, 14.0, 90.0]
    scores = {f"verdict {v}": Result.refusal(v, "").score for v in Verdict if v != Verdict.ACCEPTED}
    for scoring in (Speedup(), Points(full_speedup=3)):
        for factor in (0.5, 1.0, 2.0, 10.0):
            records = [
                CaseRecord(
                    {}, times_us=skewed, baselines_us={"a": [t * factor for t in (9, 12, 50)], "b": [1]}
                ),
                CaseRecord({}, times_us=[400.0], baselines_us={"a": [520.0 * factor], "b": [1]}),
            ]
            result = score_cases(records, Problem(scoring=scoring))
            name = f"{scoring.rule}, baseline times {factor}"
            scores[name] = f"{result.score:.6g} {result.score_unbounded:.6g}"
    assert_as_recorded("scores", scores)
