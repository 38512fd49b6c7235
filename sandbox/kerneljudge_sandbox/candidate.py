"""The confined, single-use process in which a submission runs, and the only one.

Once the submission is imported it owns this process, this code included. So there is no expected output
here, no input's seed, no hidden case's declaration and no comparison.
"""

from typing import Any

import torch

from kerneljudge.results import Device
from kerneljudge_sandbox.arena import Arena
from kerneljudge_sandbox.audited_calls import AuditedCalls
from kerneljudge_sandbox.bell import Bell
from kerneljudge_sandbox.causes import cause_of
from kerneljudge_sandbox.channel import Channel, Parcel, close_files
from kerneljudge_sandbox.compilers import Compilers
from kerneljudge_sandbox.cpu_watch import CpuWatcher
from kerneljudge_sandbox.feedback import SUBMISSION_FILE, describe_exception, is_out_of_resources
from kerneljudge_sandbox.loading import extract, load_entry
from kerneljudge_sandbox.outputs import Refused, checked_outputs, construct, prepare_call
from kerneljudge_sandbox.protocol import (
    ORDER,
    PREPARE,
    Call,
    Construct,
    Constructed,
    Done,
    Extract,
    Extracted,
    Failed,
    Fault,
    Load,
    Order,
    Ran,
    Run,
)
from kerneljudge_sandbox.timers import GpuTimer, open_timer, seed_generators
from kerneljudge_sandbox.values import unpack
from kerneljudge_sandbox.watch import GpuWatcher, Watcher
from kerneljudge_sandbox.weights import take_weights


def main(channel: Channel) -> None:
    harness = _Harness(channel.receive(PREPARE).device, channel)
    channel.send(Done())  # A failure before this is ours: the source has not arrived yet.
    while True:
        order = channel.receive_parcel(ORDER)
        reply: Done | Extracted | Constructed | Ran | Failed
        try:
            reply = harness.obey(order)
        except Refused as refusal:
            reply = Failed(fault=refusal.fault, message=str(refusal))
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

    def obey(self, parcel: Parcel[Order]) -> Done | Extracted | Constructed | Ran:
        order = parcel.message
        if isinstance(order, Extract):
            return extract(order)
        if isinstance(order, Load):
            self._entry = self._callee = load_entry(order, self._compilers)
            self._timer.synchronise()
            return Done()
        self._map(order, parcel.files)
        if isinstance(order, Construct):
            return self._construct(order)
        if order.manner == "plain":  # A case begins, and the referee may need what earlier ones left cached.
            torch.cuda.empty_cache()
        ran = Ran()
        with torch.no_grad():
            for number, call in enumerate(order.calls, 1):
                self._call(order, number, call, ran)
        return ran

    def failure(self, error: BaseException) -> Failed:
        fault: Fault = "compile_error" if self._compilers.raised(error) else "runtime_error"
        return Failed(
            fault="resource_limit" if is_out_of_resources(error) else fault,
            message=describe_exception(error, SUBMISSION_FILE),
            cause=cause_of(error, self._device),
        )

    def _map(self, order: Construct | Run, files: list[int]) -> None:
        for share, file in zip(order.shares, files, strict=True):
            if share.role == "arena":
                self._arena = Arena(file, share.size_bytes, self._device)
            elif share.role == "bell" and isinstance(self._timer, GpuTimer):
                self._timer.bell = Bell(file)
                self._audits = AuditedCalls(self._timer, self._timer.bell)
            elif isinstance(order, Run):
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

    def _call(self, order: Run, number: int, call: Call, ran: Ran) -> None:
        ready = prepare_call(self._callee, call, [self._arena.tensor(slot) for slot in call.inputs])
        match order.manner:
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
