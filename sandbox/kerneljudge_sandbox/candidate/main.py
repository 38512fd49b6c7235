"""The confined, single-use process in which a submission runs, and the only one.

Once the submission is imported it owns this process, this code included. So there is no expected output
here, no input's seed, no hidden case's declaration and no comparison.
"""

from typing import Any

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.candidate.audit import AuditedCalls
from kerneljudge_sandbox.candidate.backends.hooks import Compilers
from kerneljudge_sandbox.candidate.error_causes import cause_of
from kerneljudge_sandbox.candidate.loading import extract, load_entry
from kerneljudge_sandbox.candidate.trace.cpu import CpuWatcher
from kerneljudge_sandbox.candidate.trace.gpu import GpuWatcher, Watcher
from kerneljudge_sandbox.ipc.candidate_messages import (
    CANDIDATE_INSTRUCTION,
    SET_UP_DEVICE,
    Call,
    CallsFinished,
    CandidateInstruction,
    CodeExtracted,
    Construct,
    Constructed,
    Done,
    ExtractCode,
    Fault,
    LoadSubmission,
    RunCalls,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.channel import Channel, MessageWithFiles, close_files
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.arguments import unpack
from kerneljudge_sandbox.runtime.calls import Refused, checked_outputs, construct, prepare_call
from kerneljudge_sandbox.runtime.sync_flags import SyncFlags
from kerneljudge_sandbox.runtime.timers import GpuTimer, open_timer, seed_generators
from kerneljudge_sandbox.runtime.tracebacks import SUBMISSION_FILE, describe_exception, is_out_of_resources
from kerneljudge_sandbox.runtime.weights import take_weights


def main(channel: Channel) -> None:
    harness = _Harness(channel.receive(SET_UP_DEVICE).device, channel)
    channel.send(Done())  # A failure before this is ours: the source has not arrived yet.
    while True:
        order = channel.receive_with_files(CANDIDATE_INSTRUCTION)
        reply: Done | CodeExtracted | Constructed | CallsFinished | SubmissionFailed
        try:
            reply = harness.obey(order)
        except Refused as refusal:
            reply = SubmissionFailed(fault=refusal.fault, message=str(refusal))
        except BaseException as error:  # noqa: BLE001 - a submission may raise anything, SystemExit too
            reply = harness.failure(error)
        channel.send(reply)


class _Harness:
    def __init__(self, device: Device, channel: Channel) -> None:
        self._device = device
        self._timer = open_timer(device)
        self._watcher: Watcher = GpuWatcher(self._timer) if device == "cuda" else CpuWatcher()
        self._compilers = Compilers(channel, self._watcher, device)
        self._compilers.install()
        self._arena: Arena
        self._audits: AuditedCalls
        self._entry: Any = None
        self._callee: Any = torch.neg  # For the rehearsal, which comes before the submission.

    def obey(
        self, received: MessageWithFiles[CandidateInstruction]
    ) -> Done | CodeExtracted | Constructed | CallsFinished:
        order = received.message
        if isinstance(order, ExtractCode):
            return extract(order)
        if isinstance(order, LoadSubmission):
            self._entry = self._callee = load_entry(order, self._compilers)
            self._timer.synchronise()
            return Done()
        self._map(order, received.files)
        if isinstance(order, Construct):
            return self._construct(order)
        if (
            order.run_mode == "plain"
        ):  # A case begins, and the referee may need what earlier ones left cached.
            torch.cuda.empty_cache()
        ran = CallsFinished()
        with torch.no_grad():
            for number, call in enumerate(order.calls, 1):
                self._call(order, number, call, ran)
        return ran

    def failure(self, error: BaseException) -> SubmissionFailed:
        fault: Fault = "compile_error" if self._compilers.raised(error) else "runtime_error"
        return SubmissionFailed(
            fault="resource_limit" if is_out_of_resources(error) else fault,
            message=describe_exception(error, SUBMISSION_FILE),
            cause=cause_of(error, self._device),
        )

    def _map(self, order: Construct | RunCalls, files: list[int]) -> None:
        for share, file in zip(order.shares, files, strict=True):
            if share.role == "arena":
                self._arena = Arena(file, share.size_bytes, self._device)
            elif share.role == "bell" and isinstance(self._timer, GpuTimer):
                self._timer.bell = SyncFlags(file)
                self._audits = AuditedCalls(self._timer, self._timer.bell)
            elif isinstance(order, RunCalls):
                self._audits.pool.open(Arena(file, share.size_bytes, self._device), order.calls[0].outputs)
        close_files(files)

    def _construct(self, order: Construct) -> Constructed:
        self._callee = None  # Frees the last case's weights.
        arguments = unpack(order.arguments, [self._arena.tensor(slot).clone() for slot in order.inputs])
        seed_generators(order.seed)
        model = construct(self._entry, arguments)
        dtype = getattr(torch, order.dtype) if order.dtype else None
        self._callee = model.to(self._device, dtype) if isinstance(model, torch.nn.Module) else model
        weights = {name: self._arena.tensor(slot) for name, slot in order.weights.items()}
        took_weights = bool(weights) and take_weights(self._callee, weights)
        self._timer.synchronise()
        return Constructed(took_weights=took_weights)

    def _call(self, order: RunCalls, number: int, call: Call, ran: CallsFinished) -> None:
        ready = prepare_call(self._callee, call, [self._arena.tensor(slot) for slot in call.inputs])
        match order.run_mode:
            case "audited":
                ran.orders.append(self._audits.run(number, ready, self._arena, call.outputs))
                return
            case "timed":
                outputs, time_us = self._timer.time(ready)
                ran.times_us.append(time_us)
            case "watched":
                outputs, kernels = self._watcher.watch(ready)
                ran.kernels.append(kernels)
            case "plain":
                outputs = ready()
                self._timer.synchronise()
        for output, slot in zip(
            checked_outputs(outputs, call.outputs, self._device), call.outputs, strict=True
        ):
            self._arena.tensor(slot).copy_(output)
        self._timer.synchronise()
