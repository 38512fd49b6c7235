"""The routes for load balancers and for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from kerneljudge.models.worker_protocol import Health
from kerneljudge_api.web.dependencies import MonitorDep, ServiceDep
from kerneljudge_api.workers import gauges

router = APIRouter(tags=["health"])
open_router = APIRouter(tags=["health"])


@open_router.get("/healthz")
async def health(monitor: MonitorDep) -> Health:
    """Check the service's health. Gives 200 while submissions can be stored and claimed. Needs no key."""
    await monitor.check()
    return await monitor.health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: ServiceDep, monitor: MonitorDep) -> Response:
    """Get the metrics, in Prometheus's text format."""
    fleet, redis_up = service.workers.fleet(max_age_s=0), (await monitor.health()).status == "ok"
    text = service.metrics.render() + await service.database.read(gauges.render, fleet, redis_up=redis_up)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
