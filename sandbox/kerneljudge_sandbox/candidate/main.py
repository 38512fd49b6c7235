"""The candidate's entry point: a loop that carries out the worker's instructions and reports on each."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.adapters.triton_internals.autotuning import save_choices
from kerneljudge_sandbox.candidate import printing
from kerneljudge_sandbox.candidate.compilation.reporter import BuildReporter
from kerneljudge_sandbox.candidate.compilation.triton_cache import pack_triton_cache
from kerneljudge_sandbox.candidate.gpu_progress import GpuProgress
from kerneljudge_sandbox.candidate.harness import Harness
from kerneljudge_sandbox.candidate.profiling.callbacks import load_callbacks
from kerneljudge_sandbox.candidate.profiling.cpu import CpuProfiler
from kerneljudge_sandbox.candidate.profiling.gpu import GpuProfiler
from kerneljudge_sandbox.candidate.profiling.profiler import KernelProfiler
from kerneljudge_sandbox.candidate.timed_calls import TimedCalls
from kerneljudge_sandbox.ipc.call_spec import CallSpec, Pass
from kerneljudge_sandbox.ipc.candidate_messages import (
    CANDIDATE_INSTRUCTION,
    SET_UP_DEVICE,
    CallsFinished,
    CandidateInstruction,
    CandidateReport,
    Done,
    ExportOutputs,
    ExportTritonCache,
    KernelSummary,
    RunCalls,
    SkipOwnKernels,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.channel import Channel, MessageWithFiles, close_files
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.calls import checked_outputs
from kerneljudge_sandbox.runtime.cuda_driver import has_had_bad_access, synchronise
from kerneljudge_sandbox.runtime.output_sharing import OutputExporter
from kerneljudge_sandbox.runtime.timing.gate import Gate
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream

_LAUNCH_ERRORS = ("invalid configuration", "invalid argument", "too many resources", "too many blocks")


def preload() -> None:
    """Build CUPTI's callbacks. The fork server of a GPU worker calls this."""
    load_callbacks()


def main(channel: Channel) -> None:
    device = channel.receive(SET_UP_DEVICE).device
    serve(channel, _JudgedHarness(device, BuildReporter(channel, device)))


def serve(channel: Channel, harness: Harness) -> None:
    harness.install_hooks()
    printing.buffer_by_line()
    channel.send(Done())  # A failure before this is ours: the source has not arrived yet.
    while True:
        received = channel.receive_with_files(CANDIDATE_INSTRUCTION)
        try:
            reply = harness.handle(received.message, received.files)
        except BaseException as error:  # noqa: BLE001 - a submission may raise anything, SystemExit too
            reply = MessageWithFiles(harness.failure(error), [])
        printing.flush()
        channel.send(reply.message, *reply.files)
        close_files(reply.files + received.files)


class _JudgedHarness(Harness):
    """The harness whose calls are checked, profiled and timed."""

    def __init__(self, device: Device, reporter: BuildReporter) -> None:
        super().__init__(device, reporter)
        self._profiler: KernelProfiler
        self._reporting_progress: Callable[[], contextlib.AbstractContextManager[None]]
        if device == "cuda":
            self._gate = Gate(GpuStream())
            torch_internals.use_expandable_segments()
            self._profiler = GpuProfiler(self._gate.stream, self.ownership)
            self._reporting_progress = GpuProgress(self._gate.stream, reporter.report_progress).reporting
        else:
            self._profiler = CpuProfiler(self.ownership.origins)
            self._reporting_progress = contextlib.nullcontext
        self.exporter = OutputExporter()
        self._is_before_backward = False
        self._rejected_launch = ""

    def handle(
        self, instruction: CandidateInstruction, files: list[int]
    ) -> MessageWithFiles[CandidateReport]:
        match instruction:
            case ExportOutputs():
                exported = self.exporter.export(instruction.first)
                return MessageWithFiles(exported.message, exported.files)
            case ExportTritonCache():
                return MessageWithFiles(Done(), _triton_archive())
            case SkipOwnKernels():
                self._profiler.skip_own_kernels(lambda: not self._is_before_backward)
                return MessageWithFiles(Done(), [])
        with self._reporting_progress():
            return super().handle(instruction, files)

    def add_extension(self, path: Path, module: object) -> None:
        self._profiler.add_extension(path, module)

    def failure(self, error: BaseException) -> SubmissionFailed:
        """The report for an error. For one of CUDA's it names the kernel, which the error itself does not."""
        failed, remark = super().failure(error), self._rejected_launch
        if isinstance(self._profiler, GpuProfiler) and (failed.is_memory_fault or has_had_bad_access()):
            failed = failed.model_copy(update={"is_memory_fault": True})
            remark = self._profiler.name_own_kernels()
        return failed.model_copy(update={"message": f"{failed.message}\n{remark}"}) if remark else failed

    def run_calls(self, instruction: RunCalls, files: list[int]) -> CallsFinished:
        if instruction.starts_case:  # The referee may need the memory that earlier cases left cached.
            self.exporter.clear()
            torch.cuda.empty_cache()
        finished, arena = CallsFinished(), self.arena
        if instruction.temporary_arena_bytes is not None:
            arena = Arena(files[0], instruction.temporary_arena_bytes, self.device)
        if instruction.run_mode == "timed" and self.device == "cuda":
            self._gate.flags.open(files[-1])
            timed_calls = TimedCalls(self._gate, self.exporter, arena)
            for number, spec in enumerate(instruction.calls, 1):
                timed_calls.run(
                    number, spec, self.prepare(spec, list(map(arena.tensor, spec.inputs))), finished
                )
        else:
            with self._naming_rejected_launch(instruction.calls[0], arena):
                finished = self._run_call(instruction, arena)
        return finished.model_copy(update={"has_new_outputs": self.exporter.has_new_outputs})

    def _run_call(self, instruction: RunCalls, arena: Arena) -> CallsFinished:
        """Make one call. The outputs of each pass are copied to the arena before the next pass begins."""
        (spec,), is_profiled = instruction.calls, instruction.run_mode == "profiled"
        prepared = self.prepare(spec, list(map(arena.tensor, spec.inputs)))
        host_us, kernels = list[float](), list[KernelSummary]()
        for number, (run, part) in enumerate(zip(prepared.passes, spec.passes, strict=True)):
            self._is_before_backward = number + 1 < len(spec.passes)
            call = functools.partial(self._call_and_check, run, spec, part, host_us)
            if instruction.poison is not None:
                call = self.memory.guarding(instruction.poison)(call)
            if is_profiled:
                outputs, seen = self._profiler.profile(call)
                kernels += [kernel.model_copy(update={"in_backward": number > 0}) for kernel in seen]
            else:
                if self.device == "cuda":  # The switch to this context is no part of the host's time.
                    self._gate.stream.delay(0)
                    synchronise("cuda")
                outputs = call()
                synchronise(self.device)
            for output, slot in zip(outputs, spec.outputs[part.outputs], strict=True):
                arena.tensor(slot).copy_(output)
                if is_profiled and self.device == "cuda" and not arena.holds(output):
                    self.exporter.offset_of(output)  # Its memory can then be shared before the timing begins.
        synchronise(self.device)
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
        if self.device == "cuda":  # Progress is measured on the default stream.
            self._gate.stream.join_other_streams()
        return checked_outputs(returned, spec, part, self.device)

    @contextlib.contextmanager
    def _naming_rejected_launch(self, spec: CallSpec, arena: Arena) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if isinstance(self._profiler, GpuProfiler) and any(text in str(error) for text in _LAUNCH_ERRORS):
                again = self.prepare(spec, list(map(arena.tensor, spec.inputs)))
                self._rejected_launch = self._profiler.name_rejected_launch(again)
            raise


def _triton_archive() -> list[int]:
    """The archive for a diagnosis. That can do without it, so an error here is nobody's verdict."""
    with contextlib.suppress(Exception):
        save_choices()
        return [] if (archive := pack_triton_cache()) is None else [archive]
    return []
