"""Scripts that write what RQ's `prepare_execution` and `cleanup_execution` do, in one command each.

Each takes the worker's name, its state once it is done, how long keys live, and the time as a number and as
text.
"""

_FUNCTIONS = """
local name, state, ttl, now, now_text = unpack(ARGV)
local worker = 'rq:worker:' .. name
local of_worker = worker .. ':executions'

local function start(queue, id)
    local job, member, of_job = 'rq:job:' .. id, id .. ':1', 'rq:executions:' .. id
    local execution = 'rq:execution:' .. member
    if redis.call('HEXISTS', job, 'data') == 0 then return false end
    if redis.call('HSET', execution, 'id', 1, 'last_heartbeat', now) > 0 then
        redis.call('HSET', execution, 'job_id', id, 'worker_name', name, 'created_at', now)
        redis.call('HSET', job, 'status', 'started', 'worker_name', name, 'started_at', now_text)
    end
    redis.call('ZADD', of_job, now + ttl, 1)
    redis.call('ZADD', 'rq:wip:' .. queue, now + ttl, member)
    redis.call('SADD', of_worker, member)
    redis.call('HSET', worker, 'state', 'busy')
    for _, key in ipairs({job, execution, of_job, of_worker, worker}) do redis.call('EXPIRE', key, ttl) end
    return true
end

local function finish(queue, id, counter)
    local member = id .. ':1'
    redis.call('DEL', 'rq:job:' .. id, 'rq:execution:' .. member, 'rq:executions:' .. id)
    redis.call('ZREM', 'rq:wip:' .. queue, member)
    redis.call('SREM', of_worker, member)
    redis.call('HSET', worker, 'state', state)
    if counter ~= '' then redis.call('HINCRBY', worker, counter, 1) end
end
"""

START = f"{_FUNCTIONS} return start(ARGV[6], ARGV[7])"
"""Given a queue and a job's id, shows the job as started or keeps it so. Returns whether it exists."""

FINISH_AND_START_NEXT = f"""{_FUNCTIONS}
finish(ARGV[6], ARGV[7], ARGV[8])
for index = 9, #ARGV do
    local id = redis.call('LPOP', 'rq:queue:' .. ARGV[index])
    if id then
        start(ARGV[index], id)
        return {{ARGV[index], id}}
    end
end
"""
"""Given a queue, a job's id and a counter of the worker's, deletes the job and counts it.

Then it dequeues and starts the first job of any further queues, and returns its queue and id.
"""
