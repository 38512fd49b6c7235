"""Choosing the Python file in what a model or a person has sent. Its lines keep their numbers."""

import re

from kerneljudge_sandbox.runtime.extraction.answer import answer_in
from kerneljudge_sandbox.runtime.extraction.blocks import CodeBlock, blocks_in
from kerneljudge_sandbox.runtime.global_names import assigned_names, is_python, undefined_names


class NoCode(Exception):
    """The text has no code that could be judged. The message says why."""


def extract_code(text: str, entries: list[str]) -> str:
    """A valid Python file as it is, or else the last block of the answer that defines an entry.

    `entries` are the names that it may define, the preferred one first.
    """
    if is_python(text := normalise_text(text)):
        return text
    valid = (block for block in blocks_in(text) if is_python(block.code) and _defines(block.code, *entries))
    answer = answer_in(text, [block.span for block in valid])
    if is_python(answer.text) and _defines(answer.text, *entries):
        return answer.text
    blocks = list(blocks_in(answer.text))
    if answer.text == text and _is_a_broken_file(text, blocks, entries):
        return text  # The compiler will report the syntax error.
    for entry in entries:
        if defining := [block for block in blocks if _defines(block.code, entry)]:
            _refuse_if_split(answer.text, defining[-1], blocks, entries)
            return "\n" * (_line_of(defining[-1], answer.text) - 1) + defining[-1].code
    if answer.ends_in_reasoning:
        raise NoCode(
            "The reply has no answer: it ends inside its reasoning, and a draft there is not judged."
        )
    where = "" if answer.text == text else " outside its reasoning"
    raise NoCode(f"The reply has no answer: no code in it{where} defines {' or '.join(entries)}.")


def normalise_text(text: str) -> str:
    """The text with plain newlines and no byte-order mark, as Python would read it from a file.

    The text arrives already decoded, in JSON, so no codec has had the chance to drop the mark.
    """
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def _is_a_broken_file(text: str, blocks: list[CodeBlock], entries: list[str]) -> bool:
    """Whether it starts as a file does, with imports, and breaks off or has a stray line before its entry."""
    if not blocks or "```" in text or text.strip().partition("\n")[0] not in blocks[0].code:
        return False
    is_alone = len(blocks) == 1 and not is_python(blocks[0].code)
    has_imports = re.search(r"^(import|from) ", blocks[0].code, re.MULTILINE)
    return bool(is_alone or has_imports) and not _defines(blocks[0].code, *entries)


def _refuse_if_split(text: str, chosen: CodeBlock, blocks: list[CodeBlock], entries: list[str]) -> None:
    """Raise `NoCode` if the chosen block uses a name that only another block defines."""
    if not is_python(chosen.code):
        return
    missing = undefined_names(chosen.code)
    for block in blocks:
        # A block that defines an entry may be quoting the problem, whose names the submission gets anyway.
        is_a_part = is_python(block.code) and not _defines(block.code, *entries)
        if is_a_part and (names := sorted(missing & assigned_names(block.code))):
            raise NoCode(
                f"The reply's code is split: the block at line {_line_of(chosen, text)} uses {names[0]} from "
                f"the block at line {_line_of(block, text)}. Send the whole file in one block."
            )


def _line_of(block: CodeBlock, text: str) -> int:
    return text.count("\n", 0, block.span.start) + 1


def _defines(code: str, *names: str) -> bool:
    """Whether the code defines one of the names.

    Code with a syntax error is searched as text, since it must get the compiler's message. A class followed
    by a brace is C++, and does not count.
    """
    if is_python(code):
        return not assigned_names(code).isdisjoint(names)
    either = "|".join(map(re.escape, names))
    definition = rf"^ *(?:class|def) +(?:{either})\b(?![^\n(]*{{)|^(?:{either}) *=[^=]"
    return re.search(definition, code, re.MULTILINE) is not None
