"""The confined, single-use process in which a submission runs, and the only one.

Once the submission is imported it owns this process, this code included. So there is no reference here, no
expected output, no input's seed and no comparison.
"""

import functools
import types
from typing import Any

import torch

from kerneljudge.results import Device
from kerneljudge_sandbox.arena import Arena
from kerneljudge_sandbox.channel import Channel, Parcel, close_files
from kerneljudge_sandbox.compilers import Compilers
from kerneljudge_sandbox.feedback import describe_exception, is_out_of_resources
from kerneljudge_sandbox.importing import import_source
from kerneljudge_sandbox.protocol import (
    ORDER,
    PREPARE,
    Call,
    Construct,
    Done,
    Failed,
    Fault,
    Load,
    Order,
    Ran,
    Run,
    Slot,
)
from kerneljudge_sandbox.timers import open_timer, seed_generators
from kerneljudge_sandbox.values import dtype_name, leaves, unpack

_FILENAME = "submission.py"


class _Refused(Exception):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def main(channel: Channel) -> None:
    prepare = channel.receive(PREPARE)
    harness = _Harness(prepare.device)
    compilers = Compilers(channel)
    compilers.install(prepare.device)
    channel.send(Done())  # A failure before this is ours: the source has not arrived yet.
    while True:
        order = channel.receive_parcel(ORDER)
        reply: Done | Ran | Failed
        try:
            reply = harness.obey(order)
        except _Refused as refusal:
            reply = Failed(fault=refusal.fault, message=str(refusal))
        except BaseException as error:  # noqa: BLE001 - a submission may raise anything, SystemExit too
            reply = Failed(fault=_fault_of(error, compilers), message=describe_exception(error, _FILENAME))
        channel.send(reply)


def _fault_of(error: BaseException, compilers: Compilers) -> Fault:
    if is_out_of_resources(error):
        return "resource_limit"
    return "compile_error" if compilers.raised(error) else "runtime_error"


class _Harness:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._timer = open_timer(device)
        self._arena: Arena | None = None
        self._entry: Any = None
        self._callee: Any = None

    def obey(self, parcel: Parcel[Order]) -> Done | Ran:
        match order := parcel.message:
            case Load():
                self._entry = self._callee = _find_entry(_import(order.source), order.entries)
            case Construct():
                seed_generators(order.seed)
                model = self._entry(*unpack(order.arguments, []))
                self._callee = model.to(self._device) if isinstance(model, torch.nn.Module) else model
            case Run():
                if parcel.files:
                    self._arena = Arena(parcel.files[0], order.arena_bytes, self._device)
                    close_files(parcel.files)
                with torch.no_grad():
                    return Ran(times_us=[self._call(call) for call in order.calls])
        self._timer.synchronise()
        return Done()

    def _call(self, call: Call) -> float:
        assert self._arena is not None
        arguments = unpack(call.arguments, [self._arena.tensor(slot) for slot in call.inputs])
        seed_generators(call.seed)
        returned, time_us = self._timer.time(functools.partial(self._callee, *arguments))
        outputs = leaves(returned)
        if len(outputs) != len(call.outputs):
            raise _Refused("wrong_answer", f"Returned {len(outputs)} outputs; expected {len(call.outputs)}.")
        for number, (output, slot) in enumerate(zip(outputs, call.outputs, strict=True)):
            name = f"Output {number}" if len(outputs) > 1 else "The output"
            self._arena.tensor(slot).copy_(self._checked(output, slot, name))
        self._timer.synchronise()
        return time_us

    def _checked(self, output: object, slot: Slot, name: str) -> torch.Tensor:
        if not isinstance(output, torch.Tensor):
            raise _Refused("wrong_answer", f"{name} is a {type(output).__name__}, not a tensor.")
        if type(output) not in (torch.Tensor, torch.nn.Parameter) or output.layout != torch.strided:
            # Such an object could put off its work until it is read, after the clock has stopped.
            raise _Refused("rule_violation", f"{name} is not a plain, dense torch.Tensor.")
        for what, found, expected in (
            ("shape", tuple(output.shape), tuple(slot.shape)),
            ("dtype", dtype_name(output.dtype), slot.dtype),
            ("device", output.device.type, self._device),
        ):
            if found != expected:
                raise _Refused("wrong_answer", f"{name} has {what} {found}; expected {expected}.")
        return output


def _import(source: str) -> types.ModuleType:
    try:
        return import_source(source, _FILENAME)
    except SyntaxError as error:
        raise _Refused("compile_error", describe_exception(error, _FILENAME)) from error


def _find_entry(module: types.ModuleType, names: list[str]) -> object:
    for name in names:
        if callable(entry := getattr(module, name, None)):
            return entry
    raise _Refused("invalid_submission", f"The submission does not define {' or '.join(names)}.")
