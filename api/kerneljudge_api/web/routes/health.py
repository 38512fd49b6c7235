"""The routes for load balancers and for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from kerneljudge.models.worker_protocol import Health
from kerneljudge_api.web.dependencies import TheDesk

router = APIRouter(tags=["health"])
open_router = APIRouter(tags=["health"])


@open_router.get("/healthz")
async def health(desk: TheDesk) -> Health:
    """200 while submissions can be stored. Needs no key."""
    desk.check_room()
    return await desk.health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(desk: TheDesk) -> Response:
    """In Prometheus's text format."""
    text = await desk.record.read(desk.metrics.text, await desk.look_at_fleet())
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
