"""Rounds: the referee prepares calls, the candidate runs them, and the referee checks every output."""

from dataclasses import dataclass
from typing import TypeVar

from kerneljudge_sandbox.ipc.candidate_messages import CallsFinished, RunMode
from kerneljudge_sandbox.ipc.channel import MessageWithFiles, close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    BeginCase,
    CallsPrepared,
    CaseBegun,
    CheckPassed,
    PrepareCalibration,
    PrepareCalls,
    Variant,
)
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.process_pool import ProcessPair
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.own_kernels import check_own_kernel_ran
from kerneljudge_worker.rounds.referee_proxy import RefereeProxy, WrongValues
from kerneljudge_worker.rounds.rules import Rules

T = TypeVar("T")


@dataclass(frozen=True)
class Round:
    """A round that has passed its check, with the answer to each of its three steps."""

    prepared: CallsPrepared
    ran: CallsFinished
    passed: CheckPassed

    def for_given_inputs(self, each: list[T]) -> list[T]:
        """Given an item for each call, return those of the problem's own inputs. Only their times count."""
        return [
            item for item, variant in zip(each, self.prepared.variants, strict=False) if variant == "given"
        ]


class RoundRunner:
    """The runner of rounds between one referee and one candidate."""

    def __init__(
        self, pair: ProcessPair, processes: ProcessFactory, device_handle: DeviceHandle, rules: Rules
    ) -> None:
        self.pair = pair
        self.processes = processes
        self.referee = RefereeProxy(pair.referee, device_handle.budgets)
        self.candidate = CandidateProxy(pair.candidate, processes, device_handle)
        self.device_handle = device_handle
        self.rules = rules
        self._current: CaseRecord | None = None
        self._shares_weights = False

    def run_calibration_round(self, calls: int, run_mode: RunMode) -> Round:
        """Run a round of calls that do almost no work, and need neither a problem nor a submission."""
        return self._run(
            self.referee.ask_with_files(PrepareCalibration(calls=calls, run_mode=run_mode), CallsPrepared)
        )

    def enter_case(self, record: CaseRecord) -> None:
        """Construct both models for the case and check a first call, unless it is the current case.

        If that call is wrong and the reference has weights, they are copied into the submission, and it is
        checked once more.
        """
        if record is self._current:
            return
        has_weights, _ = self._construct(record)
        try:
            self.run_round(record, ["given"], "plain")
        except WrongValues as refusal:
            if self._shares_weights or not (has_weights and self.rules.strict):
                raise
            self._shares_weights = True
            if not self._construct(record)[1]:
                hint = (
                    "The parameters differ from the reference's in name or shape, so they could not be "
                    "copied in: create them in the same order, or keep their names."
                )
                raise WrongValues(refusal.verdict, f"{refusal} {hint}") from None
            self.run_round(record, ["given"], "plain")

    def enter_case_without_candidate(self, record: CaseRecord) -> None:
        """Like `enter_case`, but for the reference only, once the candidate is gone."""
        if record is not self._current:
            self.referee.ask(BeginCase(parameters=record.parameters), CaseBegun)
            self.referee.ask(PrepareCalls(variants=["given"], run_mode="timed"), CallsPrepared)
            self._current = record

    def run_round(
        self, record: CaseRecord, variants: list[Variant], run_mode: RunMode, *, spot_check: bool = False
    ) -> Round:
        """Run and check one call for each of the variants, and add what was found to the record."""
        prepared = self.referee.ask_with_files(
            PrepareCalls(variants=variants, run_mode=run_mode), CallsPrepared
        )
        finished = self._run(prepared, spot_check=spot_check)
        passed = finished.passed
        record.calls_checked += len(variants)
        record.max_abs_error = max(record.max_abs_error, passed.max_abs_error)
        if passed.tolerance_used is not None:
            record.tolerance_used = max(record.tolerance_used or 0, passed.tolerance_used)
        if inputs := finished.prepared.run.calls[0].inputs:
            record.dtype = max(inputs, key=lambda slot: slot.size_bytes).dtype
        record.changing_bytes = passed.changing_bytes or record.changing_bytes
        record.degenerate, record.is_cast = passed.degenerate, finished.prepared.is_cast
        record.call_bytes = max(record.call_bytes, finished.prepared.used_bytes // len(variants))
        return finished

    def profile_call(self, record: CaseRecord) -> None:
        """Run one call under the kernel profiler, and record which kernels ran."""
        (kernels,) = self.run_round(record, ["given"], "profiled").ran.kernels
        if self.rules.own_kernel:
            check_own_kernel_ran(kernels)
        record.profiles.append(kernels)

    def _construct(self, record: CaseRecord) -> tuple[bool, bool]:
        """Construct both models. Returns whether the reference has weights, and whether they were copied."""
        case = BeginCase(
            parameters=record.parameters, arrangement=record.arrangement, share_weights=self._shares_weights
        )
        received = self.referee.ask_with_files(case, CaseBegun)
        begun, self._current = received.message, record
        record.flops, record.bytes_moved = begun.flops, begun.bytes_moved
        try:
            took = begun.constructor is not None and self.candidate.construct(
                begun.constructor, received.files
            )
        finally:
            close_files(received.files)
        return begun.has_weights, took

    def _run(self, received: MessageWithFiles[CallsPrepared], *, spot_check: bool = False) -> Round:
        prepared = received.message
        try:
            if prepared.run.run_mode == "audited":
                self.referee.start_audit()
            elif spot_check:
                self.referee.start_spot_check()
            ran = self.candidate.run(prepared.run, received.files)
        finally:
            close_files(received.files)
        return Round(
            prepared, ran, self.referee.check(ran.dimension_orders, high_precision=self.rules.strict)
        )
