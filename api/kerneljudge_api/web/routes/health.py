"""The routes for load balancers and for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from kerneljudge.models.worker_protocol import Health
from kerneljudge_api.web.dependencies import MonitorDep, ServiceDep
from kerneljudge_api.workers import gauges

router = APIRouter(tags=["health"])
open_router = APIRouter(tags=["health"])


@open_router.get("/healthz")
async def health(service: ServiceDep, monitor: MonitorDep) -> Health:
    """Check the service's health. Gives 200 as long as submissions can be stored. Needs no key."""
    service.check_disk_space()
    return await monitor.health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: ServiceDep, monitor: MonitorDep) -> Response:
    """Get the metrics, in Prometheus's text format."""
    fleet = await monitor.refresh()
    text = service.metrics.render() + await service.database.read(
        gauges.render, fleet, redis_up=monitor.redis_up
    )
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
