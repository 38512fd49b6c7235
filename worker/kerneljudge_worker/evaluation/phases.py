"""The phases of one evaluation. Every call, timed or not, has new inputs and a checked output."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kerneljudge.models.results import Verdict
from kerneljudge_problems import HiddenCase
from kerneljudge_problems.statement import describe_case
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.own_kernels import demand_share, own_share
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.runner import Rounds
from kerneljudge_worker.timing.measure import Timing

Progress = Callable[[str], None]

_WATCHED_CALLS = 2
_SAMPLING_S = 0.5
_IN_A_HIDDEN_CASE = {
    Verdict.WRONG_ANSWER: "the output is wrong",
    Verdict.COMPILE_ERROR: "a kernel does not compile",
    Verdict.RULE_VIOLATION: "an input was changed, or another rule was broken",
    Verdict.TIMEOUT: "the time ran out",
    Verdict.RESOURCE_LIMIT: "a limit on resources was exceeded",
}


@dataclass
class Evaluation:
    rounds: Rounds
    timing: Timing
    progress: Progress

    def run(self, records: list[CaseRecord], untimed: list[CaseRecord], hidden: list[HiddenCase]) -> None:
        """Fill in the records. Every case is verified first, so that a wrong kernel pays for no timing."""
        timed, device_handle = records if self.rounds.rules.timed else [], self.rounds.device_handle
        phase_timer = device_handle.clock.phase_timer
        for number, record in enumerate(untimed, 1):
            self.progress(f"verifying untimed case {number} of {len(untimed)}")
            with _naming(record):
                self.rounds.enter(record)
        for number, record in enumerate(records, 1):
            self.progress(f"verifying case {number} of {len(records)}")
            with _naming(record):
                self._verify(record)
        for record in timed if self.timing.has_slow_baselines else []:
            self.progress("preparing the baselines")
            with _naming(record), phase_timer.on("time"):
                self.timing.prepare_baselines(record)
        # How long we sample is our choice, so it must not be what uses up the submission's time.
        sampling_s = min(_SAMPLING_S, device_handle.clock.running.left_s / (4 * len(records)))
        for number, record in enumerate(timed, 1):
            self.progress(f"timing case {number} of {len(records)}")
            self.timing.quiet.take_device(sum(kernel.time_us for kernel in record.watched[-1]))
            with _naming(record), phase_timer.on("time"):
                self.rounds.enter(record)
                self.timing.time(record, sampling_s)
                self._demand_share(record)
        # Last, so that nothing which the submission says after seeing them reaches the result.
        held = device_handle.held  # It is needed again at the end, where the baseline is timed alone.
        for case in hidden:
            self.progress("verifying the hidden cases")
            device_handle.hold("shared")  # They often need new specialisations compiled.
            self._verify_hidden(case, records[0])
        self.rounds.candidate.close()
        device_handle.hold(held)
        for record in timed:
            with _naming(record), phase_timer.on("time"):
                self.timing.conclude(record)

    def _verify(self, record: CaseRecord) -> None:
        self.rounds.enter(record)
        self._try_variants(record)
        for _ in range(_WATCHED_CALLS):
            self.rounds.watch(record)
        self._demand_share(record)

    def _demand_share(self, record: CaseRecord) -> None:
        """One interruption can lengthen a library's kernel, so a share that falls short is measured again."""
        least = self.rounds.rules.min_own_share
        if (own_share(record.watched) or 0) < least:
            record.watched.clear()
            for _ in range(_WATCHED_CALLS):
                self.rounds.watch(record)
        demand_share(record.watched, least)

    def _try_variants(self, record: CaseRecord) -> None:
        """They are watched so that the watcher learns, but a submission may leave them to a library."""
        for variant in self.rounds.rules.variants:
            if self.rounds.play(record, [variant], "watched").prepared.variants == [variant]:
                record.variants.append(variant)

    def _verify_hidden(self, case: HiddenCase, first: CaseRecord) -> None:
        record = CaseRecord(case.parameters, arrangement=case.arrangement)
        self.rounds.candidate.stop_listening()
        try:
            self.rounds.enter(record)
            self.rounds.play(record, ["signed" if "signed" in first.variants else "given"], "plain")
        except Refusal as refusal:
            what = _IN_A_HIDDEN_CASE.get(refusal.verdict, "the submission failed")
            raise Refusal(refusal.verdict, f"In a hidden case ({case.label}), {what}.") from None
        except RefereeFailure as failure:
            failure.hidden_case = case.label
            raise


@contextlib.contextmanager
def _naming(record: CaseRecord) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if not record.parameters:
            raise
        raise refusal.reworded(f"Case {describe_case(record.parameters)}: {refusal}") from None
