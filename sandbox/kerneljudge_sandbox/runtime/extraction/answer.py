"""The answer in a model's reply: what is left without its reasoning, its prompt and its chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_BAR = "[|\N{FULLWIDTH VERTICAL LINE}]"
_THINKING = r"(?:\w+[:_])?(?:think|thinking|thoughts?)"
_NOTES = "(?:reasoning|reason|analysis|reflection|scratchpad)"


def _turn_of(role: str) -> str:
    """A pattern for the header of a turn, as the common chat templates write it."""
    opening = r"<\|(?:im_start|start|start_header_id|start_of_role|im_\w+)\|>|<start_of_turn>|<\|turn>"
    return rf"(?:{opening}) ?(?:{role})(?=[\s<]|\Z)|<{_BAR}(?:{role}){_BAR}>"


_MARKERS = {
    "model_turn": _turn_of("assistant|model") + r"|\[/INST\]",
    "other_turn": _turn_of(r"user|system|developer|tool|observation") + r"|\[INST\]",
    "thinking": (
        rf"<{_THINKING}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>"
        r"|<\|channel\|>(?:analysis|commentary)|<\|channel>thought|\Aanalysis(?-i:(?=[A-Z]))"
    ),
    "thinking_end": (
        rf"</{_THINKING}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>"
        r"|<\|channel\|>final|<channel\|>|assistantfinal"
    ),
    "notes": f"<{_NOTES}>",
    "notes_end": f"</{_NOTES}>",
    "token": (
        rf"<{_BAR}[^\s<>]{{1,40}}{_BAR}>|\[\|\w+\|\]|<turn\|>|</?s>|<(?:\w+:)?(?:bos|eos|pad|end_of_turn)>"
    ),
}
_MARKER = re.compile(
    "(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _MARKERS.items()) + r")[ \t]*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ReplyAnswer:
    """The answer part of a reply."""

    text: str
    """The answer, padded so that each line has the number that it has in the reply."""
    ends_in_reasoning: bool
    """Whether the reply was cut off inside its reasoning."""


def answer_in(reply: str, code_spans: Sequence[range]) -> ReplyAnswer:
    """Find the answer in a reply.

    A marker counts as plain text if it is quoted, or if it lies in one of `code_spans`, where it is part of a
    string or a comment.
    """
    pieces: list[str] = []
    dropped = 0  # The pieces before this one turned out not to be the answer.
    inside: str | None = None
    position = 0
    last = len(reply.rstrip())
    for marker in _MARKER.finditer(reply):
        before = reply[position : marker.start()]
        position = marker.end()
        is_text = any(marker.start() in span for span in code_spans) or _is_quoted(marker)
        piece = before + (marker[0] if is_text else "")
        pieces.append(piece if inside is None else _blank(piece))
        match None if is_text else marker.lastgroup:
            case "model_turn":  # Only the last turn counts.
                dropped, inside = len(pieces) if marker.end() < last else dropped, None
            case "other_turn":
                inside = "other_turn"
            case "thinking" | "notes" as kind if inside is None:
                inside = kind
            case "thinking_end" if inside != "other_turn":  # The prompt may have held the opening tag.
                dropped, inside = dropped if inside == "thinking" else len(pieces), None
            case "notes_end" if inside in (None, "notes"):
                dropped, inside = dropped if inside == "notes" else len(pieces), None
    pieces.append(reply[position:] if inside is None else _blank(reply[position:]))
    text = _blank("".join(pieces[:dropped])) + "".join(pieces[dropped:])
    return ReplyAnswer(text, ends_in_reasoning=inside in ("thinking", "notes"))


def _is_quoted(marker: re.Match[str]) -> bool:
    """Whether the marker is in quotes, as when the reply talks about a tag."""
    text, (start, end) = marker.string, marker.span(marker.lastgroup or 0)
    quote = text[start - 1 : start]
    return quote in ("`", "'", '"') and text[end : end + 1] == quote and not text.startswith("```", end)


def _blank(text: str) -> str:
    return "\n" * text.count("\n")
