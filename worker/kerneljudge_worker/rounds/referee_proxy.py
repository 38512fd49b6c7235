"""The worker's proxy of a referee process."""

from collections.abc import Callable
from typing import Literal, TypeVar

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc import referee_messages
from kerneljudge_sandbox.ipc.candidate_messages import Done
from kerneljudge_sandbox.ipc.channel import BadMessage, ChannelClosed, MessageWithFiles, close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    REFEREE_REPLY,
    CheckFailed,
    CheckPassed,
    InstructionFailed,
    RefereeInstruction,
    RefereeReply,
)
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.budgets import Budget, TimeBudgets
from kerneljudge_worker.exceptions import Refusal

A = TypeVar("A", bound=RefereeReply)

_OUT_OF_TURN = "The problem's process answered out of turn."


class RefereeFailure(Exception):
    """A failure after which the referee cannot go on. `attribute_fault` decides whose fault it is."""

    def __init__(self, cause: Literal["problem", "memory", "referee"], message: str) -> None:
        super().__init__(message)
        self.cause = cause
        self.hidden_case: str | None = None
        """The label of the hidden case that it happened in, if any."""


class WrongValues(Refusal):
    """The refusal of outputs that differ from the reference's, after which the referee can go on."""


class RefereeProxy:
    """The sender of instructions to one referee, which raises each of its failures as a `RefereeFailure`."""

    def __init__(self, process: ConfinedProcess, budgets: TimeBudgets) -> None:
        self.history: list[RefereeInstruction] = []
        """Every instruction sent, so that fault attribution can replay them."""
        self._process = process
        self._budgets = budgets

    def ask(self, instruction: RefereeInstruction, expected: type[A]) -> A:
        """Send an instruction, and return its answer, which must be of the expected type."""
        received = self.ask_with_files(instruction, expected)
        close_files(received.files)
        return received.message

    def ask_with_files(self, instruction: RefereeInstruction, expected: type[A]) -> MessageWithFiles[A]:
        """Like `ask`, but also return the descriptors that came with the answer. The caller closes them."""
        received = self.exchange(instruction, self._budgets.reference)
        if isinstance(received.message, expected):
            return MessageWithFiles(received.message, received.files)
        close_files(received.files)
        raise self._failure(_OUT_OF_TURN)

    def check(self, dimension_orders: list[list[list[int]]], *, high_precision: bool) -> CheckPassed:
        """Check the outputs of the calls last prepared, and raise a refusal unless all are right.

        With `high_precision`, outputs that seem wrong get the high-precision re-check first.
        """
        answer = self._ask_for_check(
            referee_messages.CheckOutputs(dimension_orders=dimension_orders), self._budgets.reference
        )
        if isinstance(answer, CheckFailed) and answer.fault == "wrong_answer" and high_precision:
            first_message = answer.message
            try:
                answer = self._ask_for_check(
                    referee_messages.CheckAtHighPrecision(), self._budgets.high_precision
                )
            except RefereeFailure:  # A wrong answer must not be a way to a null score.
                raise Refusal(Verdict.WRONG_ANSWER, first_message) from None
        if isinstance(answer, CheckFailed):
            kind = WrongValues if answer.fault == "wrong_answer" else Refusal
            raise kind(Verdict(answer.fault), answer.message)
        return answer

    def start_audit(self) -> None:
        self.ask(referee_messages.StartAudit(), Done)

    def start_spot_check(self) -> None:
        self.ask(referee_messages.StartSpotCheck(), Done)

    def warm_baselines(self, while_waiting: Callable[[], None]) -> None:
        """Have the baselines warmed up.

        `torch.compile` can take minutes, so `while_waiting` is called often.
        """
        close_files(
            self.exchange(referee_messages.WarmBaselines(), self._budgets.reference, while_waiting).files
        )

    def exchange(
        self,
        instruction: RefereeInstruction,
        budget: Budget,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> MessageWithFiles[RefereeReply]:
        """Send an instruction and return whatever answers it, with the time charged to `budget`."""

        def check_deadline() -> None:
            self._budgets.check()
            while_waiting()

        self.history.append(instruction)
        try:
            with self._budgets.charging(budget):
                self._process.channel.send(instruction, check_deadline=self._budgets.check)
                received = self._process.channel.receive_with_files(REFEREE_REPLY, check_deadline)
        except ChannelClosed:
            raise self._failure(f"The problem's process {self._process.wait_for_exit().describe()}") from None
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

    def _ask_for_check(self, instruction: RefereeInstruction, budget: Budget) -> CheckPassed | CheckFailed:
        received = self.exchange(instruction, budget)
        close_files(received.files)
        if not isinstance(received.message, CheckPassed | CheckFailed):
            raise self._failure(_OUT_OF_TURN)
        return received.message

    def _failure(self, message: str) -> RefereeFailure:
        return RefereeFailure("problem", self._process.without_scratch(message))
