"""The referee's loop. It never sees a submission's source, and has no channel to the candidate."""

import traceback

import torch

from kerneljudge.results import Device
from kerneljudge_problems import Tolerance
from kerneljudge_sandbox.channel import Channel, close_files
from kerneljudge_sandbox.feedback import is_out_of_resources, printable
from kerneljudge_sandbox.protocol import PREPARE, Call, Done, Manner, Run
from kerneljudge_sandbox.timers import GpuTimer, open_timer
from kerneljudge_sandbox.values import dtype_name, pack
from kerneljudge_worker.referee import protocol
from kerneljudge_worker.referee.checker import Checker
from kerneljudge_worker.referee.dealer import Dealer
from kerneljudge_worker.referee.hands import Hand, Layout, bytes_of
from kerneljudge_worker.referee.inspection import inspect_case
from kerneljudge_worker.referee.outside_clock import OutsideClock
from kerneljudge_worker.referee.practice import practise
from kerneljudge_worker.referee.protocol import INSTRUCTION, Answer, Broken, Dealt, Instruction, Opened
from kerneljudge_worker.referee.reference import ProblemFault
from kerneljudge_worker.referee.sounding import Sounding
from kerneljudge_worker.referee.table import Table

_FULL_BELOW_BYTES = 512 << 20


def main(channel: Channel) -> None:
    torch.set_grad_enabled(False)
    referee = _Referee(channel.receive(PREPARE).device)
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
        if isinstance(instruction, protocol.Audit):
            referee.checker.served = referee.outside_clock.serve(referee.checker.hands, channel.has_message)
        elif isinstance(instruction, protocol.Listen):
            referee.checker.heard_us = referee.outside_clock.listen(
                len(referee.checker.hands), channel.has_message
            )


class _Referee:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._timer = open_timer(device)
        self._dealer: Dealer
        self.table = Table(device)
        self.checker = Checker([], self.table, None)
        if isinstance(self._timer, GpuTimer):
            self.outside_clock = OutsideClock(self._timer, self.table)
            self._sounding = Sounding(self._timer)
            practise(device)

    def obey(self, instruction: Instruction) -> Answer:
        match instruction:
            case protocol.Rehearse():
                layout = Layout()
                self.checker = Checker(
                    [self._negation(layout) for _ in range(instruction.calls)], self.table, None
                )
                return self._lay(layout, instruction.manner, {})
            case protocol.Open():
                self._dealer = Dealer(instruction, self._device, self._timer)
                code, dtype = self._dealer.reference.public_code, dtype_name(torch.get_default_dtype())
                return Opened.model_validate({"public_code": code, "default_dtype": dtype})
            case protocol.BeginCase():
                self.checker = Checker([], self.table, None)
                torch.cuda.empty_cache()  # The candidate may need what earlier cases left cached.
                begun = self._dealer.begin_case(instruction, self.table)
                self._timer.synchronise()
                return begun
            case protocol.Deal():
                self.checker = Checker([], self.table, None)  # Frees the last deal's tensors.
                layout = Layout()
                hands, baselines_us = self._dealer.deal(instruction, layout)
                self.checker = Checker(hands, self.table, self._dealer)
                return self._lay(layout, instruction.manner, baselines_us)
            case protocol.Audit() | protocol.Listen():
                return Done()
            case protocol.Check():
                return self.checker.check(instruction.orders)
            case protocol.Reconsider():
                return self.checker.reconsider()
            case protocol.TimeHandling():
                self.checker = Checker(self.checker.hands[-1:], self.table, None)  # Frees an audit's outputs.
                return self.outside_clock.time_handling(self.checker.hands[0])
            case protocol.TakeSounding():
                return self._sounding.take()
            case _:
                return self._study(instruction)

    def _study(self, instruction: protocol.WarmBaselines | protocol.TimeOnHost | protocol.Inspect) -> Answer:
        """Work on the reference in which the candidate has no part."""
        match instruction:
            case protocol.WarmBaselines():
                self._dealer.baselines.time(self.checker.hands[0], eager_us=0)
                return Done()
            case protocol.TimeOnHost():
                return protocol.TimedOnHost(
                    times_us=self._dealer.baselines.time_on_host(self.checker.hands[0])
                )
            case protocol.Inspect():
                return protocol.Inspected(findings=inspect_case(self._dealer, instruction))

    def _lay(self, layout: Layout, manner: Manner, baselines_us: dict[str, list[float]]) -> Dealt:
        hands = self.checker.hands
        self.table.lay_hands(hands, layout, audited=manner == "audited")
        self._timer.synchronise()
        return Dealt(
            run=Run(calls=[hand.call for hand in hands], manner=manner, shares=self.table.new_shares()),
            used_bytes=layout.used_bytes,
            styles=[hand.style for hand in hands],
            baselines_us=baselines_us,
            is_cast=hasattr(self, "_dealer") and self._dealer.reference.is_cast,
        )

    def _negation(self, layout: Layout) -> Hand:
        x = torch.rand(1, device=self._device)
        call = Call(arguments=pack([x], []), inputs=[layout.place(x)], outputs=[layout.place(x)], seed=0)
        return Hand(
            call, "given", [bytes_of(x, call.inputs[0])], [-x], [Tolerance(rtol=0, atol=0)], set(), []
        )


def _broken(error: Exception) -> Broken:
    if is_out_of_resources(error) or _gpu_is_full():
        return Broken(cause="memory", message="The problem needs more memory than this worker has.")
    if isinstance(error, ProblemFault):
        return Broken(cause="problem", message=str(error))
    return Broken(cause="referee", message=printable("".join(traceback.format_exception(error))))


def _gpu_is_full() -> bool:
    """cuBLAS and CUDA's lazy loading report a lack of memory as a plain RuntimeError."""
    try:
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < _FULL_BELOW_BYTES
    except RuntimeError:  # The reference has broken the context.
        return False
