"""What a result says besides its verdict: the output, the likely cause of a refusal, and the notes."""

import math
import subprocess
import sys

import pytest

from kerneljudge.models.results import MAX_OUTPUT_CHARS
from kerneljudge_worker.evaluation import notes
from tests.support.harness import evaluate, evaluate_named
from tests.support.kernels import PLAIN, as_submission, declared, fenced, reference, submission

PRINTF = "ctypes.CDLL(None).printf"
LINEAR = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)
    def forward(self, x):
        return self.layer(x)
def get_inputs():
    return [torch.randn(32, 64)]
"""


def test_the_output_has_the_end_of_what_python_and_c_printed(any_judge):
    top = "print('x' * 50_000); print(os.getcwd() + '/file', '\\x1b[31mred\\0', file=sys.stderr)"
    result = evaluate(any_judge, submission("return x.clamp(min=0)", f"{top}; {PRINTF}(b'from C')"))
    assert result.verdict == "accepted"
    assert len(result.output) == MAX_OUTPUT_CHARS
    assert result.output.endswith("xxx\nsubmission/file red\nfrom C")
    assert evaluate(any_judge, PLAIN).output == ""


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [("return x", "wrong_answer"), ("ctypes.string_at(8)", "runtime_error"), ("time.sleep(99)", "timeout")],
)
def test_the_output_is_kept_however_the_submission_ends(judge, ending, verdict):
    source = submission(f"{PRINTF}(b'so far\\n')\n{ending}")
    result = evaluate(judge, source, timeout_s=0.3 if verdict == "timeout" else 60)
    assert (result.verdict, result.output) == (verdict, "so far")


@pytest.mark.parametrize("answer", ["x.clamp(min=0)", "x.clamp(min=0) if len(x) == 33 else os._exit(3)"])
def test_nothing_that_is_printed_in_or_after_a_hidden_case_is_kept(judge, answer):
    problem = reference(inputs="[torch.randn(n)]").replace("get_inputs()", "get_inputs(n)")
    problem = declared(
        problem, "cases=[{'n': 33}], hidden_cases=[HiddenCase(label='odd', parameters={'n': 7777})]"
    )
    source = submission(f"seen.add(len(x)); print(sorted(seen))\nreturn {answer}", "seen = set()")
    result = evaluate_named(judge, source, problem, mode="verify", require_own_kernel=False)
    assert result.is_accepted == (answer == "x.clamp(min=0)")
    assert set(result.output.split()) == {"[33]"}
    assert "7777" not in result.message


@pytest.mark.parametrize(
    ("expected", "given", "cause"),
    [
        ("x @ x.T", "(x @ x.T).half().float()", "tl.dot uses TF32"),
        ("x.exp()", "x.exp().half().float()", "16-bit intermediate"),
        ("F.gelu(x)", "F.gelu(x, approximate='tanh')", "has GELU's tanh approximation"),
        ("F.gelu(x, approximate='tanh')", "F.gelu(x)", "has the exact GELU"),
        (
            "F.dropout(x)",
            "x * 2 * (torch.rand(x.shape, generator=torch.Generator()) < 0.5).to(x)",
            "random numbers",
        ),
        ("x.masked_fill(x < 0, -torch.inf)", "x.masked_fill(x < 0, -1e9)", "reference has infinity"),
        ("{'a': x + 1, 'lse': x * 2}", "{'a': x + 1, 'lse': x}", "in output 'lse'"),
        ("x.add_(1) * 2", "(x + 1) * 2", "input tensor 0 (x), which the reference writes in place"),
    ],
)
def test_a_wrong_answer_names_its_likely_cause(any_judge, expected, given, cause):
    problem, source = (
        reference(f"return {answer}".replace("F.", "torch.nn.functional.")) for answer in (expected, given)
    )
    result = evaluate(any_judge, as_submission(source), problem)
    assert result.verdict == "wrong_answer"
    assert cause in result.message
    assert "times the expected" not in result.message or "lse" in cause


def test_a_large_error_is_not_put_down_to_rounding_nor_a_small_one_to_the_parameters(judge):
    renamed = as_submission(LINEAR).replace("self.layer", "self.other")
    small = evaluate(judge, renamed.replace("self.other(x)", "self.other(x) * 1.001"), LINEAR).message
    large = evaluate(judge, renamed.replace("(64, 64)", "(64, 64, bias=False)"), LINEAR).message
    assert ["parameters differ" in message for message in (small, large)] == [False, True]
    assert ["rounding. " in message.split("The worst")[1] for message in (small, large)] == [True, False]


@pytest.mark.parametrize(
    ("answer", "note"),
    [
        ("x.clamp(min=0)", None),
        ("torch.where(x > 0, x, 0)", "are finite where the reference's are not"),
        ("x * (x > 0)", "are not finite where the reference's are"),
        ("x.clamp(min=0) * (1 + next(calls) % 2 * 1e-6)", "different bits"),
        ("x.clamp(min=0) if x.isfinite().all() else os._exit(1)", "fails or hangs"),
    ],
)
def test_a_note_does_not_change_the_verdict(any_judge, monkeypatch, answer, note):
    monkeypatch.setattr(notes, "_QUICK_CALL_US", math.inf)  # Beside other tests, any call can be slow.
    source = submission(f"return {answer}", "calls = iter(range(999))")
    result = evaluate(any_judge, source)
    assert result.verdict == "accepted", result.message
    assert [note in text for text in result.notes] == ([True] if note else [])
    assert note is None or f"Note: {result.notes[0]}" in result.feedback()


@pytest.mark.parametrize(("diagnose", "count"), [([], 0), (["profile"], 1)])
def test_a_slow_call_gets_its_notes_only_with_a_diagnosis(judge, diagnose, count):
    problem = "import time\n" + reference("time.sleep(0.011); return x.relu()")
    result = evaluate(judge, submission("return torch.where(x > 0, x, 0)"), problem, diagnose=diagnose)
    assert (result.verdict, len(result.notes)) == ("accepted", count)


def test_a_reference_that_changes_with_each_call_gives_no_notes(judge):
    problem = reference("self.calls = getattr(self, 'calls', 0) + 1; return x + self.calls")
    result = evaluate(judge, as_submission(problem), problem, diagnose=["profile"])
    assert (result.verdict, result.notes) == ("accepted", [])


def test_the_judged_code_runs_without_the_problem_that_it_borrows_from(judge):
    shared = (
        "import torch.nn as nn\nsizes = {}\nsizes['low'] = 0\nunused = 5\ndef floor(): return sizes['low']\n"
    )
    code = "from __future__ import annotations\n"
    code += "class ModelNew(nn.Module):\n    def forward(self, x): return x.clamp(min=floor())\n"
    result = evaluate(judge, fenced(code), shared + reference())
    assert result.verdict == "accepted", result.message
    assert "unused" not in result.extracted_code
    alone = result.extracted_code.replace(
        "import torch.nn as nn", "import types; nn = types.SimpleNamespace(Module=object)"
    )
    assert (
        subprocess.check_output([sys.executable, "-Sc", f"{alone}\nprint(ModelNew.__name__, floor())"])
        == b"ModelNew 0\n"
    )
    assert evaluate(judge, PLAIN).code_is_source
