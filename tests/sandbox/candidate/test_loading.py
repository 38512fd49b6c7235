"""Loading a submission in the forms in which models and people send it."""

import pytest

from tests.support.harness import evaluate
from tests.support.kernels import HONEST, RELU, TRITON, fenced, reference, submission


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + HONEST.replace("\n", "\r\n"),
        fenced(HONEST),
        f"Sure! It's simple.\n\n{fenced(RELU)}\nbecomes\n\n{fenced(HONEST)}\nThat's all.",
        "1. The code:\n" + "".join(f"   {line}\n" for line in fenced(HONEST).splitlines()),
        f"```python\n{HONEST}",
        f"{HONEST}```\nThat's all.",
        HONEST.replace("ModelNew", "Model"),
        RELU.replace("torch.relu(x)", "-x") + HONEST,
        HONEST + "if __name__ == '__main__':\n    raise SystemExit(1)\n",
        HONEST + "def get_inputs(): return [torch.zeros(1)]\ndef get_init_inputs(): return [1, 2]\n",
    ],
    ids=[
        *("BOM and CRLF", "fence", "prose", "in a list", "never closed", "never opened"),
        *("named Model", "beside Model", "main block", "own inputs"),
    ],
)
@pytest.mark.slow
def test_each_form_gives_the_clean_files_result(judge, source):
    clean, sent = (evaluate(judge, text, require_own_kernel=True) for text in (HONEST, source))
    assert sent.verdict == "accepted", sent.message
    assert sent.cases[0].calls_checked == clean.cases[0].calls_checked
    assert {kernel.name for kernel in sent.kernels} == {kernel.name for kernel in clean.kernels}


@pytest.mark.parametrize(
    "source",
    [
        "class ModelNew(nn.Module):\n    def forward(self, x): return launch(x) * GAIN",
        "class ModelNew(Model):\n    def forward(self, x): return launch(x) * self.gain()",
        "class Model(Model):\n    def forward(self, x): return launch(x) * self.gain()",
    ],
)
def test_the_problems_imports_and_globals_can_be_used(judge, source):
    problem = reference("return x.relu() * GAIN\n    def gain(self): return GAIN")
    problem += "from torch import nn\nGAIN = 3\n"
    result = evaluate(judge, TRITON + source, problem, require_own_kernel=True)
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize(
    ("source", "verdict", "words"),
    [
        (f"<think>{fenced(HONEST)}</think>I give up.", "invalid_submission", "The reply has no answer"),
        (fenced(TRITON) + fenced(submission("return launch(x)")), "invalid_submission", "uses launch from"),
        (fenced("a = 1\n") + fenced("b = 2\n"), "invalid_submission", "no code in it defines ModelNew"),
        ("print(Model)", "invalid_submission", "does not define ModelNew"),
        ("Look:\n\n" + fenced(submission("return (")), "compile_error", "line 9"),
        ("Look:\r\n\r\n" + fenced(submission("1 / 0")), "runtime_error", "submission.py, line 9, in forward"),
    ],
    ids=["no answer", "split", "no entry", "only the problem's", "syntax", "exception"],
)
def test_a_refusal_names_its_cause_and_the_line_as_sent(judge, source, verdict, words):
    result = evaluate(judge, source)
    assert result.verdict == verdict
    assert words in result.message


def test_the_code_that_was_judged_comes_back_with_the_source(service):
    _, client = service
    reply = f"<think>{fenced(submission())}</think>\n{fenced(HONEST)}<|im_end|>"
    saved = HONEST.replace("\n", "\r\n")
    for source, code in [
        (reply, HONEST),
        (reply, HONEST),
        (saved, saved),
        ("<think>Hmm", None),
    ]:  # And cached.
        done = client.evaluate(source=source, reference=RELU, mode="verify")
        stored = client.get(done.id, source=True)
        assert (done.code, stored.source, stored.code) == (None, source, code)


def test_a_reference_that_is_sent_as_text_can_have_its_own_checker(judge):
    problem = RELU + "def check_outputs(inputs, outputs):\n    return (outputs[0] == 0).any() and 'a zero'\n"
    problem = problem.replace("torch.relu(x)", "x.abs() + 1")
    sources = (submission("return x.abs() + 2"), submission("return x * 0"))
    right, wrong = (evaluate(judge, source, problem) for source in sources)
    assert (right.verdict, wrong.verdict, wrong.message.endswith("a zero")) == (
        "accepted",
        "wrong_answer",
        True,
    )
