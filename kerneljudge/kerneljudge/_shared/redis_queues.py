"""What the API and the workers agree on in Redis: the RQ queues' names, and the form of an RQ job.

An RQ job has no arguments. Its id says which attempt at which evaluation it is, and the API has the rest.
"""

import json
import re
import zlib
from functools import lru_cache
from typing import NamedTuple

from redis import Redis
from rq import Queue
from rq.job import Job, JobStatus
from rq.serializers import JSONSerializer

from kerneljudge.errors import KernelJudgeError

FUNCTION = "kerneljudge_worker.jobs.loop.JobLoop.judge"
"""The one function that workers run."""
_JOB_ID = re.compile(r"([A-Za-z0-9]{1,32})-([0-9]{1,6})")


class QueueNames(NamedTuple):
    """The queues of the workers that have the same hardware and back ends, in the order of reading them."""

    suspects: str
    """Jobs whose last worker was lost. A worker reads it only while it holds no such job."""
    main: str
    rescores: str
    """A worker reads it only while it has room for another re-score."""


@lru_cache(maxsize=1024)
def queue_names(hardware: str, backends: tuple[str, ...]) -> QueueNames:
    checksum = zlib.crc32(json.dumps([hardware, sorted(backends)]).encode())
    name = f"kerneljudge/{hardware.replace(',', '')}/{checksum:08x}"  # RQ joins names with commas.
    return QueueNames(f"{name}/suspects", name, f"{name}/rescores")


def rq_job_id(evaluation_id: str, attempt: int) -> str:
    return f"{evaluation_id}-{attempt}"


def parse_rq_job_id(text: str) -> tuple[str, int] | None:
    """The inverse of `rq_job_id`. Returns None for any other text."""
    return (found[1], int(found[2])) if (found := _JOB_ID.fullmatch(text)) else None


def new_rq_job(redis: Redis, job_id: str, queue_name: str = "") -> Job:
    """Returns an RQ job that has not been saved."""
    return Job.create(
        FUNCTION,
        connection=redis,
        id=job_id,
        origin=queue_name,
        description=job_id,
        status=JobStatus.QUEUED,
        serializer=JSONSerializer,
    )


def connect(url: str, timeout_s: float | None = None) -> Redis:
    """Returns a Redis client that waits up to `timeout_s` for each reply. It connects on first use."""
    try:
        return Redis.from_url(url, socket_connect_timeout=2, socket_timeout=timeout_s)
    except ValueError as error:
        raise KernelJudgeError(f"The Redis address is not valid: {error}") from error


def open_queue(redis: Redis, name: str) -> Queue:
    return Queue(name, connection=redis, serializer=JSONSerializer)
