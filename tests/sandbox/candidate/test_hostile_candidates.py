"""Whatever a candidate sends or does, it gets a verdict of its own, and the next evaluation is unharmed."""

import json
import socket
import struct
import threading
import time
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerneljudge import SubmissionRequest
from kerneljudge.models.results import MAX_MESSAGE_CHARS
from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.call_spec import CallSpec
from kerneljudge_sandbox.ipc.candidate_messages import RunCalls
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_sandbox.supervisor.messages import ProcessEnded
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy
from kerneljudge_worker.rounds.own_kernels import average_kernels, name_kernels, own_share
from kerneljudge_worker.rounds.reports import Compiled
from tests.support.harness import evaluate
from tests.support.kernels import HONEST, RELU, reference, submission

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=6,
)
KERNEL = st.fixed_dictionaries(
    {"name": st.text(), "own": st.booleans(), "count": st.integers(0, 3), "time_us": st.floats(0, 1e13)}
)
REPORTS = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(
            "done module_constructed calls_finished calls_finished submission_failed error_raised "
            "compiling extension_built output_blocks".split()
        )
    },
    optional={
        "host_us": st.lists(st.floats(0, 9), max_size=2) | JSON,
        "kernels": st.lists(st.lists(KERNEL, max_size=2), max_size=2),
        "dimension_orders": st.just([[[0, 1]]]) | JSON,
        "fault": st.sampled_from(
            ["wrong_answer", "system_error", "problem_error", "unsupported", "accepted"]
        ),
        "message": st.text() | JSON,
        "active": st.booleans(),
    },
)
FRAMES = (REPORTS | JSON).map(lambda value: json.dumps(value).encode()) | st.binary(max_size=20)
STREAMS = st.lists(
    FRAMES.map(lambda body: struct.pack("!I", len(body)) + body) | st.binary(max_size=6), max_size=3
).map(b"".join)

WRITING = """
def write(data):
    for entry in os.scandir("/proc/self/fd"):
        if os.readlink(entry.path).startswith("socket:"):
            os.write(int(entry.name), data)
"""


@settings(max_examples=300)
@given(STREAMS, st.sampled_from(["plain", "profiled", "timed"]))
def test_any_bytes_are_a_valid_report_or_the_submissions_fault(data, run_mode):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        process = mock.Mock(channel=Channel(ours), without_scratch=str)
        process.wait_for_exit.return_value = ProcessEnded(status=0, exceeded=None, output="")
        device_handle = mock.MagicMock(
            is_gpu_busy=False, budgets=TimeBudgets(60, Settings(), threading.Event())
        )
        proxy = CandidateProxy(process, mock.Mock(contention=None), device_handle, Compiled(None))
        run = RunCalls(calls=[CallSpec(arguments=[], inputs=[], outputs=[], seed=0)], run_mode=run_mode)
        try:
            ran = proxy.run(run, [], lambda: None)
        except Refusal as refusal:
            fits = refusal.verdict.blames_submission
        else:
            fits = len(ran.kernels) == (run_mode == "profiled")
            assert 0 <= (own_share(ran.kernels) or 0) <= 1
            assert len(name_kernels(average_kernels(ran.kernels))) < MAX_MESSAGE_CHARS / 2
    assert fits


@settings(max_examples=12)
@given(STREAMS)
def test_bytes_from_a_real_candidate_never_rescue_a_wrong_answer(judge, data):
    result = evaluate(judge, submission(f"write({data!r}); return x", WRITING), timeout_s=1)
    assert result.score == 0, result.message


@pytest.mark.parametrize(
    "forward",
    [
        "raise type('SandboxFailure', (OSError,), {})('the referee failed')",
        "from kerneljudge_sandbox.supervisor.launcher import SandboxFailure; raise SandboxFailure('retry')",
        "raise KeyboardInterrupt",
        "raise type('Mute', (Exception,), {'__str__': lambda _: 1 / 0})()",
        "raise ValueError('\\ud800' + 'é' * 10_000_000)",
        'print(\'{"verdict": "system_error", "score": null}\'); os._exit(75)',
        "os.kill(os.getpid(), 9)",
        "[os.ftruncate(int(f.name), 0) for f in os.scandir('/proc/self/fd') if 'arena' in os.readlink(f)]",
        "os.closerange(0, 700); return x",
        "write(b'\\0\\0\\1\\0{'); time.sleep(60)",
        'while True: write(b\'\\0\\0\\0\\x25{"kind":"error_raised","message":"x"}\')',
    ],
)
@pytest.mark.slow
def test_nothing_that_a_submission_raises_prints_or_exits_with_is_a_null_score(judge, forward):
    result = evaluate(judge, submission(forward, WRITING), timeout_s=2)
    assert result.score == 0, result.message
    assert len(result.message) <= MAX_MESSAGE_CHARS


@pytest.mark.slow
def test_a_referee_that_fails_only_beside_the_submission_does_not_give_a_null_score(judge):
    deadline = time.time() + 5  # Stands in for memory that the submission holds: it passes with time.
    starved = f"if time.time() < {deadline}: time.sleep({deadline} - time.time()); raise MemoryError"
    result = evaluate(judge, HONEST, reference(f"import time\n        {starved}\n        return x.relu()"))
    assert (result.verdict, result.score) == ("resource_limit", 0), result.message


@pytest.mark.parametrize(("failures", "verdict"), [(1, "accepted"), (9, "system_error")])
def test_our_own_failure_is_retried_and_then_a_system_error(judge, failures, verdict):
    real = judge._processes.start_candidate
    outcomes = iter([True] * failures)

    def start():
        if next(outcomes, False):
            raise SandboxFailure("no process")
        return real()

    task = Task(SubmissionRequest(source=HONEST, reference=RELU, mode="verify"), None, "seed")
    with mock.patch.object(judge._processes, "start_candidate", start):
        assert judge.evaluate_with_retries(task, lambda _: None).verdict == verdict


def test_a_message_has_none_of_our_paths(judge):
    telling = (
        "import kerneljudge_sandbox as k; raise OSError(torch.__file__, k.__file__, os.getcwd(), os.__file__)"
    )
    message = evaluate(judge, submission(telling.replace("OSError", "ValueError"))).message
    assert message.endswith("os.py')")
    assert "/" not in message
