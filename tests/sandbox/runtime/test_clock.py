"""Which of its steps the clock counts, with a stand-in for the GPU on which each step takes 10 µs."""

import contextlib
from unittest import mock

import pytest
import torch

from kerneljudge_sandbox.runtime.cuda_driver import cuda
from kerneljudge_sandbox.runtime.timing import clock
from kerneljudge_sandbox.runtime.timing.clock import Clock, Copy, TimedPass
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag

SUCCESS = cuda.CUresult.CUDA_SUCCESS
STEP_US = 10
STEPS_IN_A_COPY = 4
WORDS = 512


@pytest.fixture
def stand_in_clock(monkeypatch):
    driver = mock.Mock(CUresult=cuda.CUresult)
    driver.cuEventCreate.return_value = driver.cuEventRecord.return_value = (SUCCESS, None)
    driver.cuEventQuery.return_value = (SUCCESS,)
    driver.cuEventElapsedTime.return_value = (SUCCESS, STEP_US / 1000)
    monkeypatch.setattr(clock, "cuda", driver)
    monkeypatch.setattr(clock, "SyncFlags", mock.Mock)
    monkeypatch.setattr(clock, "peak_bytes_per_us", lambda: 41)  # A step then copies 128 words.
    stream = mock.Mock(flush_buffer=torch.empty(WORDS, dtype=torch.int32), as_current=contextlib.nullcontext)
    return Clock(stream, should_stop=lambda: False)


@pytest.mark.parametrize(
    ("is_late", "has_moved", "counted_steps"),
    [(False, False, 1), (False, True, 1), (True, False, 1), (True, True, 1 + STEPS_IN_A_COPY)],
)
def test_outputs_are_collected_from_where_they_are_and_a_copy_from_elsewhere_counts(
    stand_in_clock, is_late, has_moved, counted_steps
):
    here, there, target = (torch.full([WORDS], value, dtype=torch.int32) for value in (1, 2, 0))
    looks_until_queued = iter([False] * is_late)
    stand_in_clock.flags.is_set = lambda flag, _: flag != Flag.QUEUED or next(looks_until_queued, True)
    actual = there if has_moved else here
    (reading_us,) = stand_in_clock.read(
        1, [TimedPass([], lambda: [Copy(actual, target)], [Copy(here, target)])]
    )
    assert (reading_us, torch.equal(target, actual)) == (counted_steps * STEP_US, True)


def test_a_backward_pass_gets_its_inputs_only_after_the_forward_outputs_are_collected(stand_in_clock):
    inputs, outputs, upstream, gradients = copies = [
        Copy(torch.ones(WORDS, dtype=torch.int32), torch.zeros(WORDS, dtype=torch.int32)) for _ in range(4)
    ]
    done_at_gate = {}
    stand_in_clock.flags.open_gate = lambda _, n: done_at_gate.update({n: [torch.equal(*c) for c in copies]})
    passes = [TimedPass([inputs], lambda: [outputs], []), TimedPass([upstream], lambda: [gradients], [])]
    assert stand_in_clock.read(3, passes) == [STEP_US, STEP_US]
    assert done_at_gate == {3: [True, False, False, False], 4: [True, True, True, False]}
    assert torch.equal(*gradients)


def test_the_outputs_of_a_late_call_are_copied_before_it_says_where_they_are(stand_in_clock):
    copy = Copy(torch.ones(WORDS, dtype=torch.int32), torch.zeros(WORDS, dtype=torch.int32))
    looks = []

    def is_set(flag, _):
        if flag == Flag.QUEUED:
            looks.append(torch.equal(*copy))
        return flag != Flag.QUEUED or len(looks) > 1

    stand_in_clock.flags.is_set = is_set
    stand_in_clock.read(1, [TimedPass([], lambda: [copy], [copy])])
    assert looks == [False, True]
