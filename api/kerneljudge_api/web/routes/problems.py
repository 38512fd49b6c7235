"""The routes for reading problems, and the maintainers' routes for changing them."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import AfterValidator, ValidationError
from starlette.concurrency import run_in_threadpool

from kerneljudge._shared.hardware import full_name
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.batches import MAX_BATCH_ITEMS
from kerneljudge.models.problems import (
    NamedProblemUpdate,
    ProblemDetail,
    ProblemList,
    ProblemUpdate,
    PushedProblem,
    PushedProblems,
)
from kerneljudge.models.submissions import check_label, describe_invalid
from kerneljudge_api.exceptions import Invalid
from kerneljudge_api.problems import lookup, pushes
from kerneljudge_api.problems.pushes import Push
from kerneljudge_api.service.batch_intake import parts_of
from kerneljudge_api.web import openapi_examples
from kerneljudge_api.web.authentication import Maintainer, ReadsAsMaintainer
from kerneljudge_api.web.dependencies import (
    MAX_NUMBER,
    Hardware,
    Offset,
    ServiceDep,
    Version,
    service_of,
)
from kerneljudge_api.web.list_bodies import ReceivedItems, receive_items
from kerneljudge_api.web.list_splitters import JsonListSplitter, parse_json

router = APIRouter(prefix="/v1/problems", tags=["problems and leaderboards"])
maintainers_router = APIRouter(prefix="/v1/problems", tags=["maintainers"])

SearchWords = Annotated[
    str,
    Query(max_length=200, description="Words that must all be in the name or the summary, in any case."),
    AfterValidator(check_label),
]
_ITEMS = {"type": "array", "items": NamedProblemUpdate.model_json_schema(), "maxItems": MAX_BATCH_ITEMS}
_LIST_BODY: dict[str, Any] = {
    "schema": {"type": "object", "properties": {"problems": _ITEMS}, "required": ["problems"]},
    "examples": openapi_examples.PROBLEM_LISTS,
}


@router.get("")
async def list_problems(
    service: ServiceDep,
    is_maintainer: ReadsAsMaintainer,
    search: SearchWords = "",
    offset: Offset = 0,
    limit: Annotated[int | None, Query(ge=1, le=MAX_NUMBER, description="By default, all.")] = None,
) -> ProblemList:
    """List the problems, by name. Maintainers also get the drafts, and those that have not opened."""
    return await service.database.read(
        lookup.page, search, offset, limit or MAX_NUMBER, is_maintainer=is_maintainer
    )


@router.get("/{name:path}")
async def get_problem(
    request: Request,
    name: str,
    is_maintainer: ReadsAsMaintainer,
    hardware: Hardware = None,
    version: Version = None,
) -> ProblemDetail:
    """Get a problem, with a statement to use as a prompt.

    The statement names the given hardware or, by default, that of the connected workers.
    """
    ready = [group.hardware for group in service_of(request).fleet.groups]
    named = [full_name(hardware, ready)] if hardware else ready
    return await service_of(request).database.read(
        lookup.detail, name, version, named, is_maintainer=is_maintainer
    )


@maintainers_router.put(
    "/{name:path}", responses={201: {"model": PushedProblem, "description": "It is new."}}
)
async def put_problem(
    name: str,
    update: Annotated[ProblemUpdate, Body(openapi_examples=openapi_examples.PROBLEM_UPDATES)],
    response: Response,
    service: ServiceDep,
    actor: Maintainer,
) -> PushedProblem:
    """Add or replace a problem, or set its times. Submissions that are already queued keep their version."""
    service.check_can_store(len(update.source or ""))
    push = await run_in_threadpool(pushes.prepare, name, update)
    (outcome,) = await service.write_as(actor, pushes.apply_all, [push])
    if isinstance(outcome, KernelJudgeError):
        raise outcome
    response.status_code = 201 if outcome.outcome == "added" else 200
    return outcome


@maintainers_router.put(
    "", openapi_extra={"requestBody": {"required": True, "content": {"application/json": _LIST_BODY}}}
)
async def put_problems(request: Request, service: ServiceDep, actor: Maintainer) -> PushedProblems:
    """Add or replace up to 10,000 problems. One that is refused does not stop the others."""
    outcomes: list[PushedProblem] = []
    async with receive_items(request, JsonListSplitter("problems"), actor) as items:
        parts = list(parts_of(items.sizes()))
        for part in parts:  # So that nothing is stored of a body that is not JSON.
            await run_in_threadpool(_parse_items, items, part)
        for part in parts:
            service.check_can_store(sum(map(items.size, part)))
            some = await run_in_threadpool(_parse_items, items, part)
            prepared = await run_in_threadpool(_prepare_all, some)
            valid = [push for push in prepared if isinstance(push, Push)]
            applied = iter(await service.write_as(actor, pushes.apply_all, valid))
            for item, push in zip(some, prepared, strict=True):
                outcome = next(applied) if isinstance(push, Push) else push
                outcomes.append(outcome if isinstance(outcome, PushedProblem) else _refusal(item, outcome))
    return PushedProblems(items=outcomes)


@maintainers_router.delete("/{name:path}", status_code=204)
async def retire_problem(
    name: str,
    service: ServiceDep,
    actor: Maintainer,
    draft: Annotated[bool, Query(description="Whether to discard only the draft.")] = False,
) -> None:
    """Retire a problem. Its leaderboards remain, and its queued submissions are still judged."""
    await service.write_as(actor, pushes.retire, name, only_draft=draft)


def _parse_items(items: ReceivedItems, positions: range) -> list[object]:
    return [parse_json(items.read(position), f" of item {position}") for position in positions]


def _prepare_all(items: list[object]) -> list[Push | Invalid]:
    def prepare(item: object) -> Push | Invalid:
        try:
            update = NamedProblemUpdate.model_validate(item)
            return pushes.prepare(update.name, update)
        except ValidationError as error:
            message = describe_invalid(error.errors(), NamedProblemUpdate.model_fields)
            return Invalid(message.replace("The body", "The item"))
        except Invalid as error:
            return error

    return list(map(prepare, items))


def _refusal(item: object, error: KernelJudgeError) -> PushedProblem:
    given = item.get("name", "") if isinstance(item, dict) else ""
    name, message = (
        text.encode(errors="backslashreplace").decode() for text in (str(given)[:200], str(error))
    )
    return PushedProblem(name=name, outcome="refused", error=message)
