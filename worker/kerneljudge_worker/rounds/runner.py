"""One round: the referee deals, the candidate runs, and the referee checks every output."""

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
from kerneljudge_worker.device.process_pool import Pair
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.own_kernels import demand_own_kernel
from kerneljudge_worker.rounds.referee_proxy import RefereeProxy, WrongValues
from kerneljudge_worker.rounds.rules import Rules

T = TypeVar("T")


@dataclass(frozen=True)
class Round:
    prepared: CallsPrepared
    ran: CallsFinished
    passed: CheckPassed

    def of_given(self, each: list[T]) -> list[T]:
        """Of an item for each call, those for the problem's own inputs. Only their times count."""
        return [
            item for item, variant in zip(each, self.prepared.variants, strict=False) if variant == "given"
        ]


class Rounds:
    def __init__(self, pair: Pair, host: ProcessFactory, device_handle: DeviceHandle, rules: Rules) -> None:
        self.pair = pair
        self.referee = RefereeProxy(pair.referee, device_handle.clock)
        self.candidate = CandidateProxy(pair.candidate, host, device_handle)
        self.device_handle = device_handle
        self.rules = rules
        self._current: CaseRecord | None = None
        self._shares_weights = False

    def rehearse(self, calls: int, run_mode: RunMode) -> Round:
        return self._run(
            self.referee.ask_with_files(PrepareCalibration(calls=calls, run_mode=run_mode), CallsPrepared)
        )

    def enter(self, record: CaseRecord) -> None:
        """Construct both models, unless they stand ready, and make a first call for setting up."""
        if record is self._current:
            return
        has_weights, _ = self._construct(record)
        try:
            self.play(record, ["given"], "plain")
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
            self.play(record, ["given"], "plain")

    def enter_alone(self, record: CaseRecord) -> None:
        """The same for the reference only, once the candidate is gone."""
        if record is not self._current:
            self.referee.ask(BeginCase(parameters=record.parameters), CaseBegun)
            self.referee.ask(PrepareCalls(variants=["given"], run_mode="timed"), CallsPrepared)
            self._current = record

    def play(
        self, record: CaseRecord, variants: list[Variant], run_mode: RunMode, *, listen: bool = False
    ) -> Round:
        prepared = self.referee.ask_with_files(
            PrepareCalls(variants=variants, run_mode=run_mode), CallsPrepared
        )
        played = self._run(prepared, listen=listen)
        passed = played.passed
        record.calls_checked += len(variants)
        record.max_abs_error = max(record.max_abs_error, passed.max_abs_error)
        if passed.tolerance_used is not None:
            record.tolerance_used = max(record.tolerance_used or 0, passed.tolerance_used)
        if inputs := played.prepared.run.calls[0].inputs:
            record.dtype = max(inputs, key=lambda slot: slot.size_bytes).dtype
        record.changing_bytes = passed.changing_bytes or record.changing_bytes
        record.degenerate, record.is_cast = passed.degenerate, played.prepared.is_cast
        record.call_bytes = max(record.call_bytes, played.prepared.used_bytes // len(variants))
        return played

    def watch(self, record: CaseRecord) -> None:
        (kernels,) = self.play(record, ["given"], "watched").ran.kernels
        if self.rules.own_kernel:
            demand_own_kernel(kernels)
        record.watched.append(kernels)

    def _construct(self, record: CaseRecord) -> tuple[bool, bool]:
        """Whether the reference has weights, and whether the submission has taken them."""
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

    def _run(self, received: MessageWithFiles[CallsPrepared], *, listen: bool = False) -> Round:
        prepared = received.message
        try:
            if prepared.run.run_mode == "audited":
                self.referee.start_audit()
            elif listen:
                self.referee.start_listening()
            ran = self.candidate.run(prepared.run, received.files)
        finally:
            close_files(received.files)
        return Round(prepared, ran, self.referee.check(ran.orders, second_opinion=self.rules.strict))
