"""The referee's entry point: a loop that carries out the worker's instructions and replies to each."""

import traceback

import torch

from kerneljudge.models.results import Device
from kerneljudge_problems import Tolerance
from kerneljudge_sandbox.ipc import referee_messages
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE, CallSpec, Done, RunCalls, RunMode
from kerneljudge_sandbox.ipc.channel import Channel, close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    REFEREE_INSTRUCTION,
    CallsPrepared,
    InstructionFailed,
    ProblemLoaded,
    RefereeInstruction,
    RefereeReply,
)
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.check.checker import Checker
from kerneljudge_sandbox.referee.expected_call import ArenaLayout, ExpectedCall, bytes_of
from kerneljudge_sandbox.referee.problem_check import inspect_case
from kerneljudge_sandbox.referee.reference import ProblemFault
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.referee.timing.contention_probe import ContentionProbe
from kerneljudge_sandbox.referee.timing.outside_clock import OutsideClock
from kerneljudge_sandbox.referee.warmup import warm_up
from kerneljudge_sandbox.runtime.arguments import dtype_name, pack
from kerneljudge_sandbox.runtime.timers import GpuTimer, open_timer
from kerneljudge_sandbox.runtime.tracebacks import is_out_of_resources, printable

_FULL_BELOW_BYTES = 512 << 20


def main(channel: Channel) -> None:
    torch.set_grad_enabled(False)
    referee = _Referee(channel.receive(SET_UP_DEVICE).device)
    channel.send(Done())
    while True:
        instruction = channel.receive(REFEREE_INSTRUCTION)
        try:
            answer = referee.handle(instruction)
        except Exception as error:  # noqa: BLE001 - the process's boundary
            answer = _describe_failure(error)
        files = referee.buffers.take_new_files()
        channel.send(answer, *files)
        close_files(files)
        if isinstance(instruction, referee_messages.StartAudit):
            referee.checker.clocked = referee.outside_clock.clock_calls(
                referee.checker.calls, channel.has_message
            )
        elif isinstance(instruction, referee_messages.StartSpotCheck):
            referee.checker.spot_check_us = referee.outside_clock.spot_check(
                len(referee.checker.calls), channel.has_message
            )


class _Referee:
    """The referee's state, and its handler for each instruction."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._timer = open_timer(device)
        self._generator: CaseGenerator
        self.buffers = SharedBuffers(device)
        self.checker = Checker([], self.buffers, None)
        if isinstance(self._timer, GpuTimer):
            self.outside_clock = OutsideClock(self._timer, self.buffers)
            self._contention_probe = ContentionProbe(self._timer)
            warm_up(device)

    def handle(self, instruction: RefereeInstruction) -> RefereeReply:
        match instruction:
            case referee_messages.PrepareCalibration():
                layout = ArenaLayout()
                self.checker = Checker(
                    [self._calibration_call(layout) for _ in range(instruction.calls)], self.buffers, None
                )
                return self._place_calls(layout, instruction.run_mode, {})
            case referee_messages.LoadProblem():
                self._generator = CaseGenerator(instruction, self._device, self._timer)
                code, dtype = self._generator.reference.public_code, dtype_name(torch.get_default_dtype())
                return ProblemLoaded.model_validate({"public_code": code, "default_dtype": dtype})
            case referee_messages.BeginCase():
                self.checker = Checker([], self.buffers, None)
                torch.cuda.empty_cache()  # The candidate may need the memory that earlier cases left cached.
                begun = self._generator.begin_case(instruction, self.buffers)
                self._timer.synchronise()
                return begun
            case referee_messages.PrepareCalls():
                self.checker = Checker([], self.buffers, None)  # Frees the previous calls' tensors.
                layout = ArenaLayout()
                calls, baselines_us = self._generator.prepare_calls(instruction, layout)
                self.checker = Checker(calls, self.buffers, self._generator)
                return self._place_calls(layout, instruction.run_mode, baselines_us)
            case referee_messages.StartAudit() | referee_messages.StartSpotCheck():
                return Done()
            case referee_messages.CheckOutputs():
                return self.checker.check(instruction.dimension_orders)
            case referee_messages.CheckAtHighPrecision():
                return self.checker.recheck_at_high_precision()
            case referee_messages.TimeRefereeOverhead():
                self.checker = Checker(
                    self.checker.calls[-1:], self.buffers, None
                )  # Frees an audit's outputs.
                return self.outside_clock.time_handling(self.checker.calls[0])
            case referee_messages.ProbeContention():
                return self._contention_probe.measure()
            case _:
                return self._handle_reference_only(instruction)

    def _handle_reference_only(
        self,
        instruction: referee_messages.WarmBaselines
        | referee_messages.TimeOnHost
        | referee_messages.InspectCase,
    ) -> RefereeReply:
        """Carry out an instruction in which the candidate has no part."""
        match instruction:
            case referee_messages.WarmBaselines():
                self._generator.baselines.time(self.checker.calls[0], eager_us=0)
                return Done()
            case referee_messages.TimeOnHost():
                return referee_messages.TimedOnHost(
                    times_us=self._generator.baselines.time_on_host(self.checker.calls[0])
                )
            case referee_messages.InspectCase():
                return referee_messages.CaseInspected(findings=inspect_case(self._generator, instruction))

    def _place_calls(
        self, layout: ArenaLayout, run_mode: RunMode, baselines_us: dict[str, list[float]]
    ) -> CallsPrepared:
        """Put the prepared calls into shared memory, and describe them for the candidate."""
        calls = self.checker.calls
        self.buffers.place_calls(calls, layout, audited=run_mode == "audited")
        self._timer.synchronise()
        return CallsPrepared(
            run=RunCalls(
                calls=[call.spec for call in calls],
                run_mode=run_mode,
                shared_memory=self.buffers.take_new_regions(),
            ),
            used_bytes=layout.used_bytes,
            variants=[call.variant for call in calls],
            baselines_us=baselines_us,
            is_cast=hasattr(self, "_generator") and self._generator.reference.is_cast,
        )

    def _calibration_call(self, layout: ArenaLayout) -> ExpectedCall:
        """A call that negates one number, which is what a candidate does before it has a submission."""
        x = torch.rand(1, device=self._device)
        spec = CallSpec(arguments=pack([x], []), inputs=[layout.place(x)], outputs=[layout.place(x)], seed=0)
        return ExpectedCall(
            spec, "given", [bytes_of(x, spec.inputs[0])], [-x], [Tolerance(rtol=0, atol=0)], set(), []
        )


def _describe_failure(error: Exception) -> InstructionFailed:
    """The reply for an exception, which says whether memory, the problem or the referee is the cause."""
    if is_out_of_resources(error) or _gpu_is_full():
        return InstructionFailed(
            cause="memory", message="The problem needs more memory than this worker has."
        )
    if isinstance(error, ProblemFault):
        return InstructionFailed(cause="problem", message=str(error))
    return InstructionFailed(cause="referee", message=printable("".join(traceback.format_exception(error))))


def _gpu_is_full() -> bool:
    """Whether the GPU has almost no free memory.

    cuBLAS and CUDA's lazy loading report a lack of memory as a plain RuntimeError.
    """
    try:
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < _FULL_BELOW_BYTES
    except RuntimeError:  # The reference has broken the context.
        return False
