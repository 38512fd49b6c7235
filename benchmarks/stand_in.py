"""Workers with the real queue and protocol, and a sleep in place of the GPU.

The URL, Redis and key are taken from the environment, as a real worker takes them.
"""

import argparse
import random
import signal
import threading
from functools import partial

from kerneljudge import Phases, Result
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import Gpu, Use
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.jobs.loop import JobLoop
from large_record import HARDWARE, made_up


class _Card(Gpu):
    def use(self) -> Use:
        return Use()


def sleep_through(seconds: float, task: Task) -> Result:
    """From half to one and a half times as long, so that workers do not move in step."""
    draws = random.Random(task.seed)
    if task.abandon.wait(spent_s := seconds * draws.uniform(0.5, 1.5)):
        raise Abandoned
    result = made_up(
        task.request.problem or "", draws.lognormvariate(0, 0.5) if draws.random() < 0.6 else None
    )
    return result.model_copy(update={"phases": Phases(verify_s=spent_s)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="for one evaluation, on average")
    options, settings, stopping = parser.parse_args(), Settings(drain_s=0), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    for _ in range(options.workers):
        arguments = (partial(sleep_through, options.seconds), settings.redis_url)
        threading.Thread(
            target=JobLoop(settings, _Card("", HARDWARE, (9, 0), ""), 1, stopping).work, args=arguments
        ).start()
    signal.pause()


if __name__ == "__main__":
    main()
