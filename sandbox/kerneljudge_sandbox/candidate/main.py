"""The candidate's entry point: a loop that carries out the worker's instructions and reports on each."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.adapters.triton_internals import compiler
from kerneljudge_sandbox.candidate.compilation.hooks import CompileHooks
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.compilation.reporter import BuildReporter
from kerneljudge_sandbox.candidate.compilation.triton_cache import unpack_triton_cache
from kerneljudge_sandbox.candidate.extraction import extract
from kerneljudge_sandbox.candidate.failures import describe_failure
from kerneljudge_sandbox.candidate.gpu_progress import GpuProgress
from kerneljudge_sandbox.candidate.loading import load_entry
from kerneljudge_sandbox.candidate.profiling.cpu import CpuProfiler
from kerneljudge_sandbox.candidate.profiling.gpu import GpuProfiler
from kerneljudge_sandbox.candidate.profiling.profiler import KernelProfiler
from kerneljudge_sandbox.candidate.timed_calls import TimedCalls
from kerneljudge_sandbox.ipc.call_spec import CallSpec, Pass
from kerneljudge_sandbox.ipc.candidate_messages import (
    CANDIDATE_INSTRUCTION,
    SET_UP_DEVICE,
    CallsFinished,
    CandidateReport,
    ConstructModule,
    Done,
    ExportOutputs,
    KernelSummary,
    LoadSubmission,
    ModuleConstructed,
    RunCalls,
    SkipOwnKernels,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.channel import Channel, close_files
from kerneljudge_sandbox.ipc.extraction_messages import ExtractCode
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.arguments import unpack
from kerneljudge_sandbox.runtime.calls import (
    CALIBRATION_CALLEE,
    PreparedCall,
    checked_outputs,
    construct,
    prepare_call,
    seed_generators,
    writing_to,
)
from kerneljudge_sandbox.runtime.constant_weights import ConstantVariation
from kerneljudge_sandbox.runtime.cuda_driver import synchronise
from kerneljudge_sandbox.runtime.guarded_memory import NAN_BYTE, GuardedMemory
from kerneljudge_sandbox.runtime.output_sharing import OutputExporter
from kerneljudge_sandbox.runtime.timing.gate import Gate
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
from kerneljudge_sandbox.runtime.weights import checksums_of, copy_weights, match_weights, renamed_parameters


def main(channel: Channel) -> None:
    harness = _Harness(channel.receive(SET_UP_DEVICE).device, channel)
    channel.send(Done())  # A failure before this is ours: the source has not arrived yet.
    while True:
        received = channel.receive_with_files(CANDIDATE_INSTRUCTION)
        reply: CandidateReport
        files: list[int] = []
        try:
            if isinstance(received.message, ExportOutputs):
                exported = harness.exporter.export(received.message.first)
                reply, files = exported.message, exported.files
            else:
                with harness.reporting_progress():
                    reply = harness.handle(received.message, received.files)
        except BaseException as error:  # noqa: BLE001 - a submission may raise anything, SystemExit too
            reply = harness.failure(error)
        channel.send(reply, *files)
        close_files(files + received.files)


class _Harness:
    """The candidate's state, and its handler for each instruction."""

    def __init__(self, device: Device, channel: Channel) -> None:
        self._device = device
        ownership = KernelOwnership(CodeOrigins())
        self._profiler: KernelProfiler
        if device == "cuda":
            self._gate = Gate(GpuStream())
            torch_internals.use_expandable_segments()
            self._profiler = GpuProfiler(self._gate.stream, ownership)
        else:
            self._profiler = CpuProfiler(ownership.origins)
        self.exporter = OutputExporter()
        self._reporter = BuildReporter(channel, device)
        self.reporting_progress: Callable[[], contextlib.AbstractContextManager[None]] = (
            contextlib.nullcontext
        )
        if device == "cuda":
            self.reporting_progress = GpuProgress(self._gate.stream, self._reporter.report_progress).reporting
        self._hooks = CompileHooks(self._reporter, ownership, self._profiler.add_extension, device)
        self._hooks.install()
        self._memory = GuardedMemory(device)
        compiler.wrap_benchmarks(self._memory.paused())  # Or it could change which configuration wins.
        self._arena: Arena
        self._entry: Any = None
        self._callee: Any = CALIBRATION_CALLEE
        self._renamed: dict[str, str] = {}
        self._is_before_backward = False

    def handle(
        self,
        instruction: ExtractCode | LoadSubmission | ConstructModule | RunCalls | SkipOwnKernels,
        files: list[int],
    ) -> CandidateReport:
        self._hooks.forget_failure()
        if isinstance(instruction, SkipOwnKernels):
            self._profiler.skip_own_kernels(lambda: not self._is_before_backward)
            return Done()
        if isinstance(instruction, ExtractCode):
            return extract(instruction)
        if isinstance(instruction, LoadSubmission):
            if files:
                unpack_triton_cache(*files)
            with self._memory.guarding(NAN_BYTE if instruction.is_guarded else None):
                self._entry = self._callee = load_entry(instruction, self._hooks.locator)
            synchronise(self._device)
            return Done()
        if instruction.new_arena_bytes is not None:
            self._arena = Arena(files[0], instruction.new_arena_bytes, self._device)
        if isinstance(instruction, ConstructModule):
            return self._construct(instruction)
        with torch.no_grad():
            return self._run_calls(instruction, files)

    def failure(self, error: BaseException) -> SubmissionFailed:
        return describe_failure(error, self._device, self._hooks)

    def _construct(self, instruction: ConstructModule) -> ModuleConstructed:
        self._callee = None  # Frees the last case's weights.
        arguments = unpack(
            instruction.arguments, [self._arena.tensor(slot).clone() for slot in instruction.inputs]
        )
        variation = ConstantVariation(instruction.seed, instruction.constants, alike=instruction.varies_alike)
        dtype = getattr(torch, instruction.dtype) if instruction.dtype else None
        with self._memory.guarding(instruction.poison):
            with variation.applying() if instruction.constants else contextlib.nullcontext():
                seed_generators(instruction.seed)
                model = construct(self._entry, arguments)
            with self._memory.paused():
                checksums = checksums_of(model)
                self._renamed = (
                    {} if instruction.weights else renamed_parameters(checksums, instruction.checksums)
                )
                constructed = ModuleConstructed(
                    weights=match_weights(checksums, instruction.checksums),
                    has_same_constants=variation.matches(model),
                )
            self._callee = model.to(self._device, dtype) if isinstance(model, torch.nn.Module) else model
        copy_weights(self._callee, {name: self._arena.tensor(s) for name, s in instruction.weights.items()})
        synchronise(self._device)
        return constructed

    def _run_calls(self, instruction: RunCalls, files: list[int]) -> CallsFinished:
        if instruction.starts_case:  # The referee may need the memory that earlier cases left cached.
            self.exporter.clear()
            torch.cuda.empty_cache()
        finished, arena = CallsFinished(), self._arena
        if instruction.temporary_arena_bytes is not None:
            arena = Arena(files[0], instruction.temporary_arena_bytes, self._device)
        if instruction.run_mode == "timed" and self._device == "cuda":
            self._gate.flags.open(files[-1])
            timed_calls = TimedCalls(self._gate, self.exporter, arena)
            for number, spec in enumerate(instruction.calls, 1):
                timed_calls.run(number, spec, self._prepare(spec, arena), finished)
        else:
            finished = self._run_call(instruction, arena)
        return finished.model_copy(update={"has_new_outputs": self.exporter.has_new_outputs})

    def _run_call(self, instruction: RunCalls, arena: Arena) -> CallsFinished:
        """Make one call. The outputs of each pass are copied to the arena before the next pass begins."""
        (spec,), is_profiled = instruction.calls, instruction.run_mode == "profiled"
        prepared = self._prepare(spec, arena)
        host_us, kernels = list[float](), list[KernelSummary]()
        for number, (run, part) in enumerate(zip(prepared.passes, spec.passes, strict=True)):
            self._is_before_backward = number + 1 < len(spec.passes)
            call = functools.partial(self._call_and_check, run, spec, part, host_us)
            if instruction.poison is not None:
                call = self._memory.guarding(instruction.poison)(call)
            if is_profiled:
                outputs, seen = self._profiler.profile(call)
                kernels += [kernel.model_copy(update={"in_backward": number > 0}) for kernel in seen]
            else:
                if self._device == "cuda":  # The switch to this context is no part of the host's time.
                    self._gate.stream.delay(0)
                    synchronise("cuda")
                outputs = call()
                synchronise(self._device)
            for output, slot in zip(outputs, spec.outputs[part.outputs], strict=True):
                arena.tensor(slot).copy_(output)
                if is_profiled and self._device == "cuda" and not arena.holds(output):
                    self.exporter.offset_of(output)  # Its memory can then be shared before the timing begins.
        synchronise(self._device)
        return CallsFinished(
            host_us=[sum(host_us)],
            kernels=[kernels] if is_profiled else [],
            backward_share=host_us[-1] / sum(host_us) if spec.backward else None,
        )

    def _call_and_check(
        self, run: Callable[[], list[object]], spec: CallSpec, part: Pass, host_us: list[float]
    ) -> list[torch.Tensor]:
        """Run a pass, and check the form of its outputs without waiting for kernels that may be slow."""
        started = time.perf_counter()
        returned = run()
        host_us.append((time.perf_counter() - started) * 1e6)
        if self._device == "cuda":  # Progress is measured on the default stream.
            self._gate.stream.join_other_streams()
        return checked_outputs(returned, spec, part, self._device)

    def _prepare(self, spec: CallSpec, arena: Arena) -> PreparedCall:
        tensors, callee = [arena.tensor(slot) for slot in spec.inputs], self._callee
        if spec.destinations:
            callee = writing_to([tensors[index] for index in spec.destinations], callee)
        return prepare_call(callee, spec, tensors, self._renamed)
