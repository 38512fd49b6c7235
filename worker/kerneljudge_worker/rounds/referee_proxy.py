"""The worker's side of the referee."""

from collections.abc import Callable
from typing import Literal, TypeVar

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc import referee_messages
from kerneljudge_sandbox.ipc.candidate_messages import Done
from kerneljudge_sandbox.ipc.channel import BadMessage, ChannelClosed, MessageWithFiles, close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    ANSWER,
    Answer,
    CheckFailed,
    CheckPassed,
    Instruction,
    InstructionFailed,
)
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.budgets import Budget, TimeBudgets
from kerneljudge_worker.exceptions import Refusal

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


class RefereeProxy:
    def __init__(self, process: ConfinedProcess, clock: TimeBudgets) -> None:
        self.history: list[Instruction] = []
        self._process = process
        self._clock = clock

    def ask(self, instruction: Instruction, expected: type[A]) -> A:
        received = self.ask_with_files(instruction, expected)
        close_files(received.files)
        return received.message

    def ask_with_files(self, instruction: Instruction, expected: type[A]) -> MessageWithFiles[A]:
        received = self.exchange(instruction, self._clock.reference)
        if isinstance(received.message, expected):
            return MessageWithFiles(received.message, received.files)
        close_files(received.files)
        raise self._failure(_OUT_OF_TURN)

    def check(self, orders: list[list[list[int]]], *, second_opinion: bool) -> CheckPassed:
        """Raises a refusal unless the calls last dealt were all right."""
        answer = self._judgement(referee_messages.Check(orders=orders), self._clock.reference)
        if isinstance(answer, CheckFailed) and answer.fault == "wrong_answer" and second_opinion:
            complaint = answer.message
            try:
                answer = self._judgement(referee_messages.CheckAtHighPrecision(), self._clock.second_opinion)
            except RefereeFailure:  # A wrong answer must not be a way to a null score.
                raise Refusal(Verdict.WRONG_ANSWER, complaint) from None
        if isinstance(answer, CheckFailed):
            kind = WrongValues if answer.fault == "wrong_answer" else Refusal
            raise kind(Verdict(answer.fault), answer.message)
        return answer

    def start_audit(self) -> None:
        self.ask(referee_messages.StartAudit(), Done)

    def start_listening(self) -> None:
        self.ask(referee_messages.StartSpotCheck(), Done)

    def warm_baselines(self, meanwhile: Callable[[], None]) -> None:
        """`torch.compile` can take minutes."""
        close_files(self.exchange(referee_messages.WarmBaselines(), self._clock.reference, meanwhile).files)

    def exchange(
        self, instruction: Instruction, budget: Budget, meanwhile: Callable[[], None] = lambda: None
    ) -> MessageWithFiles[Answer]:
        def check_deadline() -> None:
            self._clock.check()
            meanwhile()

        self.history.append(instruction)
        try:
            with self._clock.charging(budget):
                self._process.channel.send(instruction, check_deadline=self._clock.check)
                received = self._process.channel.receive_with_files(ANSWER, check_deadline)
        except ChannelClosed:
            raise self._failure(f"The problem's process {self._process.ending().describe()}") from None
        except BadMessage as error:
            raise self._failure(f"The problem's process sent {error}.") from None
        except Refusal as out_of_time:
            raise self._failure(str(out_of_time)) from None
        if isinstance(received.message, InstructionFailed):
            close_files(received.files)
            raise RefereeFailure(
                received.message.cause, self._process.without_scratch(received.message.message)
            )
        return received

    def _judgement(self, instruction: Instruction, budget: Budget) -> CheckPassed | CheckFailed:
        received = self.exchange(instruction, budget)
        close_files(received.files)
        if not isinstance(received.message, CheckPassed | CheckFailed):
            raise self._failure(_OUT_OF_TURN)
        return received.message

    def _failure(self, message: str) -> RefereeFailure:
        return RefereeFailure("problem", self._process.without_scratch(message))
