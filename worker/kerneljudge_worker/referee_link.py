"""The worker's side of the referee."""

from collections.abc import Callable
from typing import Literal, TypeVar

from kerneljudge.results import Verdict
from kerneljudge_sandbox.channel import BadMessage, ChannelClosed, Parcel, close_files
from kerneljudge_sandbox.launcher import Confined
from kerneljudge_sandbox.protocol import Done
from kerneljudge_worker.clock import Budget, Clock
from kerneljudge_worker.outcomes import Refusal
from kerneljudge_worker.referee import protocol
from kerneljudge_worker.referee.protocol import ANSWER, Answer, Broken, Instruction, Passed, Rejected

A = TypeVar("A", bound=Answer)

_OUT_OF_TURN = "The problem's process answered out of turn."


class RefereeFailure(Exception):
    """The referee could not go on. Whose fault that is has yet to be found."""

    def __init__(self, cause: Literal["problem", "memory", "referee"], message: str) -> None:
        super().__init__(message)
        self.cause = cause
        self.hidden_case: str | None = None
        """The label of the one that it happened in."""


class WrongValues(Refusal):
    """The outputs differ from the reference's, and the referee can go on."""


class RefereeLink:
    def __init__(self, process: Confined, clock: Clock) -> None:
        self.history: list[Instruction] = []
        self._process = process
        self._clock = clock

    def ask(self, instruction: Instruction, expected: type[A]) -> A:
        parcel = self.ask_with_files(instruction, expected)
        close_files(parcel.files)
        return parcel.message

    def ask_with_files(self, instruction: Instruction, expected: type[A]) -> Parcel[A]:
        parcel = self.exchange(instruction, self._clock.reference)
        if isinstance(parcel.message, expected):
            return Parcel(parcel.message, parcel.files)
        close_files(parcel.files)
        raise self._failure(_OUT_OF_TURN)

    def check(self, orders: list[list[list[int]]], *, second_opinion: bool) -> Passed:
        """Raises a refusal unless the calls last dealt were all right."""
        answer = self._judgement(protocol.Check(orders=orders), self._clock.reference)
        if isinstance(answer, Rejected) and answer.fault == "wrong_answer" and second_opinion:
            complaint = answer.message
            try:
                answer = self._judgement(protocol.Reconsider(), self._clock.second_opinion)
            except RefereeFailure:  # A wrong answer must not be a way to a null score.
                raise Refusal(Verdict.WRONG_ANSWER, complaint) from None
        if isinstance(answer, Rejected):
            kind = WrongValues if answer.fault == "wrong_answer" else Refusal
            raise kind(Verdict(answer.fault), answer.message)
        return answer

    def start_audit(self) -> None:
        self.ask(protocol.Audit(), Done)

    def start_listening(self) -> None:
        self.ask(protocol.Listen(), Done)

    def warm_baselines(self, meanwhile: Callable[[], None]) -> None:
        """`torch.compile` can take minutes."""
        close_files(self.exchange(protocol.WarmBaselines(), self._clock.reference, meanwhile).files)

    def exchange(
        self, instruction: Instruction, budget: Budget, meanwhile: Callable[[], None] = lambda: None
    ) -> Parcel[Answer]:
        def patience() -> None:
            self._clock.check()
            meanwhile()

        self.history.append(instruction)
        try:
            with self._clock.charging(budget):
                self._process.channel.send(instruction, patience=self._clock.check)
                parcel = self._process.channel.receive_parcel(ANSWER, patience)
        except ChannelClosed:
            raise self._failure(f"The problem's process {self._process.ending().describe()}") from None
        except BadMessage as error:
            raise self._failure(f"The problem's process sent {error}.") from None
        except Refusal as out_of_time:
            raise self._failure(str(out_of_time)) from None
        if isinstance(parcel.message, Broken):
            close_files(parcel.files)
            raise RefereeFailure(parcel.message.cause, self._process.without_scratch(parcel.message.message))
        return parcel

    def _judgement(self, instruction: Instruction, budget: Budget) -> Passed | Rejected:
        parcel = self.exchange(instruction, budget)
        close_files(parcel.files)
        if not isinstance(parcel.message, Passed | Rejected):
            raise self._failure(_OUT_OF_TURN)
        return parcel.message

    def _failure(self, message: str) -> RefereeFailure:
        return RefereeFailure("problem", self._process.without_scratch(message))
