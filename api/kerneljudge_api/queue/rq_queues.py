"""The API's side of RQ: making the queues in Redis match the scheduler's plan.

Nothing here loads a job from Redis. RQ's own clean-up does, and calls whatever callback the job names.
"""

import json
import time
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from rq import Queue, Worker, worker_registration
from rq.job import Job

from kerneljudge._shared.redis_queues import connect, new_rq_job, open_queue

_TIMEOUT_S = 2
_JOB_TTL_S = 4
# RQ can only add a job at either end of a queue, and this must reorder them while workers dequeue. A job that
# exists but is in no queue has been dequeued. If no worker starts it, it expires and is then queued again.
_REPLACE_QUEUES = """
local job_prefix, ttl, plan = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
local was_queued = {}
for _, queue in ipairs(KEYS) do
    for _, id in ipairs(redis.call('LRANGE', queue, 0, -1)) do was_queued[id] = true end
    redis.call('DEL', queue)
end
for index, queue in ipairs(KEYS) do
    for _, id in ipairs(plan[index].ids) do
        local job = job_prefix .. id
        if was_queued[id] or redis.call('EXISTS', job) == 0 then
            if redis.call('HSET', job, 'origin', plan[index].name) == 1 then
                redis.call('HSET', job, unpack(ARGV, 4))
                redis.call('HSET', job, 'description', id)
            end
            redis.call('EXPIRE', job, ttl)
            redis.call('RPUSH', queue, id)
        end
        was_queued[id] = nil
    end
    redis.call('EXPIRE', queue, ttl)
end
for id in pairs(was_queued) do
    local job = job_prefix .. id
    if redis.call('HGET', job, 'status') ~= 'started' then redis.call('DEL', job) end
end
"""


class RqQueues:
    """The RQ queues. Its methods block, and raise `RedisError` if Redis is down. Use one thread at a time."""

    def __init__(self, url: str) -> None:
        self._redis = connect(url, _TIMEOUT_S)
        self._replace_queues = self._redis.register_script(_REPLACE_QUEUES)
        self._queues: dict[str, Queue] = {}

    def replace(self, plan: Mapping[str, Sequence[str]]) -> None:
        """Makes each queue hold its planned jobs that no worker has dequeued. Other queues are emptied."""
        if new := plan.keys() - self._queues.keys():
            self._queues |= {name: open_queue(self._redis, name) for name in new}
            self._redis.sadd(Queue.redis_queues_keys, *(self._queues[name].key for name in new))
        # Workers that are waiting get their jobs in this order of the queues.
        names = [*plan, *(self._queues.keys() - plan.keys())]
        content = json.dumps([{"name": name, "ids": plan.get(name, ())} for name in names])
        fields = chain.from_iterable(new_rq_job(self._redis, "template").to_dict().items())
        arguments: list[Any] = [Job.redis_job_namespace_prefix, _JOB_TTL_S, content, *fields]
        self._replace_queues([self._queues[name].key for name in names], arguments)

    def registered_workers(self) -> set[str]:
        """Returns the names of the workers in RQ's registry."""
        keys = worker_registration.get_keys(connection=self._redis)
        return {key.removeprefix(Worker.redis_worker_namespace_prefix) for key in keys}

    def tidy(self) -> None:
        """Removes what dead workers have left in RQ's registries, and lists only the queues that are read."""
        for name, queue in list(self._queues.items()):
            worker_registration.clean_worker_registry(queue)
            self._redis.zremrangebyscore(queue.started_job_registry.key, 0, time.time())
            if worker_registration.get_keys(queue):
                self._redis.sadd(Queue.redis_queues_keys, queue.key)
            else:
                self._redis.srem(Queue.redis_queues_keys, queue.key)
                del self._queues[name]
