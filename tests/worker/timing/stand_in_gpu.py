"""A stand-in for a GPU and its referee, for the tests of sampling and calibration."""

import contextlib
import threading
from types import SimpleNamespace

from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.timing.history import CalibrationHistory
from kerneljudge_worker.timing.sampling import Sampler

IDLE = ContentionProbed(waiting_us=20, flushing_us=65)
BUSY = ContentionProbed(waiting_us=2000, flushing_us=65)


@contextlib.contextmanager
def timing(*probes, was_shared=True, history=None):
    """Yield a stand-in for a `RoundRunner`, with its `sampler`. After those probes, the GPU is idle."""
    answers = iter([IDLE, *probes])
    with DeviceLock(100).admit(1, TimeBudgets(60, Settings(), threading.Event())) as device_handle:
        device_handle.was_shared = was_shared
        rounds = SimpleNamespace(
            processes=SimpleNamespace(gpu=object()),
            device_handle=device_handle,
            referee=SimpleNamespace(ask=lambda *_: next(answers, IDLE)),
        )
        rounds.sampler = Sampler(rounds, history or CalibrationHistory())
        rounds.sampler.record_flush_time()
        yield rounds
