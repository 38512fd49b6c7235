"""Rounds: the referee prepares calls, the candidate runs them, and the referee checks every output."""

import time
from dataclasses import dataclass

from kerneljudge_sandbox.ipc.candidate_messages import CallsFinished, Done, RunMode
from kerneljudge_sandbox.ipc.channel import MAX_FILES, MessageWithFiles, close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    BaselineRan,
    BeginCase,
    CallsPrepared,
    CaseBegun,
    CheckPassed,
    MatchOutputs,
    OutputsMatched,
    PrepareCalibration,
    PrepareCalls,
    RunBaseline,
    StartClock,
    Variant,
)
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.process_pool import ProcessPair
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import WeightsNeedCopying
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.own_kernels import check_own_kernel_ran
from kerneljudge_worker.rounds.referee_proxy import RefereeProxy, WrongValues
from kerneljudge_worker.rounds.rules import Rules
from kerneljudge_worker.rounds.weight_findings import WeightFindings

_MAX_OUTPUT_BLOCKS = 1 << 14


@dataclass(frozen=True)
class Round:
    """A round that has passed its check, with the answer to each of its three steps."""

    prepared: CallsPrepared
    ran: CallsFinished
    passed: CheckPassed
    readings_us: list[float]
    """For timed calls, the clock's reading for each."""

    @property
    def readings_for_given_inputs_us(self) -> list[float]:
        """The readings for the calls that had the problem's own inputs. Only they count."""
        pairs = zip(self.readings_us, self.prepared.variants, strict=False)
        return [reading_us for reading_us, variant in pairs if variant == "given"]


@dataclass(frozen=True)
class SkippedCall:
    """A call in which the submission's own kernels were to be skipped."""

    is_right: bool
    has_own_kernel: bool
    """Whether one of them ran all the same."""

    @property
    def shows_no_need(self) -> bool:
        """Whether the outputs were right without them."""
        return self.is_right and not self.has_own_kernel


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
        self.has_candidate = True
        self._current: CaseRecord | None = None
        self._varies_alike = False

    def run_calibration_round(self, calls: int) -> list[float]:
        """Return the readings for calls that do almost no work, and need neither problem nor submission."""
        prepared = self.referee.ask_with_files(PrepareCalibration(calls=calls), CallsPrepared)
        return self._run(prepared, calls).readings_us

    def end_candidate(self) -> None:
        """End the candidate. What the referee does from here on is beyond the submission's influence."""
        self.candidate.close()
        self.has_candidate = False
        self.device_handle.budgets.renew_reference()

    def run_baseline_round(self, name: str | None, calls: int) -> list[float]:
        """Return the readings for calls of a baseline of the current case, or with no name, to calibrate."""
        run = RunBaseline(name=name, calls=calls)
        if self.processes.gpu is None:
            return self._one_for_each(self.referee.ask(run, BaselineRan).times_us, calls)
        sync_flags = self.pair.cleared_sync_flags()
        return self.processes.baseline_timer.time(
            calls, sync_flags, lambda check: self.referee.ask(run, BaselineRan, [sync_flags], check)
        )

    def is_current(self, record: CaseRecord) -> bool:
        """Whether the models are constructed for that case, and have been called."""
        return record is self._current

    def enter_case(self, record: CaseRecord) -> None:
        """Construct both models for the case and check a first call, unless it is the current case.

        Without a candidate, only the reference is constructed and called.
        """
        if self.is_current(record):
            return
        if not self.has_candidate:
            self.referee.ask(BeginCase(parameters=record.parameters), CaseBegun)
            self.referee.ask(PrepareCalls(variants=["given"], run_mode="plain"), CallsPrepared)
        else:
            weights = self.construct(record)
            try:
                self.run_round(record, ["given"], "plain", is_guarded=self.rules.strict)
            except WrongValues as refusal:
                if self.rules.strict and weights.match == "can_be_copied" and not self.rules.copies_weights:
                    raise WeightsNeedCopying from None
                raise refusal.reworded(" ".join([str(refusal), *weights.hints()])) from None
        self._current = record

    def construct(self, record: CaseRecord) -> WeightFindings:
        """Construct both models for the case."""
        self._current = None
        case = BeginCase(
            parameters=record.parameters,
            arrangement=record.arrangement,
            share_weights=self.rules.copies_weights,
            varies_alike=self._varies_alike,
        )
        received = self.referee.ask_with_files(case, CaseBegun)
        begun = received.message
        record.flops, record.bytes_moved = begun.flops, begun.bytes_moved
        record.weight_bytes = begun.weight_bytes
        try:
            if begun.constructor is None:
                return WeightFindings("same", [])
            constructed = self.candidate.construct(begun.constructor, received.files)
        finally:
            close_files(received.files)
        if not constructed.has_same_constants and not self._varies_alike:
            self._varies_alike = True  # It is unclear which of its constants stands for which.
            return self.construct(record)
        # A buffer of one element is mostly a placeholder, which would be a misleading hint.
        varied = [w.name for w in begun.constructor.constants if w.elements > 1 or not w.is_buffer]
        return WeightFindings(constructed.weights, varied)

    def run_round(
        self, record: CaseRecord, variants: list[Variant], run_mode: RunMode, *, is_guarded: bool = False
    ) -> Round:
        """Run and check one call for each of the variants, and add what was found to the record."""
        prepared = self.referee.ask_with_files(
            PrepareCalls(variants=variants, run_mode=run_mode, is_guarded=is_guarded), CallsPrepared
        )
        finished = self._run(prepared, len(variants))
        passed = finished.passed
        record.calls_checked += len(variants)
        record.max_abs_error = max(record.max_abs_error, passed.max_abs_error)
        if passed.tolerance_used is not None:
            record.tolerance_used = max(record.tolerance_used or 0, passed.tolerance_used)
        if inputs := finished.prepared.run.calls[0].inputs:
            record.dtype = max(inputs, key=lambda slot: slot.size_bytes).dtype
        record.degenerate, record.is_cast = passed.degenerate, finished.prepared.is_cast
        record.call_bytes = max(record.call_bytes, finished.prepared.call_bytes)
        if finished.ran.has_new_outputs and self.rules.timed and self.processes.gpu:
            self._share_outputs()
        return finished

    def profile_call(self, record: CaseRecord) -> None:
        """Run one call under the kernel profiler, and record which kernels ran."""
        (kernels,) = self.run_round(record, ["given"], "profiled").ran.kernels
        if self.rules.own_kernel:
            check_own_kernel_ran(kernels)
        record.profiles.append(kernels)

    def run_without_own_kernels(self, variant: Variant) -> SkippedCall:
        """Make one call of the current case, once the candidate skips its own kernels."""
        received = self.referee.ask_with_files(
            PrepareCalls(variants=[variant], run_mode="profiled"), CallsPrepared
        )
        # New tensors hold zeros, since a library could take any other leftover for an index out of bounds.
        run = received.message.run.model_copy(update={"poison": 0})
        try:
            (kernels,) = self.candidate.run(run, received.files, self.referee.check_is_alive).kernels
        finally:
            close_files(received.files)
        is_right = self.referee.ask(MatchOutputs(), OutputsMatched).are_right
        return SkippedCall(is_right, has_own_kernel=any(kernel.own for kernel in kernels))

    def _run(self, received: MessageWithFiles[CallsPrepared], calls: int) -> Round:
        prepared, files = received.message, list(received.files)
        is_timed = prepared.run.run_mode == "timed"
        try:
            if is_timed and self.processes.gpu:
                files.append(self.pair.cleared_sync_flags())
                self.referee.ask(StartClock(), Done, files[-1:])
            started = time.perf_counter()
            ran = self.candidate.run(prepared.run, files, self.referee.check_is_alive)
            elapsed_us = (time.perf_counter() - started) * 1e6
        finally:
            close_files(received.files)
        passed = self.referee.check(ran.dimension_orders, recheck=self.rules.strict)
        # On the CPU, a call's time is from the candidate's thaw to its next freeze.
        readings_us = passed.readings_us if self.processes.gpu else [elapsed_us]
        return Round(prepared, ran, passed, self._one_for_each(readings_us, calls) if is_timed else [])

    def _one_for_each(self, readings_us: list[float], calls: int) -> list[float]:
        if len(readings_us) != calls:
            raise self.referee.out_of_turn()
        return readings_us

    def _share_outputs(self) -> None:
        """Have the referee map the memory that the outputs were in, so that timed calls need no copy."""
        for first in range(0, _MAX_OUTPUT_BLOCKS, MAX_FILES):
            blocks = self.candidate.export_outputs(first)
            try:
                self.referee.map_outputs(blocks, is_first=first == 0)
            finally:
                close_files(blocks.files)
            if len(blocks.files) < MAX_FILES:
                return
