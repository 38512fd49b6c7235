"""The RQ queues, which carry ids as JSON and nothing else."""

from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.evaluations import Priority

ANY_HARDWARE = "kerneljudge"
HARDWARE_PREFIX = "kerneljudge/"


def connect(url: str, timeout_s: float | None = None) -> Redis:
    try:
        return Redis.from_url(url, socket_connect_timeout=2, socket_timeout=timeout_s)
    except ValueError as error:
        raise KernelJudgeError(f"The Redis address is not valid: {error}") from error


def open_queue(redis: Redis, hardware: str | None, priority: Priority = Priority.LIVE) -> Queue:
    """The queue for one hardware, or the one that every worker reads."""
    name = ANY_HARDWARE if hardware is None else HARDWARE_PREFIX + hardware
    if priority is not Priority.LIVE:
        name = f"{priority.name.lower()}.{name}"
    return Queue(name, connection=redis, serializer=JSONSerializer)
