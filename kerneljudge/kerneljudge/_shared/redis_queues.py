"""The names of the RQ queues, and connecting to them. They carry only ids, serialised as JSON."""

from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.evaluations import Priority

ANY_HARDWARE = "kerneljudge"
"""The name of the queue that every worker reads."""
HARDWARE_PREFIX = "kerneljudge/"


def connect(url: str, timeout_s: float | None = None) -> Redis:
    """Returns a Redis client that waits up to `timeout_s` for each reply. It connects on first use."""
    try:
        return Redis.from_url(url, socket_connect_timeout=2, socket_timeout=timeout_s)
    except ValueError as error:
        raise KernelJudgeError(f"The Redis address is not valid: {error}") from error


def open_queue(redis: Redis, hardware: str | None, priority: Priority = Priority.LIVE) -> Queue:
    """Returns the queue for that hardware and priority. With no hardware, it is one that all workers read."""
    name = ANY_HARDWARE if hardware is None else HARDWARE_PREFIX + hardware
    if priority is not Priority.LIVE:
        name = f"{priority.name.lower()}.{name}"
    return Queue(name, connection=redis, serializer=JSONSerializer)
