"""Source as models and people send it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import evaluate
from kerneljudge_sandbox.source import UnclearSource, clean_source
from kernels import HONEST, RELU, TRITON, reference, submission

ENTRIES = ["ModelNew", "Model"]
PROSE = st.lists(
    st.sampled_from(
        [
            "Here's the kernel:",
            "",
            "## Notes",
            "<think>",
            "1. It fuses `relu`.",
            "- fast",
            "> µs",
            "</think>",
            "```bash\npip install triton\n```",
            "```python\nModelNew()(x)\n```",
            f"```python\n{RELU}```",
        ]
    ),
    max_size=5,
).map(lambda lines: "".join(f"{line}\n" for line in lines))
FENCES = st.sampled_from(["```", "````", "~~~"])


def fenced(code):
    return f"```python\n{code}```\n"


@given(PROSE, PROSE, FENCES, st.sampled_from(["python", "py", "", "Python title=x"]), st.data())
def test_wrapping_changes_neither_the_code_nor_its_lines_numbers(before, after, fence, info, data):
    text = f"{before}{fence}{info}\n{HONEST}{fence}\n{after}"
    sent = data.draw(st.sampled_from(["", "\ufeff"])) + text.replace(
        "\n", data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    )
    assert clean_source(sent, ENTRIES) == "\n" * (before.count("\n") + 1) + HONEST


@given(
    st.lists(
        st.sampled_from(["```", "\n", "class ModelNew", ": pass", "\r", "  ", "'''", "\0"])
        | st.text(max_size=3)
    )
)
def test_any_text_gives_code_or_a_reason(parts):
    try:
        cleaned = clean_source("".join(parts), ENTRIES)
    except UnclearSource as error:
        reason = str(error)
    else:
        reason = "Markdown" if "\r" not in cleaned else ""
    assert "Markdown" in reason


@given(PROSE)
def test_valid_python_is_left_alone_whatever_its_strings_hold(text):
    source = f'{HONEST}NOTES = """\n{text}{fenced(HONEST)}"""\n'
    assert clean_source(source, ENTRIES) == source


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
        (fenced(HONEST) + "or\n" + fenced(submission()), "invalid_submission", "blocks at lines 2, 24"),
        (fenced(TRITON) + fenced(submission("return launch(x)")), "invalid_submission", "uses launch from"),
        (fenced("a = 1\n") + fenced("b = 2\n"), "invalid_submission", "no code block in it defines ModelNew"),
        ("print(Model)", "invalid_submission", "does not define ModelNew"),
        ("Look:\n\n" + fenced(submission("return (")), "compile_error", "line 9"),
        ("Look:\r\n\r\n" + fenced(submission("1 / 0")), "runtime_error", "submission.py, line 9, in forward"),
    ],
    ids=["two versions", "split", "no entry", "only the problem's", "syntax", "exception"],
)
def test_a_refusal_names_its_cause_and_the_line_as_sent(judge, source, verdict, words):
    result = evaluate(judge, source)
    assert result.verdict == verdict
    assert words in result.message
