"""One round: the referee deals, the candidate runs, and the referee checks every output."""

from dataclasses import dataclass
from typing import TypeVar

from kerneljudge_sandbox.channel import Parcel, close_files
from kerneljudge_sandbox.protocol import Manner, Ran
from kerneljudge_worker.candidate_link import CandidateLink
from kerneljudge_worker.host import Host
from kerneljudge_worker.lease import Tenant
from kerneljudge_worker.own_kernels import demand_own_kernel
from kerneljudge_worker.records import CaseRecord
from kerneljudge_worker.referee.protocol import BeginCase, CaseBegun, Deal, Dealt, Passed, Rehearse, Style
from kerneljudge_worker.referee_link import RefereeLink, WrongValues
from kerneljudge_worker.rules import Rules
from kerneljudge_worker.spares import Pair

T = TypeVar("T")


@dataclass(frozen=True)
class Round:
    dealt: Dealt
    ran: Ran
    passed: Passed

    def of_given(self, each: list[T]) -> list[T]:
        """Of an item for each call, those for the problem's own inputs. Only their times count."""
        return [item for item, style in zip(each, self.dealt.styles, strict=False) if style == "given"]


class Rounds:
    def __init__(self, pair: Pair, host: Host, tenant: Tenant, rules: Rules) -> None:
        self.pair = pair
        self.referee = RefereeLink(pair.referee, tenant.clock)
        self.candidate = CandidateLink(pair.candidate, host, tenant)
        self.tenant = tenant
        self.rules = rules
        self._current: CaseRecord | None = None
        self._shares_weights = False

    def rehearse(self, calls: int, manner: Manner) -> Round:
        return self._run(self.referee.ask_with_files(Rehearse(calls=calls, manner=manner), Dealt))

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
            self.referee.ask(Deal(styles=["given"], manner="timed"), Dealt)
            self._current = record

    def play(self, record: CaseRecord, styles: list[Style], manner: Manner, *, listen: bool = False) -> Round:
        dealt = self.referee.ask_with_files(Deal(styles=styles, manner=manner), Dealt)
        played = self._run(dealt, listen=listen)
        passed = played.passed
        record.calls_checked += len(styles)
        record.max_abs_error = max(record.max_abs_error, passed.max_abs_error)
        if passed.tolerance_used is not None:
            record.tolerance_used = max(record.tolerance_used or 0, passed.tolerance_used)
        if inputs := played.dealt.run.calls[0].inputs:
            record.dtype = max(inputs, key=lambda slot: slot.size_bytes).dtype
        record.changing_bytes = passed.changing_bytes or record.changing_bytes
        record.degenerate, record.is_cast = passed.degenerate, played.dealt.is_cast
        record.call_bytes = max(record.call_bytes, played.dealt.used_bytes // len(styles))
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
        parcel = self.referee.ask_with_files(case, CaseBegun)
        begun, self._current = parcel.message, record
        record.flops, record.bytes_moved = begun.flops, begun.bytes_moved
        try:
            took = begun.constructor is not None and self.candidate.construct(begun.constructor, parcel.files)
        finally:
            close_files(parcel.files)
        return begun.has_weights, took

    def _run(self, parcel: Parcel[Dealt], *, listen: bool = False) -> Round:
        dealt = parcel.message
        try:
            if dealt.run.manner == "audited":
                self.referee.start_audit()
            elif listen:
                self.referee.start_listening()
            ran = self.candidate.run(dealt.run, parcel.files)
        finally:
            close_files(parcel.files)
        return Round(dealt, ran, self.referee.check(ran.orders, second_opinion=self.rules.strict))
