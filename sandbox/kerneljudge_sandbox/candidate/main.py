"""The candidate's entry point: a loop that carries out the worker's instructions and reports on each."""

from typing import Any

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.candidate.audit import AuditedCalls
from kerneljudge_sandbox.candidate.backends.load_inline import LoadInlineHooks
from kerneljudge_sandbox.candidate.backends.reporter import BuildReporter
from kerneljudge_sandbox.candidate.backends.triton import TritonHooks
from kerneljudge_sandbox.candidate.error_causes import cause_of
from kerneljudge_sandbox.candidate.loading import extract, load_entry
from kerneljudge_sandbox.candidate.profiling.cpu import CpuProfiler
from kerneljudge_sandbox.candidate.profiling.gpu import GpuProfiler
from kerneljudge_sandbox.candidate.profiling.profiler import KernelProfiler
from kerneljudge_sandbox.ipc.candidate_messages import (
    CANDIDATE_INSTRUCTION,
    SET_UP_DEVICE,
    CallsFinished,
    CallSpec,
    CandidateInstruction,
    CodeExtracted,
    ConstructModule,
    Done,
    ExtractCode,
    Fault,
    LoadSubmission,
    ModuleConstructed,
    RunCalls,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.channel import Channel, MessageWithFiles, close_files
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.arguments import unpack
from kerneljudge_sandbox.runtime.calls import SubmissionFault, checked_outputs, construct, prepare_call
from kerneljudge_sandbox.runtime.sync_flags import SyncFlags
from kerneljudge_sandbox.runtime.timers import GpuTimer, open_timer, seed_generators
from kerneljudge_sandbox.runtime.tracebacks import SUBMISSION_FILE, describe_exception, is_out_of_resources
from kerneljudge_sandbox.runtime.weights import copy_weights


def main(channel: Channel) -> None:
    harness = _Harness(channel.receive(SET_UP_DEVICE).device, channel)
    channel.send(Done())  # A failure before this is ours: the source has not arrived yet.
    while True:
        received = channel.receive_with_files(CANDIDATE_INSTRUCTION)
        reply: Done | CodeExtracted | ModuleConstructed | CallsFinished | SubmissionFailed
        try:
            reply = harness.handle(received)
        except SubmissionFault as error:
            reply = SubmissionFailed(fault=error.fault, message=str(error))
        except BaseException as error:  # noqa: BLE001 - a submission may raise anything, SystemExit too
            reply = harness.failure(error)
        channel.send(reply)


class _Harness:
    """The candidate's state, and its handler for each instruction."""

    def __init__(self, device: Device, channel: Channel) -> None:
        self._device = device
        self._timer = open_timer(device)
        self._profiler: KernelProfiler = GpuProfiler(self._timer) if device == "cuda" else CpuProfiler()
        self._reporter = BuildReporter(channel, device)
        self._load_inline = LoadInlineHooks(self._reporter, self._profiler)
        self._load_inline.install()
        self._triton = TritonHooks(self._reporter, self._profiler, device)
        self._triton.install()
        self._arena: Arena
        self._audits: AuditedCalls
        self._entry: Any = None
        self._callee: Any = torch.neg  # Calibration calls this, before there is a submission.

    def handle(
        self, received: MessageWithFiles[CandidateInstruction]
    ) -> Done | CodeExtracted | ModuleConstructed | CallsFinished:
        instruction = received.message
        if isinstance(instruction, ExtractCode):
            return extract(instruction)
        if isinstance(instruction, LoadSubmission):
            self._entry = self._callee = load_entry(instruction, self._load_inline)
            self._timer.synchronise()
            return Done()
        self._map_shared_memory(instruction, received.files)
        if isinstance(instruction, ConstructModule):
            return self._construct(instruction)
        if instruction.run_mode == "plain":
            # A case is starting, and the referee may need the memory that earlier cases left cached.
            torch.cuda.empty_cache()
        finished = CallsFinished()
        with torch.no_grad():
            for number, call in enumerate(instruction.calls, 1):
                self._run_call(instruction, number, call, finished)
        return finished

    def failure(self, error: BaseException) -> SubmissionFailed:
        """The report for an exception, with a verdict that is chosen by the exception's type and origin."""
        is_compile_error = self._load_inline.raised(error) or self._triton.raised(error)
        fault: Fault = "compile_error" if is_compile_error else "runtime_error"
        return SubmissionFailed(
            fault="resource_limit" if is_out_of_resources(error) else fault,
            message=describe_exception(error, SUBMISSION_FILE),
            cause=cause_of(error, self._device),
        )

    def _map_shared_memory(self, instruction: ConstructModule | RunCalls, files: list[int]) -> None:
        """Map the regions that the instruction lists, and close their descriptors."""
        for region, file in zip(instruction.shared_memory, files, strict=True):
            if region.role == "arena":
                self._arena = Arena(file, region.size_bytes, self._device)
            elif region.role == "sync_flags" and isinstance(self._timer, GpuTimer):
                self._timer.sync_flags = SyncFlags(file)
                self._audits = AuditedCalls(self._timer, self._timer.sync_flags)
            elif isinstance(instruction, RunCalls):
                self._audits.pool.open(
                    Arena(file, region.size_bytes, self._device), instruction.calls[0].outputs
                )
        close_files(files)

    def _construct(self, instruction: ConstructModule) -> ModuleConstructed:
        self._callee = None  # Frees the last case's weights.
        arguments = unpack(
            instruction.arguments, [self._arena.tensor(slot).clone() for slot in instruction.inputs]
        )
        seed_generators(instruction.seed)
        model = construct(self._entry, arguments)
        dtype = getattr(torch, instruction.dtype) if instruction.dtype else None
        self._callee = model.to(self._device, dtype) if isinstance(model, torch.nn.Module) else model
        weights = {name: self._arena.tensor(slot) for name, slot in instruction.weights.items()}
        took_weights = bool(weights) and copy_weights(self._callee, weights)
        self._timer.synchronise()
        return ModuleConstructed(took_weights=took_weights)

    def _run_call(self, instruction: RunCalls, number: int, call: CallSpec, finished: CallsFinished) -> None:
        """Make one call, leave its outputs in shared memory, and add its measurement to `finished`."""
        ready = prepare_call(self._callee, call, [self._arena.tensor(slot) for slot in call.inputs])
        match instruction.run_mode:
            case "audited":
                finished.dimension_orders.append(self._audits.run(number, ready, self._arena, call.outputs))
                return
            case "timed":
                outputs, time_us = self._timer.time(ready)
                finished.times_us.append(time_us)
            case "profiled":
                outputs, kernels = self._profiler.profile(ready)
                finished.kernels.append(kernels)
            case "plain":
                outputs = ready()
                self._timer.synchronise()
        for output, slot in zip(
            checked_outputs(outputs, call.outputs, self._device), call.outputs, strict=True
        ):
            self._arena.tensor(slot).copy_(output)
        self._timer.synchronise()
