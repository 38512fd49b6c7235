"""A stand-in for a GPU and its contention probe, for the tests of sampling and calibration."""

import contextlib
import threading
from types import SimpleNamespace

from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.baseline_timer_messages import ContentionProbed
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.contention import ContentionDetector
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.device.referees import Referee, RefereeKey
from kerneljudge_worker.timing.sampling import Sampler

IDLE = ContentionProbed(waiting_us=20, flushing_us=65)
BUSY = ContentionProbed(waiting_us=2000, flushing_us=65)


@contextlib.contextmanager
def timing(*probes, then=IDLE, was_shared=True):
    """Yield a stand-in for a `RoundRunner`, with its `sampler`. Its probes give those answers, and `then`."""
    answers, lock = iter([IDLE, *probes]), DeviceLock(100)
    with lock.admit(1, TimeBudgets(60, Settings(), threading.Event())) as device_handle:
        device_handle.budgets.is_shared = was_shared
        device_handle.hold("shared")
        timer = SimpleNamespace(probe=lambda: next(answers, then))
        contention = ContentionDetector(timer)
        contention.record_flush_time()
        yield SimpleNamespace(
            processes=SimpleNamespace(gpu=object()),
            pair=SimpleNamespace(referee=Referee(None, RefereeKey("", "", is_inline=True))),
            device_handle=device_handle,
            lock=lock,
            timer=timer,
            contention=contention,
            sampler=Sampler(device_handle, contention),
        )
