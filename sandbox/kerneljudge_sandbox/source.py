"""Finding the Python file in what a model or a person has sent. Lines keep their numbers."""

import re
import textwrap
import warnings
from dataclasses import dataclass

from markdown_it import MarkdownIt

from kerneljudge_sandbox.names import borrowed_names, bound_names

_PYTHON = ("", "python", "py", "python3", "triton")


class UnclearSource(Exception):
    """The text does not say which code is meant."""


@dataclass(frozen=True)
class _Block:
    line: int
    """Of its first line of code, from 1."""
    code: str

    def in_place(self) -> str:
        """The code, with each line at the number that it has in the whole text."""
        return "\n" * (self.line - 1) + self.code


def clean_source(text: str, entries: list[str]) -> str:
    """Text that is neither Python nor Markdown is left for the compiler to explain."""
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    if _parses(text):
        return text
    fences = [
        token for token in MarkdownIt(options_update={"html": False}).parse(text) if token.type == "fence"
    ]
    if not fences:
        return text
    starts = [fence.map[0] if fence.map else 0 for fence in fences]
    blocks = [
        _Block(start + 2, textwrap.dedent(fence.content) if _is_indented(fence.content) else fence.content)
        for start, fence in zip(starts, fences, strict=True)
        if (fence.info.lower().split() or [""])[0] in _PYTHON or _defines(fence.content, *entries)
    ]
    if (chosen := _choose(blocks, entries)) is not None:
        return chosen.in_place()
    # A prompt that ends with an opening fence leaves only the closing one to its answer.
    head = "".join(f"{line}\n" for line in text.split("\n")[: starts[0]])
    if _defines(head, *entries) and _parses(head):
        return head
    if _defines(text, *entries):
        return text
    if len(blocks) == 1:
        return blocks[0].in_place()
    raise UnclearSource(
        f"The submission is Markdown, and no code block in it defines {' or '.join(entries)}."
    )


def _choose(blocks: list[_Block], entries: list[str]) -> _Block | None:
    for entry in entries:
        defining = [block for block in blocks if _defines(block.code, entry)]
        if len({block.code.strip() for block in defining}) > 1:
            raise UnclearSource(
                f"The submission is Markdown, and {entry} is defined in the code blocks at lines "
                f"{_lines(defining)}. Send only the one that is meant."
            )
        if defining:
            _refuse_if_split(defining[-1], blocks, entries)
            return defining[-1]
    return None


def _refuse_if_split(chosen: _Block, blocks: list[_Block], entries: list[str]) -> None:
    if not _parses(chosen.code):
        return
    lacking = borrowed_names(chosen.code)
    for block in blocks:
        # One that defines an entry quotes the problem, whose names the submission gets anyway.
        if _parses(block.code) and not _defines(block.code, *entries):
            imported = bound_names(block.code, imports_only=True)
            if names := sorted(lacking & (bound_names(block.code) - imported)):
                raise UnclearSource(
                    f"The submission is Markdown, and its code is split: the block at line {chosen.line} "
                    f"uses {names[0]} from the block at line {block.line}. Send the whole file in one block."
                )


def _defines(code: str, *names: str) -> bool:
    """By its text, since code with a syntax error must get its own message."""
    either = "|".join(names)
    return (
        re.search(rf"^ *(?:(?:class|def) +(?:{either})\b|(?:{either}) *=[^=])", code, re.MULTILINE)
        is not None
    )


def _is_indented(code: str) -> bool:
    return not _parses(code) and _parses(textwrap.dedent(code))


def _parses(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            bound_names(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _lines(blocks: list[_Block]) -> str:
    return ", ".join(str(block.line) for block in blocks[:8])
