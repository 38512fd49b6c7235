"""Finding where the items of a list end, as its bytes arrive, without parsing or keeping them.

Each splitter's `feed` returns pieces of items. The last piece may go on in the next chunk, and each of the
others ends an item.
"""

import json
import re

from kerneljudge.errors import KernelJudgeError
from kerneljudge_api.exceptions import Invalid

_STRING_OR_MARK = re.compile(rb'"[^"]*"?|[\[\]{},]')
_MAX_FRAME_BYTES = 1 << 16


class LineSplitter:
    """Splits JSON Lines."""

    def feed(self, chunk: bytes) -> list[bytes]:
        return chunk.split(b"\n")

    def close(self) -> None:
        """Does nothing, since a line that is cut short is rejected on its own."""


class JsonListSplitter:
    """Splits the list that is the only field of a JSON object. Whether each item is valid is left open."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._frame = b""
        """The text before and after the items."""
        self._depth = 0
        self._is_in_string = self._is_escaped = False

    def feed(self, chunk: bytes) -> list[bytes]:
        pieces, start = list[bytes](), 0
        for position, mark in self._marks(chunk):
            was_in_list = self._depth >= 2
            self._depth += (mark in b"[{") - (mark in b"]}")
            if not was_in_list and self._depth == 2:
                self._frame += chunk[start : position + 1]
                start = position + 1
            elif was_in_list and (self._depth < 2 or (self._depth == 2 and mark == b",")):
                pieces.append(chunk[start:position])
                start = position + (self._depth == 2)
        if self._depth >= 2:
            return [*pieces, chunk[start:]]
        self._frame += chunk[start:]
        if len(self._frame) > _MAX_FRAME_BYTES:
            raise self._wrong_shape()
        return [*pieces, b""]

    def close(self) -> None:
        """Raises unless the body was complete, and had only that field."""
        if self._depth or self._is_in_string:
            raise KernelJudgeError("This is not valid JSON: it ends too early.")
        if parse_json(self._frame) != {self._field: []} or self._frame.count(b"[") > 1:
            raise self._wrong_shape()

    def _marks(self, chunk: bytes) -> list[tuple[int, bytes]]:
        """Returns the brackets and commas that are outside strings, with their positions."""
        # What the last chunk left open is put in front. Once escapes are masked, each quote is a string's
        # end.
        carried = b'"' * self._is_in_string + b"\\" * self._is_escaped
        masked = (carried + chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._is_in_string, self._is_escaped = masked.count(b'"') % 2 == 1, masked.endswith(b"\\")
        found = (match for match in _STRING_OR_MARK.finditer(masked) if masked[match.start()] != ord('"'))
        return [(match.start() - len(carried), match[0]) for match in found]

    def _wrong_shape(self) -> Invalid:
        return Invalid(f'The body must be {{"{self._field}": [...]}}, with no other field.')


def parse_json(text: bytes, where: str = "") -> object:
    """Parses JSON, or raises an error whose message says what is wrong, and then `where`."""
    try:
        return json.loads(text.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise KernelJudgeError(
            f"This is not valid JSON: {error.msg}, at character {error.pos}{where}."
        ) from None
    except (ValueError, RecursionError):
        raise KernelJudgeError(
            "This is not valid JSON: it must be UTF-8, and not nested too deeply."
        ) from None
