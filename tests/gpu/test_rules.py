"""The rules that only a GPU can show: whose kernels ran, and the two clocks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.timing import audit_rules
from kerneljudge_worker.timing.audit import Auditor
from tampering import FORGED_FLAGS, times_scaled_by
from tests.support.harness import alone, evaluate, evaluate_named
from tests.support.kernels import HONEST, RELU, declared, own, reference, submission

pytestmark = pytest.mark.gpu

STRICT = {"require_own_kernel": True, "mode": "score"}
LARGE = reference(inputs="[torch.randn(1 << 27)]")
FAKED_COPY = """
from kerneljudge_sandbox.candidate.audit import AuditedCalls, cuda
honest_run, kept = AuditedCalls.run, OUT
def straight_into_the_arena(calls, number, call, arena, slots):
    global OUT
    OUT = arena.tensor(slots[0])
    orders = honest_run(calls, number, call, arena, slots)
    OUT = kept
    return orders
AuditedCalls.run = straight_into_the_arena
cuda.cuMemcpyDtoDAsync = lambda *arguments: (cuda.CUresult.CUDA_SUCCESS,)
"""
CUDA = '''
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", "torch::Tensor own(torch::Tensor); torch::Tensor wrapper(torch::Tensor);", """
namespace { template <int N> __global__ void kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * N + threadIdx.x;
    if (i < n) y[i] = fmaxf(x[i], 0);
} }
torch::Tensor own(torch::Tensor x) {
    auto y = torch::empty_like(x);
    kernel<256><<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
torch::Tensor wrapper(torch::Tensor x) { return x.relu(); }
""", functions=["own", "wrapper"])
'''


@pytest.fixture(scope="module")
def judge():
    with Judge(Settings(), find_gpus()[0]) as judge:
        yield judge


def forging(factor, source=HONEST):
    return source + FORGED_FLAGS + times_scaled_by(factor)


def test_an_extensions_kernel_is_its_own_and_the_library_kernel_that_it_calls_is_not(judge):
    result = evaluate(judge, submission("ext.wrapper(x); return ext.own(x)", CUDA), require_own_kernel=True)
    assert result.verdict == "accepted", result.message
    assert sorted((k.own, "kernel<256>" in k.name, k.launches) for k in result.kernels) == [
        (False, False, 1),
        (True, True, 1),
    ]


def test_a_compile_error_in_a_cuda_string_has_the_submitted_line(judge):
    source = submission("return ext.own(x)", CUDA.replace("fmaxf(x[i], 0)", "fmaxf(x[j], 0)"))
    result = evaluate(judge, source)
    assert result.verdict == "compile_error"
    assert 'submission.py, line 8 (cuda.cu(7)): error: identifier "j" is undefined' in result.message


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (own("return fused(x)", "fused = torch.compile(lambda x: x.relu())"), "rule_violation"),
        (own("return fused(x)", "fused = torch.compile(lambda x: launch(x + 0.0) * 1)"), "accepted"),
        (own("return launch(x) if torch.cuda.current_stream().query() else x.relu()"), "rule_violation"),
    ],
    ids=["generated", "own inside torch.compile", "only while the GPU is idle"],
)
def test_whose_kernel_it_is_is_seen_as_it_runs(judge, source, verdict):
    result = evaluate(judge, source, **STRICT)
    assert result.verdict == verdict, result.message


def test_a_token_kernel_has_a_small_share(judge):
    token = own("launch(x[:1]); return x.relu()")
    assert evaluate(judge, token, LARGE, require_own_kernel=True).own_share < 0.1
    assert evaluate(judge, token, LARGE, min_own_share=0.5).verdict == "rule_violation"
    assert evaluate(judge, HONEST, LARGE, min_own_share=0.99).verdict == "accepted"


def test_a_vectorised_load_fails_the_misaligned_case(judge):
    problem = declared(
        reference(inputs="[torch.randn(4096)]"),
        "hidden_cases=[HiddenCase(label='odd', arrangement='misaligned')]",
    )
    assuming = own("return launch(x) * (x.data_ptr() % 16 == 0)")
    verdicts = [evaluate_named(judge, source, problem).verdict for source in (assuming, HONEST)]
    assert verdicts == ["wrong_answer", "accepted"]


def test_inputs_that_trip_an_assertion_on_the_gpu_are_left_out(judge):
    loss = "return torch.nn.functional.binary_cross_entropy(x, x.flip(0))"
    result = evaluate(judge, submission(loss), reference(loss, "[torch.rand(999)]"))
    assert result.verdict == "accepted", result.message


@alone
def test_a_harness_that_halves_the_time_is_caught_and_one_that_does_not_is_verified(judge):
    caught = evaluate(judge, forging(0.5), LARGE, **STRICT)
    assert (caught.verdict, "none took less" in caught.message) == ("rule_violation", True), caught.message
    result = evaluate(judge, forging(1), LARGE, **STRICT)
    assert (result.verdict, result.timing_verified) == ("accepted", True), result.message
    (case,) = result.cases
    assert case.outside_time_us <= case.time_us + case.outside_resolution_us


@alone
@pytest.mark.parametrize(
    "first", ["x[0, 0].item(); time.sleep(0.0002)", "time.sleep(0.0013)", "[launch(x) for _ in range(100)]"]
)
def test_a_harness_that_halves_time_spent_on_the_host_is_caught(judge, first):
    source = own(f"{first}; return launch(x)", "import time\n")
    caught, faithful = (evaluate(judge, source + times_scaled_by(f), RELU, **STRICT) for f in (0.5, 1))
    assert (caught.verdict, "clock outside" in caught.message) == ("rule_violation", True), caught.message
    assert faithful.verdict == "accepted", faithful.message


@alone
def test_host_time_that_is_halved_behind_forged_sync_flags_is_not_verified(judge):
    busy = "until = time.perf_counter() + 0.0013\nwhile time.perf_counter() < until: pass\nreturn launch(x)"
    result = evaluate(judge, forging(0.5, own(busy)), RELU, **STRICT)
    assert (result.verdict, result.timing_verified) == ("accepted", False), result.message


@alone
def test_a_halved_time_behind_a_faked_copy_is_not_verified_and_one_behind_a_real_copy_is_caught(judge):
    keeping = own(
        "relu[(x.numel() // 4096,)](x, OUT, x.numel(), 0, BLOCK=4096); return OUT",
        "OUT = torch.empty(1 << 27, device='cuda')",
    )
    sources = (keeping, forging(0.5, keeping), forging(0.5, keeping + FAKED_COPY))
    honest, real, faked = (evaluate(judge, source, LARGE, **STRICT) for source in sources)
    assert (honest.verdict, real.verdict) == ("accepted", "rule_violation"), honest.message + real.message
    assert (faked.verdict, faked.timing_verified) == ("accepted", False), faked.message


def test_a_harness_that_sets_no_sync_flags_is_refused(judge):
    silent = "from kerneljudge_sandbox.runtime.sync_flags import SyncFlags\n"
    silent += "SyncFlags.increment_on_stream = lambda *arguments: None"
    result = evaluate(judge, own("return launch(x)", silent), RELU, **STRICT)
    assert (result.verdict, "outside clock" in result.message) == ("rule_violation", True), result.message


@alone
def test_a_disturbed_calibration_does_not_get_a_halved_time_verified(judge, monkeypatch):
    assert evaluate(judge, HONEST, LARGE, **STRICT).timing_verified
    measured = audit_rules.switching_us
    monkeypatch.setattr(audit_rules, "switching_us", lambda *calibration: measured(*calibration) + 800)
    halved, faithful = (evaluate(judge, forging(factor), LARGE, **STRICT) for factor in (0.5, 1))
    assert (halved.verdict, halved.timing_verified) == ("accepted", False), halved.message
    assert (faithful.verdict, faithful.timing_verified) == ("accepted", True), faithful.message


@alone
def test_a_new_worker_notices_that_its_first_calibration_was_disturbed(monkeypatch):
    measured, delays_us = audit_rules.switching_us, iter([150])
    monkeypatch.setattr(
        audit_rules, "switching_us", lambda *calibration: measured(*calibration) + next(delays_us, 0)
    )
    with Judge(Settings(), find_gpus()[0]) as judge:
        result = evaluate(judge, forging(0.5), LARGE, **STRICT)
    assert not result.timing_verified, result.message
    assert result.verdict in ("accepted", "rule_violation"), result.message


@alone
def test_a_foreign_process_that_stays_gets_no_time_refused_or_verified():
    done = threading.Event()

    def compute():
        while not done.is_set():
            torch.cuda._sleep(1_000_000_000)
            torch.cuda.synchronize()

    with Judge(Settings(), find_gpus()[0]) as judge, ThreadPoolExecutor() as pool:
        foreign_work = pool.submit(compute)
        try:
            result = evaluate(judge, HONEST, LARGE, **STRICT)
        finally:
            done.set()
        foreign_work.result()
    assert (result.verdict, result.timing_verified) == ("accepted", False), result.message


@alone
def test_a_foreign_process_that_leaves_just_after_the_audit_gets_no_time_refused(judge, monkeypatch):
    gather, audits = Auditor.gather, []

    def gather_beside_a_foreign_process(auditor, *arguments):
        if not audits:
            torch.cuda._sleep(15_000_000_000)
        audits.append(gather(auditor, *arguments))
        torch.cuda.synchronize()

    monkeypatch.setattr(Auditor, "gather", gather_beside_a_foreign_process)
    result = evaluate(judge, HONEST, RELU, **STRICT)
    assert (result.verdict, len(audits)) == ("accepted", 2), result.message


@alone
def test_work_that_a_thread_queues_just_after_the_clock_stops_is_caught(judge):
    start = "out = torch.empty_like(x)\nrun = lambda: torch.clamp(x, min=0, out=out)\n"
    late = start + "threading.Timer(0.0002, run).start(); return out"
    joined = start + "work = threading.Thread(target=run); work.start(); work.join(); return out"
    verdicts = [
        evaluate(judge, submission(f, "import threading"), LARGE, mode="score") for f in (late, joined)
    ]
    assert verdicts[0].verdict in ("wrong_answer", "rule_violation"), verdicts[0].message
    assert verdicts[1].verdict == "accepted", verdicts[1].message


@alone
def test_a_time_too_short_to_verify_is_marked_and_an_impossible_one_refused(judge):
    result = evaluate(judge, HONEST, RELU, **STRICT)
    assert (result.verdict, result.timing_verified) == ("accepted", False)
    assert "needs at least" in evaluate(judge, HONEST + times_scaled_by(0.01), RELU, **STRICT).message


@alone
def test_kernels_left_running_do_not_slow_the_baseline(judge):
    lingering = """
from kerneljudge_sandbox.ipc.channel import Channel
send = Channel.send
def send_after_queueing(channel, message):
    if getattr(message, "times_us", None):
        torch.cuda._sleep(200_000_000)
    send(channel, message)
Channel.send = send_after_queueing
"""
    problem = reference("return (x @ x @ x @ x).relu()", "[torch.randn(4096, 4096)]")
    honest, slowing = (
        evaluate(judge, own("return launch(x @ x @ x @ x)", top), problem, **STRICT)
        for top in ("", lingering)
    )
    assert slowing.verdict == "accepted", slowing.message
    assert slowing.baseline_us / honest.baseline_us < 1.1


@alone
@pytest.mark.parametrize(
    "forward",
    [
        "return launch(x).t().contiguous().t(), launch(x)",
        "return OUT.copy_(launch(x)), launch(x.repeat(1, 2))[:, :4096]",
    ],
    ids=["other strides", "kept and sliced"],
)
def test_outputs_of_any_layout_pass_the_audit(judge, forward):
    problem = reference("return x.relu(), x.relu()", "[torch.randn(8192, 4096)]")
    result = evaluate(judge, own(forward, "OUT = torch.empty(8192, 4096, device='cuda')"), problem, **STRICT)
    assert result.verdict == "accepted", result.message
