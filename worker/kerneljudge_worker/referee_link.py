"""The worker's side of the referee."""

from collections.abc import Callable
from typing import TypeVar

from kerneljudge.results import Parameters, Verdict
from kerneljudge_sandbox.channel import BadMessage, ChannelClosed, Parcel, close_files
from kerneljudge_sandbox.launcher import Confined, SandboxFailure
from kerneljudge_sandbox.protocol import Done
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.host import await_ready
from kerneljudge_worker.outcomes import Refusal
from kerneljudge_worker.referee.protocol import (
    ANSWER,
    Answer,
    BeginCase,
    Broken,
    CaseBegun,
    Check,
    Deal,
    Dealt,
    Instruction,
    Open,
    Passed,
    Rejected,
)

A = TypeVar("A", Done, CaseBegun, Dealt, Passed)


class RefereeLink:
    def __init__(self, process: Confined, clock: Clock, end_candidate: Callable[[], None]) -> None:
        self._process = process
        self._clock = clock
        self._end_candidate = end_candidate

    def open(self, terms: Open) -> None:
        await_ready(self._process, "referee")
        self._ask(terms, Done)

    def begin_case(self, parameters: Parameters) -> CaseBegun:
        return self._ask(BeginCase(parameters=parameters), CaseBegun).message

    def deal(self, deal: Deal) -> Parcel[Dealt]:
        return self._ask(deal, Dealt)

    def check(self) -> float:
        """The largest error of the calls last dealt, all of which were right."""
        return self._ask(Check(), Passed).message.max_abs_error

    def _ask(self, instruction: Instruction, expected: type[A]) -> Parcel[A]:
        parcel = self._exchange(instruction)
        answer = parcel.message
        if isinstance(answer, expected) and isinstance(answer, Dealt):
            return Parcel(answer, parcel.files)
        close_files(parcel.files)
        if isinstance(answer, expected):
            return Parcel(answer, [])
        if isinstance(answer, Rejected):
            raise Refusal(Verdict(answer.fault), answer.message)
        if not isinstance(answer, Broken):
            raise self._problem_error("The problem's process answered out of turn.")
        if answer.cause == "referee":
            raise SandboxFailure(f"the referee failed:\n{answer.message}")
        if answer.cause == "memory" and self._fits_alone(instruction):
            raise Refusal(Verdict.RESOURCE_LIMIT, "The submission left too little memory for checking it.")
        raise self._problem_error(answer.message)

    def _fits_alone(self, instruction: Instruction) -> bool:
        """Otherwise a submission could escape its 0 by filling the GPU."""
        self._end_candidate()
        again = self._exchange(instruction)
        close_files(again.files)
        return not isinstance(again.message, Broken)

    def _exchange(self, instruction: Instruction) -> Parcel[Answer]:
        try:
            with self._clock.charging(self._clock.reference):
                self._process.channel.send(instruction, patience=self._clock.check)
                return self._process.channel.receive_parcel(ANSWER, self._clock.check)
        except ChannelClosed:
            raise self._problem_error(f"The problem's process {self._process.ending().describe()}") from None
        except BadMessage as error:
            raise self._problem_error(f"The problem's process sent {error}.") from None

    def _problem_error(self, message: str) -> Refusal:
        return Refusal(Verdict.PROBLEM_ERROR, self._process.without_scratch(message))
