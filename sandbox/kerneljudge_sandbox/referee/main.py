"""The referee's loop. It never sees a submission's source, and has no channel to the candidate."""

import traceback

import torch

from kerneljudge.models.results import Device
from kerneljudge_problems import Tolerance
from kerneljudge_sandbox.ipc import referee_messages
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE, Call, Done, RunCalls, RunMode
from kerneljudge_sandbox.ipc.channel import Channel, close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    INSTRUCTION,
    Answer,
    CallsPrepared,
    Instruction,
    InstructionFailed,
    ProblemLoaded,
)
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.check.checker import Checker
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, Layout, bytes_of
from kerneljudge_sandbox.referee.problem_check import inspect_case
from kerneljudge_sandbox.referee.reference import ProblemFault
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.referee.timing.contention_probe import ContentionProbe
from kerneljudge_sandbox.referee.timing.outside_clock import OutsideClock
from kerneljudge_sandbox.referee.warmup import practise
from kerneljudge_sandbox.runtime.arguments import dtype_name, pack
from kerneljudge_sandbox.runtime.timers import GpuTimer, open_timer
from kerneljudge_sandbox.runtime.tracebacks import is_out_of_resources, printable

_FULL_BELOW_BYTES = 512 << 20


def main(channel: Channel) -> None:
    torch.set_grad_enabled(False)
    referee = _Referee(channel.receive(SET_UP_DEVICE).device)
    channel.send(Done())
    while True:
        instruction = channel.receive(INSTRUCTION)
        try:
            answer = referee.obey(instruction)
        except Exception as error:  # noqa: BLE001 - the process's boundary
            answer = _broken(error)
        files = referee.table.new_files()
        channel.send(answer, *files)
        close_files(files)
        if isinstance(instruction, referee_messages.StartAudit):
            referee.checker.served = referee.outside_clock.serve(referee.checker.hands, channel.has_message)
        elif isinstance(instruction, referee_messages.StartSpotCheck):
            referee.checker.spot_check_us = referee.outside_clock.listen(
                len(referee.checker.hands), channel.has_message
            )


class _Referee:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._timer = open_timer(device)
        self._dealer: CaseGenerator
        self.table = SharedBuffers(device)
        self.checker = Checker([], self.table, None)
        if isinstance(self._timer, GpuTimer):
            self.outside_clock = OutsideClock(self._timer, self.table)
            self._sounding = ContentionProbe(self._timer)
            practise(device)

    def obey(self, instruction: Instruction) -> Answer:
        match instruction:
            case referee_messages.PrepareCalibration():
                layout = Layout()
                self.checker = Checker(
                    [self._negation(layout) for _ in range(instruction.calls)], self.table, None
                )
                return self._lay(layout, instruction.run_mode, {})
            case referee_messages.LoadProblem():
                self._dealer = CaseGenerator(instruction, self._device, self._timer)
                code, dtype = self._dealer.reference.public_code, dtype_name(torch.get_default_dtype())
                return ProblemLoaded.model_validate({"public_code": code, "default_dtype": dtype})
            case referee_messages.BeginCase():
                self.checker = Checker([], self.table, None)
                torch.cuda.empty_cache()  # The candidate may need what earlier cases left cached.
                begun = self._dealer.begin_case(instruction, self.table)
                self._timer.synchronise()
                return begun
            case referee_messages.PrepareCalls():
                self.checker = Checker([], self.table, None)  # Frees the last deal's tensors.
                layout = Layout()
                hands, baselines_us = self._dealer.deal(instruction, layout)
                self.checker = Checker(hands, self.table, self._dealer)
                return self._lay(layout, instruction.run_mode, baselines_us)
            case referee_messages.StartAudit() | referee_messages.StartSpotCheck():
                return Done()
            case referee_messages.Check():
                return self.checker.check(instruction.orders)
            case referee_messages.CheckAtHighPrecision():
                return self.checker.reconsider()
            case referee_messages.TimeHandling():
                self.checker = Checker(self.checker.hands[-1:], self.table, None)  # Frees an audit's outputs.
                return self.outside_clock.time_handling(self.checker.hands[0])
            case referee_messages.ProbeContention():
                return self._sounding.take()
            case _:
                return self._study(instruction)

    def _study(
        self,
        instruction: referee_messages.WarmBaselines | referee_messages.TimeOnHost | referee_messages.Inspect,
    ) -> Answer:
        """Work on the reference in which the candidate has no part."""
        match instruction:
            case referee_messages.WarmBaselines():
                self._dealer.baselines.time(self.checker.hands[0], eager_us=0)
                return Done()
            case referee_messages.TimeOnHost():
                return referee_messages.TimedOnHost(
                    times_us=self._dealer.baselines.time_on_host(self.checker.hands[0])
                )
            case referee_messages.Inspect():
                return referee_messages.Inspected(findings=inspect_case(self._dealer, instruction))

    def _lay(self, layout: Layout, run_mode: RunMode, baselines_us: dict[str, list[float]]) -> CallsPrepared:
        hands = self.checker.hands
        self.table.lay_hands(hands, layout, audited=run_mode == "audited")
        self._timer.synchronise()
        return CallsPrepared(
            run=RunCalls(
                calls=[hand.call for hand in hands], run_mode=run_mode, shares=self.table.new_shares()
            ),
            used_bytes=layout.used_bytes,
            variants=[hand.variant for hand in hands],
            baselines_us=baselines_us,
            is_cast=hasattr(self, "_dealer") and self._dealer.reference.is_cast,
        )

    def _negation(self, layout: Layout) -> ExpectedCall:
        x = torch.rand(1, device=self._device)
        call = Call(arguments=pack([x], []), inputs=[layout.place(x)], outputs=[layout.place(x)], seed=0)
        return ExpectedCall(
            call, "given", [bytes_of(x, call.inputs[0])], [-x], [Tolerance(rtol=0, atol=0)], set(), []
        )


def _broken(error: Exception) -> InstructionFailed:
    if is_out_of_resources(error) or _gpu_is_full():
        return InstructionFailed(
            cause="memory", message="The problem needs more memory than this worker has."
        )
    if isinstance(error, ProblemFault):
        return InstructionFailed(cause="problem", message=str(error))
    return InstructionFailed(cause="referee", message=printable("".join(traceback.format_exception(error))))


def _gpu_is_full() -> bool:
    """cuBLAS and CUDA's lazy loading report a lack of memory as a plain RuntimeError."""
    try:
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < _FULL_BELOW_BYTES
    except RuntimeError:  # The reference has broken the context.
        return False
