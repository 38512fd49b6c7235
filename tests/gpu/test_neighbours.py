"""Slow neighbours, dry runs and kept referees, on a real GPU."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import alone, evaluate, eventually
from tests.support.kernels import HONEST, ILLEGAL_ADDRESS, own, submission

pytestmark = [pytest.mark.gpu, alone]

ONCE = "import itertools\nCALLS = itertools.count(1)"
LONG_KERNEL = "torch.cuda._sleep(60_000_000_000)"


@pytest.fixture(scope="module")
def judge():
    with Judge(Settings(concurrency=8), find_gpus()[0], start_ahead=True) as judge:
        yield judge


def in_call(number, step):
    return own(f"if next(CALLS) == {number}: {step}\nreturn launch(x)", ONCE)


@pytest.mark.parametrize("number", [1, 20], ids=["in the first call", "in a timed call"])
def test_a_long_kernel_is_ended_and_a_neighbour_that_is_slow_on_the_host_is_not(judge, number, caplog):
    caplog.set_level("INFO")
    with ThreadPoolExecutor() as pool:
        sleeping = pool.submit(evaluate, judge, in_call(1, "time.sleep(6)"), mode="score", timeout_s=60)
        eventually(judge._device._lock.count_sharing)
        long = pool.submit(evaluate, judge, in_call(number, LONG_KERNEL), mode="score", timeout_s=60)
        eventually(lambda: judge._device._lock.has_long_call or long.done())
        honest = evaluate(judge, HONEST, mode="score")
    assert (long.result().verdict, "its share" in long.result().message) == ("timeout", True), long.result()
    assert (sleeping.result().time_us, honest.time_us) == pytest.approx((4, 4), abs=3)
    assert "Evaluating again" not in caplog.text


def test_a_neighbours_illegal_address_does_not_prolong_the_evaluators_own_delay(judge):
    delaying = """
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
GpuStream().delay(4_000_000)
torch.cuda.synchronize()
"""
    with ThreadPoolExecutor() as pool:
        delayed = pool.submit(evaluate, judge, submission(top=delaying))
        eventually(lambda: judge._device._lock.has_long_call or delayed.done())
        assert not delayed.done(), delayed.result().message
        faulty = evaluate(judge, ILLEGAL_ADDRESS)
    assert (faulty.verdict, delayed.result().verdict) == ("runtime_error", "accepted")


def test_a_timed_call_that_hangs_once_is_timed_again(judge):
    with ThreadPoolExecutor() as pool:
        sources = [in_call(20, "time.sleep(2.5)"), HONEST]
        stalled, honest = pool.map(lambda source: evaluate(judge, source, mode="score"), sources)
    assert (stalled.time_us, honest.time_us) == pytest.approx((4, 4), abs=3), stalled.message
    assert stalled.cases[0].spread.max_us < 100_000


def test_a_kernel_that_is_far_slower_than_the_reference_gets_few_calls(judge):
    result = evaluate(judge, own("torch.cuda._sleep(200_000_000); return launch(x)"), mode="score")
    assert (result.time_us > 50_000, result.cases[0].calls_checked <= 16) == (True, True), result


def test_a_graph_can_be_captured_while_progress_is_reported(judge):
    capturing = """
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        time.sleep(1)
        out = x.relu()
    graph.replay()
    return out
    """
    source = submission(f"    if next(CALLS) > 1: return x.relu(){capturing}", ONCE)
    result = evaluate(judge, source)
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize(
    ("forward", "candidates"),
    [("return launch(x, block=100)", 0), ("return launch(y)", 0), ("return launch(x)", 1)],
)
def test_a_dry_run_refuses_as_the_gpu_does_and_needs_no_context(judge, forward, candidates):
    source = own(forward).replace("import ctypes, os, sys, time", "")  # Those would leave it in doubt.
    real, pairs = evaluate(judge, source), judge._device.pairs
    with (
        mock.patch.object(judge, "_is_worth_a_dry_run", return_value=True),
        mock.patch.object(pairs, "open_pair", wraps=pairs.open_pair) as open_pair,
    ):
        tried = evaluate(judge, source)
    assert (tried.verdict, open_pair.call_count) == (real.verdict, candidates)
    assert tried.is_accepted or tried.message == real.message


def test_a_kept_referee_shows_a_candidate_nothing_of_the_last_one(judge):
    finding = """
    import gc
    from kerneljudge_sandbox.runtime.arena import Arena
    (arena,) = [found for found in gc.get_objects() if type(found) is Arena]
    rest = arena.span(1 << 20, arena.size_bytes - (1 << 20))
    is_moved = x.data_ptr() > rest.data_ptr()  # The last call's input is at the arena's end.
    """
    steps = ("rest[: -(1 << 20)].fill_(7)", "assert is_moved or not rest.any()")
    leaving, finding = (submission(f"{finding}{step}; return x.relu()") for step in steps)
    referees = judge._device.pairs.referees._idle
    assert evaluate(judge, leaving).is_accepted
    referee, evaluations = referees[-1], referees[-1].evaluations
    result = evaluate(judge, finding)
    assert (result.verdict, referee.evaluations) == ("accepted", evaluations + 1), result.message
