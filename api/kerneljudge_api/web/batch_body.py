"""Parsing the body of a batch, which is either `{"submissions": [...]}` or JSON Lines."""

import json

from fastapi import HTTPException
from pydantic import ValidationError

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.batches import MAX_BATCH_ITEMS
from kerneljudge.models.submissions import SubmissionRequest, describe_invalid
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.exceptions import Invalid
from kerneljudge_api.web.request_limits import MAX_BODY_BYTES, JsonScanner


def parse_batch(body: bytes, caller: Caller, *, is_json_lines: bool) -> list[SubmissionRequest | str]:
    """Returns, for each item, its request or the reason why it is rejected.

    In JSON Lines, even a line that is not JSON is rejected on its own.
    """
    items = _split_lines(body) if is_json_lines else parse_list(body, "submissions")
    if not 1 <= len(items) <= MAX_BATCH_ITEMS:
        size = "more" if items else "none"
        raise Invalid(f"A batch has from 1 to {MAX_BATCH_ITEMS:,} submissions, and this one has {size}.")
    return [_check_item(item, caller) for item in items]


def parse_list(body: bytes, field: str) -> list[object]:
    """Returns the list that is the only field of a JSON object."""
    found = _parse_json(body)
    if isinstance(found, dict) and list(found) == [field] and isinstance(items := found[field], list):
        return items
    raise Invalid(f'The body must be {{"{field}": [...]}}, with no other field.')


def _check_item(item: object, caller: Caller) -> SubmissionRequest | str:
    try:
        request = SubmissionRequest.model_validate(_parse_line(item) if isinstance(item, bytes) else item)
        return caller.authorise(request)
    except ValidationError as error:
        return describe_invalid(error.errors()).replace("The body", "The item")
    except KernelJudgeError as error:
        return str(error)


def _split_lines(body: bytes) -> list[bytes]:
    """Returns the lines. A blank one is an item too, so that positions match line numbers."""
    return body.rstrip().split(b"\n", MAX_BATCH_ITEMS) if body.strip() else []


def _parse_line(line: bytes) -> object:
    """Parses one line, which has the same limits as the body of a single submission."""
    if len(line) > MAX_BODY_BYTES:
        raise KernelJudgeError(f"The line is larger than {MAX_BODY_BYTES >> 20} MiB.")
    try:
        JsonScanner().feed(line)
    except HTTPException as error:
        raise KernelJudgeError(error.detail) from None
    return _parse_json(line)


def _parse_json(text: bytes) -> object:
    try:
        return json.loads(text.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise KernelJudgeError(f"This is not valid JSON: {error.msg}, at character {error.pos}.") from None
    except (ValueError, RecursionError):
        raise KernelJudgeError(
            "This is not valid JSON: it must be UTF-8, and not nested too deeply."
        ) from None
