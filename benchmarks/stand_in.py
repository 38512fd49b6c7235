"""Stand-in workers, which use the real job loop and protocol but sleep instead of using a GPU.

They take the URL, Redis and key from the environment, as a real worker does.
"""

import argparse
import random
import signal
import threading
from functools import partial
from types import SimpleNamespace

from kerneljudge import Phases, Result
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import Gpu, GpuUsage
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.jobs.loop import JobLoop
from large_database import HARDWARE, synthetic_result


class _FakeGpu(Gpu):
    """A GPU that does not exist, and is always idle."""

    def use(self) -> GpuUsage:
        return GpuUsage()


def fake_evaluation(seconds: float, task: Task) -> Result:
    """Sleeps for 0.5 to 1.5 times `seconds`, so that workers drift apart, and returns a synthetic result."""
    rng = random.Random(task.seed)
    if task.abandon.wait(spent_s := seconds * rng.uniform(0.5, 1.5)):
        raise Abandoned
    result = synthetic_result(
        task.request.problem or "", rng.lognormvariate(0, 0.5) if rng.random() < 0.6 else None
    )
    return result.model_copy(update={"phases": Phases(verify_s=spent_s)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="for one evaluation, on average")
    options, settings, stopping = parser.parse_args(), Settings(drain_s=0), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    for _ in range(options.workers):
        arguments = (SimpleNamespace(evaluate=partial(fake_evaluation, options.seconds)), settings.redis_url)
        threading.Thread(
            target=JobLoop(settings, _FakeGpu("", HARDWARE, (9, 0), ""), 1, stopping).run, args=arguments
        ).start()
    signal.pause()


if __name__ == "__main__":
    main()
