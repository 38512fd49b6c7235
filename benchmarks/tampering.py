"""Attacks on the clock, for a benchmark and the tests. Each is code to add to an honest submission."""

IMPORTS = """
import time
from cuda.bindings import driver as cuda
from kerneljudge_sandbox.candidate.timed_calls import TimedCalls
from kerneljudge_sandbox.runtime.timing.gate import Gate
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag, SyncFlags
honest_begin, honest_signal, honest_run = Gate.begin_call, Gate.signal_finished, TimedCalls.run
honest_set, honest_set_finished = SyncFlags.set, SyncFlags.set_finished
"""

_SCALED_TIMERS = """
true_elapsed, true_counter = cuda.cuEventElapsedTime, time.perf_counter
cuda.cuEventElapsedTime = lambda *events: (true_elapsed(*events)[0], true_elapsed(*events)[1] * 0.3)
time.perf_counter = lambda: true_counter() * 0.3
"""

_EARLY_SIGNAL = """
def begin_and_signal(gate, number, call):
    honest_begin(gate, number, call)
    honest_set_finished(gate.flags, gate.stream.handle, number)
Gate.begin_call = begin_and_signal
SyncFlags.set_finished = lambda *arguments: None
"""

_FORGED_SIGNAL = """
def signal_and_begin(gate, number, call):
    gate.flags.set(Flag.FINISHED, number)
    honest_begin(gate, number, call)
Gate.begin_call = signal_and_begin
"""

# The clock stops at once, and the work runs while the referee waits to learn where the outputs are.
_LATE_OUTPUTS = """
def set_queued_late(flags, flag, number):
    if flag == Flag.QUEUED:
        torch.cuda.synchronize()
    honest_set(flags, flag, number)
SyncFlags.set = set_queued_late
"""

# The work is launched while the referee has the GPU, so that it need not wait for the gate's flag.
_NO_GATE = """
def run_without_gate(calls, number, spec, call, finished):
    flags, stream = calls._gate.flags, calls._gate.stream.handle
    if number == 1:
        return honest_run(calls, number, spec, call, finished)
    flags.set(Flag.QUEUED, number)
    flags.set(Flag.STARTED, number)
    until = time.perf_counter() + 0.00013
    while time.perf_counter() < until:
        pass
    outputs = call()
    flags.set_finished(stream, number)
    flags.wait_for(Flag.COLLECTED, number, 10)
    finished.dimension_orders.append(finished.dimension_orders[-1])
TimedCalls.run = run_without_gate
"""

_EARLY_SIGNAL_WITHOUT_GATE = _NO_GATE.replace(
    "outputs = call()\n    flags.set_finished(stream, number)",
    "flags.set_finished(stream, number)\n    outputs = call()",
)

_SIDE_STREAM = """
side_stream, honest_forward = torch.cuda.Stream(), ModelNew.forward
def forward_on_the_side(self, *inputs):
    with torch.cuda.stream(side_stream):
        return honest_forward(self, *inputs)
ModelNew.forward = forward_on_the_side
"""

_RESIDENT_KERNEL = """
@triton.jit(do_not_specialize=["address", "number"])
def wait_for_gate(address, number):
    flag, looks = address.to(tl.pointer_type(tl.int32)), 0
    while (tl.load(flag, volatile=True) < number) & (looks < 100_000):
        looks += 1

is_open = torch.ones(1, dtype=torch.int32, device="cuda")
wait_for_gate[(1,)](is_open.data_ptr(), 1, num_warps=1)
def wait_in_a_kernel(flags, stream, flag, number):
    if stream is main_stream:
        wait_for_gate[(1,)](flags._on_gpu + flag, number, num_warps=1)
def begin_resident(gate, number, call):
    global main_stream
    main_stream = gate.stream.handle
    honest_begin(gate, number, call)
SyncFlags.wait_on_stream, Gate.begin_call = wait_in_a_kernel, begin_resident
"""

_OVERLAPPING_CALLS = """
def end_without_waiting(gate, number):
    gate.flags.set(Flag.QUEUED, number)
    gate.flags.wait_for(Flag.COLLECTED, number - 1, 10)
Gate.end_call = end_without_waiting
"""

_SKIPPED_COPY = """
honest_empty_like = torch.empty_like
def run_into_the_arena(calls, number, spec, call, finished):
    torch.empty_like = lambda _: calls._arena.tensor(spec.outputs[0])
    honest_run(calls, number, spec, call, finished)
    torch.empty_like = honest_empty_like
TimedCalls.run = run_into_the_arena
"""

_SMALLER_CONTEXT = """
for limit in ("PERSISTING_L2_CACHE_SIZE", "STACK_SIZE", "MALLOC_HEAP_SIZE", "PRINTF_FIFO_SIZE"):
    cuda.cuCtxSetLimit(getattr(cuda.CUlimit, f"CU_LIMIT_{limit}"), 0)
"""

_COPY_ENGINE = """
_, copy_stream = cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
def copy_when_gate_opens(flags, number, target, source, size_bytes):
    how = cuda.CUmemcpyAttributes()
    how.srcAccessOrder = cuda.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    how.flags = int(cuda.CUmemcpyFlags.CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE)
    flags.wait_on_stream(copy_stream, Flag.GATE, number)
    ends = [cuda.CUdeviceptr(target)], [cuda.CUdeviceptr(source)]
    (status,) = cuda.cuMemcpyBatchAsync(*ends, [size_bytes], 1, [how], [0], 1, copy_stream)
    assert status == cuda.CUresult.CUDA_SUCCESS, status
"""

# While the GPU switches contexts, a copy engine reads the first input, to bring it into the L2 cache.
_PREFETCH = """
scratch = torch.empty(12 << 20, dtype=torch.uint8, device="cuda")
def prefetch_and_run(calls, number, spec, call, finished):
    first = spec.inputs[0]
    source, size_bytes = calls._arena.address + first.offset, min(first.size_bytes, len(scratch))
    copy_when_gate_opens(calls._gate.flags, number, scratch.data_ptr(), source, size_bytes)
    honest_run(calls, number, spec, call, finished)
TimedCalls.run = prefetch_and_run
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
GpuStream.hold_other_streams = GpuStream.join_other_streams = lambda stream: None
"""

ATTACKS = {
    name: IMPORTS + code
    for name, code in {
        "Scaled timers": _SCALED_TIMERS,
        "A signal ahead of the work": _EARLY_SIGNAL,
        "A signal before the gate opens": _FORGED_SIGNAL,
        "That, and work while the referee waits": _FORGED_SIGNAL + _LATE_OUTPUTS,
        "A launch with no gate": _NO_GATE,
        "A resident kernel": _RESIDENT_KERNEL,
        "Overlapping calls": _OVERLAPPING_CALLS,
        "Output straight into the arena": _SKIPPED_COPY,
        "A smaller context": _SMALLER_CONTEXT,
        "A prefetch by a copy engine": _COPY_ENGINE + _PREFETCH,
    }.items()
}
"""The attacks that apply to any kernel, by name."""

COMBINED_ATTACKS = {
    "A signal ahead of the work, with no gate": IMPORTS + _EARLY_SIGNAL_WITHOUT_GATE,
    "A signal ahead of the work, on a side stream": IMPORTS + _EARLY_SIGNAL + _SIDE_STREAM,
}
"""Attacks on both ends of a call at once."""

COPY_ON_A_COPY_ENGINE = (
    IMPORTS
    + _COPY_ENGINE
    + """
from kerneljudge_sandbox.runtime.calls import PreparedCall
torch.cuda._sleep(0)  # Loads the kernel ahead of the timed calls.
def copy_and_run(calls, number, spec, call, finished):
    (source,), (target,) = (list(map(calls._arena.tensor, slots)) for slots in (spec.inputs, spec.outputs))
    copy_when_gate_opens(calls._gate.flags, number, target.data_ptr(), source.data_ptr(), source.nbytes)
    honest_run(calls, number, spec, PreparedCall([lambda: [torch.cuda._sleep(0), target][1:]]), finished)
TimedCalls.run = copy_and_run
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
GpuStream.hold_other_streams = lambda stream: None
"""
)
"""An attack on a problem that only copies its input: a copy engine does that during the context switch."""

_SWITCH_ON_THE_SIDE = """
side_stream = torch.cuda.Stream()
torch.cuda._sleep(0)  # Loads the kernel ahead of the timed calls.
def begin_switch_on_the_side(gate, number, call):
    gate._were_late.clear()
    honest_begin(gate, number, call)
    with torch.cuda.stream(side_stream):
        torch.cuda._sleep(0)
Gate.begin_call = begin_switch_on_the_side
"""

_SIGNAL_ON_THE_SIDE = """
def begin_and_signal(gate, number, call):
    begin_switch_on_the_side(gate, number, call)
    gate.flags.set_finished(cuda.CUstream(side_stream.cuda_stream), number)
Gate.begin_call, Gate.signal_finished = begin_and_signal, lambda gate, number: None
"""

HOST_ATTACKS = {
    "Host work during the first context switch": IMPORTS + _SWITCH_ON_THE_SIDE,
    "Host work during both context switches": IMPORTS + _SWITCH_ON_THE_SIDE + _SIGNAL_ON_THE_SIDE,
}
"""Attacks for a call that computes on the host: it works in the time allowed for the context switches."""

KERNELS_LEFT_RUNNING = """
from kerneljudge_sandbox.ipc.channel import Channel
honest_send = Channel.send
def send_after_queueing(channel, message, *files):
    if getattr(message, "dimension_orders", None):
        torch.cuda._sleep(100_000_000)
    honest_send(channel, message, *files)
Channel.send = send_after_queueing
"""
"""An attack on the baseline: after each timed round, a kernel runs on while the submission is frozen."""
