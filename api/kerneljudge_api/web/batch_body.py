"""Parsing the items of a batch, whose body is either `{"submissions": [...]}` or JSON Lines."""

from fastapi import HTTPException
from pydantic import ValidationError

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.batches import MAX_BATCH_ITEMS
from kerneljudge.models.submissions import SubmissionRequest, describe_invalid
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.exceptions import Invalid
from kerneljudge_api.service.batch_intake import BatchBody
from kerneljudge_api.web.list_bodies import ReceivedItems
from kerneljudge_api.web.list_splitters import parse_json
from kerneljudge_api.web.request_limits import MAX_BODY_BYTES, JsonScanner


def as_batch_body(items: ReceivedItems, caller: Caller, *, is_json_lines: bool) -> BatchBody:
    """Returns the batch, whose items are parsed when they are asked for.

    In JSON Lines, even a line that is not JSON is rejected on its own. A blank line is an item too, so that
    positions match line numbers.
    """
    if not items:
        raise Invalid(f"A batch has from 1 to {MAX_BATCH_ITEMS:,} submissions, and this one has none.")

    def parse(position: int) -> SubmissionRequest | str:
        if items.size(position) > MAX_BODY_BYTES:
            return f"The {'line' if is_json_lines else 'item'} is larger than {MAX_BODY_BYTES >> 20} MiB."
        text = items.read(position)
        return _check_item(text if is_json_lines else parse_json(text, f" of item {position}"), caller)

    return BatchBody(items.sizes(), parse, items.hash.hexdigest())


def _check_item(item: object, caller: Caller) -> SubmissionRequest | str:
    try:
        request = SubmissionRequest.model_validate(_parse_line(item) if isinstance(item, bytes) else item)
        return caller.authorise(request)
    except ValidationError as error:
        return describe_invalid(error.errors()).replace("The body", "The item")
    except KernelJudgeError as error:
        return str(error)


def _parse_line(line: bytes) -> object:
    """Parses one line, which has the same limits as the body of a single submission."""
    try:
        JsonScanner().feed(line)
    except HTTPException as error:
        raise KernelJudgeError(error.detail) from None
    return parse_json(line)
