"""Finding the code in a model's reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge_sandbox.runtime.extraction.code import NoCode, extract_code
from tests.support.kernels import BARE, HONEST, RELU, TRITON, fenced, own, submission

ENTRIES = ["ModelNew", "Model"]
DRAFT = own("return x  # to do")
PROSE = st.lists(
    st.sampled_from(
        [
            "Here's the kernel:",
            "",
            "## Notes",
            "I won't use `<think>` tags, nor ```inline``` fences.",
            "1. It fuses `relu`.",
            "- fast",
            "> µs",
            "```bash\npip install triton\n```",
            "```python\nModelNew()(x)\n```",
            "```python\nfrom kernel import ModelNew\n```",
            "```cpp\nclass ModelNew {};\n```",
            f"```python\n{RELU}```",
        ]
    ),
    max_size=5,
).map(lambda lines: "".join(f"{line}\n" for line in lines))
FENCES = st.sampled_from(["```", "````", "~~~"])


def indented(code, margin):
    return "".join(margin + line for line in code.splitlines(keepends=True))


def header(role):
    return f"<|start_header_id|>{role}<|end_header_id|>\n\n"


# Each has a place for the reasoning, and then one for the answer.
REASONING = {
    "think": "<think>\n{}\n</think>\n\n{}",
    "on one line": "<think>{}</think> {}",
    "opened by the prompt": "{}\n</think>\n{}",
    "closed twice": "<think>a</think>{}</think>\n{}",
    "thinking": "Sure.\n<Thinking>\n{}</Thinking>\n{}",
    "nested": "<thinking><analysis>a</analysis>{}</thinking>\n{}",
    "reasoning": "<reasoning>\n{}</reasoning>\n{}",
    "with a namespace": "<seed:think>{}</seed:think>{}<seed:eos>",
    "brackets": "[THINK]{}[/THINK]{}</s>",
    "triangles": "◁think▷{}◁/think▷{}<|im_end|>",
    "thought": "<|begin_of_thought|>\n{}<|end_of_thought|>\n<|begin_of_solution|>\n{}<|end_of_solution|>",
    "channels": "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "channels without tokens": "analysisWe need this.\n{}assistantfinal{}",
    "a thought channel": "<|channel>thought\n{}<channel|>{}<turn|>",
    "the prompt": "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>\n<|endoftext|>",
    "headers": header("user") + "{}<|eot_id|>" + header("assistant") + "{}<|eot_id|>",
    "turns": "<bos><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n{}<end_of_turn><eos><pad>",
    "instructions": "<s>[INST] {} [/INST] {}</s>",
    "wide bars": "<|User|>{}<|Assistant|>{}<|end▁of▁sentence|>".replace("|", "\N{FULLWIDTH VERTICAL LINE}"),
}
ANSWERS = {
    "fenced": lambda code: f"Here it is.\n\n{fenced(code)}\nIt is fast.",
    "fenced, to the last character": lambda code: fenced(code).strip(),
    "fences beside text": lambda code: f"Here it is: ```python\n{code.rstrip()}``` Enjoy.",
    "never closed": lambda code: f"```python\n{code}\nThat's all, I think.",
    "never opened": lambda code: f"{code}```\nThat's all.",
    "after a fence that is left open": lambda code: f"```python\nx = (\nNo:\n{fenced(code)}",
    "bare": lambda code: code.strip(),
    "bare among prose": lambda code: f"Here's the file:\n\n{code}\nBLOCK = 4096 works best.\n- It's fast",
    "tags": lambda code: f"Here it is.\n<code>\n{code}</code>\nDone.",
    "tags beside text": lambda code: f'It is: <answer lang="py">{code.strip()}</answer> Done.',
    "a tag that is left open": lambda code: f"<solution>\n{code}",
    "a fence in tags": lambda code: f"<answer>\n{fenced(code).strip()}</answer>",
    "character data": lambda code: f"<file><![CDATA[\n{code}]]></file>",
    "square tags": lambda code: f"[PYTHON]\n{code}[/PYTHON]",
    "corrected": lambda code: f"{fenced(DRAFT)}Oops:\n{fenced(code)}",
    "corrected, bare": lambda code: f"First:\n{DRAFT}\nOops, fixed:\n{code}",
    "corrected in tags": lambda code: f"{fenced(DRAFT)}No, rather:\n<code>{code}</code>",
    "with an afterthought": lambda code: f"{fenced(code)}<think>Or:\n{fenced(DRAFT)}</think>",
}


def found_in(reply, entries=ENTRIES):
    return extract_code(reply, entries).strip()


@pytest.mark.parametrize("reasoning", REASONING.values(), ids=REASONING)
@pytest.mark.slow
def test_the_answer_is_found_in_each_form_and_a_draft_is_never_taken(reasoning):
    for draft in (f"Maybe:\n{fenced(DRAFT)}Hmm.", "```python\nout = x\nno, that's wrong. '''"):
        for name, wrapped in ANSWERS.items():
            reply = reasoning.format(draft, wrapped(HONEST))
            code = extract_code(reply, ENTRIES)
            assert code.strip() == HONEST.strip(), name
            line = code.split("\n").index("class ModelNew(torch.nn.Module):")
            assert "return launch(x)" in reply.split("\n")[line + 2], name
        for no_answer in ("", "I give up.", "Sorry", fenced("pass\n")):
            with pytest.raises(NoCode, match="has no answer"):
                extract_code(reasoning.format(draft, no_answer) + "\n", ENTRIES)


@pytest.mark.parametrize(
    "opening", ["<think>", "Okay.\n<thinking>", "[THINK]", "<|channel|>analysis<|message|>", "<reasoning>"]
)
def test_a_reply_that_is_cut_off_in_its_reasoning_has_no_answer(opening):
    for draft in (HONEST, fenced(HONEST), f"<answer>{HONEST}</answer> will follow `</think>`, but"):
        with pytest.raises(NoCode, match="ends inside its reasoning"):
            extract_code(f"{opening}Let me see.\n{draft}", ENTRIES)


@pytest.mark.parametrize("wrapped", ANSWERS.values(), ids=ANSWERS)
def test_what_looks_like_markup_in_the_codes_strings_and_comments_stays(wrapped):
    strings = 'END = "<|im_end|> or </code>"  # no </think> here\nHELP = """\n<think>\nUse it.\n</code>"""\n'
    code = submission(top=BARE + strings)
    for reply in (wrapped(code), f"<think>a</think>\n{wrapped(code)}", f"{wrapped(code)}<|im_end|>"):
        assert found_in(reply) == code.strip()


def test_a_fence_in_a_docstring_does_not_end_the_code():
    code = f'"""Use:\n```python\nModelNew()\n```\n"""\n{HONEST}'
    assert found_in(f"Here:\n{fenced(code)}") == found_in(f"{code}<|im_end|>") == code.strip()


@pytest.mark.parametrize(
    "reply",
    [
        "1. The code:\n" + indented(fenced(HONEST), "   "),
        indented(fenced(HONEST), "> "),
        fenced(indented(HONEST, "    ")),
        "The code:\n\n" + indented(HONEST, "    ") + "\nThat's all.",
        "<code>\n" + indented(HONEST, "  ") + "</code>",
    ],
    ids=["a list", "a quotation", "inside the fence", "no fence", "tags"],
)
def test_the_indentation_of_a_whole_block_is_removed(reply):
    assert found_in(reply) == HONEST.strip()


@given(PROSE, PROSE, FENCES, st.sampled_from(["python", "py", "", "Python title=x"]), st.data())
def test_wrapping_changes_neither_the_code_nor_its_lines_numbers(before, after, fence, info, data):
    text = f"{before}{fence}{info}\n{HONEST}{fence}\n{after}"
    sent = data.draw(st.sampled_from(["", "\ufeff"])) + text.replace(
        "\n", data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    )
    assert extract_code(sent, ENTRIES) == "\n" * (before.count("\n") + 1) + HONEST


PIECES = [
    "```",
    "\n",
    "class ModelNew",
    ": pass",
    "\r",
    "  ",
    "'''",
    "\0",
    "<think>",
    "</think>",
    "</",
    "x =",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)))
def test_any_text_gives_code_or_a_reason(parts):
    try:
        code = extract_code("".join(parts), ENTRIES)
    except NoCode as error:
        is_explained = str(error).startswith("The reply")
    else:
        is_explained = "\r" not in code
    assert is_explained


@given(PROSE, st.sampled_from(list(REASONING.values())))
def test_valid_python_is_left_alone_whatever_its_strings_hold(text, reasoning):
    source = f'{HONEST}NOTES = """\n{reasoning.format(text, fenced(DRAFT))}"""\n'
    assert extract_code(source, ENTRIES) == source


@pytest.mark.parametrize(
    "broken",
    [
        HONEST + "def (",
        HONEST.replace("import triton\n", "import triton\nstray words\n"),
        TRITON[:-40],
        HONEST.replace("(self, x):", "(self, x)"),
    ],
    ids=["after the entry", "before it", "cut off", "in it"],
)
def test_a_file_with_a_syntax_error_keeps_it(broken):
    assert found_in(broken) == broken.strip()


def test_a_broken_last_version_is_not_replaced_by_an_earlier_one():
    broken = submission("return (")
    assert found_in(f"{fenced(HONEST)}Better:\n{fenced(broken)}") == broken.strip()


def test_a_function_is_found_by_its_definition_and_not_by_a_method_of_its_name():
    code, later = "def softmax(x):\n    return x\n", "class Test:\n    def softmax(self): pass\n"
    assert found_in(fenced(code) + fenced(later), ["softmax"]) == code.strip()
