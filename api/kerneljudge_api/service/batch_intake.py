"""Storing or resuming a batch a part at a time, so that other writes never wait for long."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy.exc import DBAPIError

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.db.schema import BatchStage
from kerneljudge_api.db.transactions import now, on_behalf_of
from kerneljudge_api.problems.admission import Arrival, Terms
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import batch_resuming, batch_storing
from kerneljudge_api.submissions.batch_storing import BatchAdmission, NewBatch
from kerneljudge_api.submissions.store import NewSubmission

_MAX_PART_ITEMS = 64
_MAX_PART_BYTES = 256 << 10


class BatchBody(NamedTuple):
    """The items of a batch that has wholly arrived. They need not fit in memory."""

    sizes: Sequence[int]
    """Each item's size in bytes."""
    parse: Callable[[int], SubmissionRequest | str]
    """Returns the request at a position, or the reason why it is rejected."""
    digest: str
    """The body's hash. A repeat with the same idempotency key must have the same one."""


async def submit(service: Service, body: BatchBody, idempotency_key: str | None, caller: Caller) -> str:
    """Stores all of the batch or none of it. Returns its id, or for a repeat the earlier batch's."""
    admission, parts = BatchAdmission(Arrival(now(), caller.is_maintainer)), list(parts_of(body.sizes))
    terms: list[Terms | str] = []
    for part in parts:
        terms += await service.database.read(admission.terms_for, map(body.parse, part))
    jobs = sum(not isinstance(one, str) for one in terms)
    new = NewBatch(len(terms), jobs, body.digest, idempotency_key, caller.name, caller.account)
    if earlier := await service.database.read(batch_storing.check, new):
        return earlier

    def items_of(part: range) -> dict[int, NewSubmission | str]:
        items: dict[int, NewSubmission | str] = {}
        for position in part:
            if isinstance(one := terms[position], str):
                items[position] = one
            else:
                request = body.parse(position)
                assert not isinstance(request, str)
                items[position] = NewSubmission(request, one, caller.account)
        return items

    service.check_can_store(sum(body.sizes), jobs)
    if len(parts) == 1:
        return await service.write_rows(
            batch_storing.store_at_once, new, await asyncio.to_thread(items_of, parts[0])
        )
    batch = await service.write_rows(batch_storing.begin, new)
    try:
        for part in parts:
            service.check_can_store(sum(body.sizes[part.start :]), jobs)
            await service.write_rows(batch_storing.add_part, batch, await asyncio.to_thread(items_of, part))
        return await service.write_rows(batch_storing.accept, batch, new)
    finally:
        with contextlib.suppress(DBAPIError):  # `finish_abandoned` then does it.
            await _finish(service, batch)


async def finish_abandoned(service: Service) -> None:
    """Queues or deletes the items of the batches whose process has died, or could not write."""
    for batch in await service.database.read(batch_storing.abandoned):
        await _finish(service, batch)


async def resume(service: Service, batch_id: str, caller: Caller) -> None:
    """Submits again the items that were cancelled, or whose verdict did not judge the submission."""
    arrival = Arrival(now(), caller.is_maintainer)
    batch, items = await service.database.read(batch_resuming.plan, batch_id, arrival)
    service.check_can_store(jobs=len(items))
    start = on_behalf_of(caller.actor, batch_resuming.start)
    await service.write_rows(start, batch_id, caller.account, len(items))
    for part in parts_of([item.size for item in items]):
        await service.write(batch_resuming.resubmit, batch, items[part.start : part.stop], caller.account)


async def _finish(service: Service, batch: int) -> None:
    """Queues the batch's items if it was accepted, and otherwise deletes it."""
    if await service.write_rows(batch_storing.end_storing, batch) == BatchStage.DISCARDED:
        while await service.write(batch_storing.delete_part, batch):
            pass
    else:
        last: int | None = 0
        while last is not None:
            last = await service.write_rows(batch_storing.queue_part, batch, last)


def parts_of(sizes: Sequence[int]) -> Iterator[range]:
    """Yields the positions of each part. An item that is larger than a part is a part of its own."""
    start = size = 0
    for position, item_size in enumerate(sizes):
        if position > start and (position - start == _MAX_PART_ITEMS or size + item_size > _MAX_PART_BYTES):
            yield range(start, position)
            start, size = position, 0
        size += item_size
    if sizes:
        yield range(start, len(sizes))
