"""Evaluating a submission as often as it takes to be sure that the verdict is its own doing."""

import logging
from dataclasses import dataclass, field, replace

from kerneljudge.models.results import Extension, Verdict
from kerneljudge_problems.formats.frontier_cs import spec_of
from kerneljudge_problems.parser import ProblemFile
from kerneljudge_sandbox.ipc.candidate_messages import (
    SOLUTION_CLASS,
    CodeExtracted,
    ExtractCode,
    LoadSubmission,
)
from kerneljudge_sandbox.ipc.referee_messages import ProblemLoaded
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.evaluation.fault_attribution import VariantsUnfit, blame
from kerneljudge_worker.evaluation.phases import Evaluation, Progress
from kerneljudge_worker.evaluation.suspects import Toolchain, needs_a_gpu, suspects_of
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import (
    KILLS_FORGIVEN,
    OF_SCARCITY,
    Crowded,
    Interrupted,
    Refusal,
    TimeDisputed,
)
from kerneljudge_worker.redaction import with_caught_error
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.rules import Rules, terms_of
from kerneljudge_worker.rounds.runner import Rounds
from kerneljudge_worker.timing.measure import Timing

_log = logging.getLogger(__name__)

_NEEDS_A_GPU = "The submission needs a GPU, or more than Triton's interpreter can do. On this worker's CPU:"


@dataclass
class Examination:
    task: Task
    problem: ProblemFile
    device: SharedDevice
    clock: TimeBudgets
    progress: Progress
    extensions: list[Extension] = field(default_factory=list)
    extracted: CodeExtracted | None = None
    is_loaded: bool = False
    suspects: frozenset[Toolchain] = frozenset()
    """Of the latest refusal."""

    def until_sure(self, rules: Rules) -> list[CaseRecord]:
        """A disputed time must recur: what else was using the GPU may have stopped before we could see it."""
        is_disputed = alone = False
        interruptions = 0
        while True:
            try:
                with self.device.admit(
                    self.problem.source, self.clock.afresh(), alone=alone
                ) as device_handle:
                    return self._examine(device_handle, rules)
            except VariantsUnfit:
                rules = replace(rules, variants=())
            except Interrupted as cause:
                if interruptions == KILLS_FORGIVEN:
                    raise SandboxFailure("the host keeps killing the evaluation's processes") from None
                _log.warning("Evaluating again: %s", cause)
                interruptions += 1
            except Crowded as cause:
                _log.info("Evaluating again, alone: %s", cause)
                alone = True
            except TimeDisputed as dispute:
                if is_disputed:
                    raise
                _log.info("Evaluating again: %s", dispute)
                is_disputed = alone = True
                self.task = replace(self.task, seed=f"{self.task.seed} again")

    def _examine(self, device_handle: DeviceHandle, rules: Rules) -> list[CaseRecord]:
        host = self.device.host
        try:
            with self.device.open_pair(device_handle) as pair:
                rounds = Rounds(pair, host, device_handle, rules)
                try:
                    return self._run_beside_others(rounds)
                finally:  # Even if it was accepted: it may have fallen back on a slower kernel.
                    if pair.candidate.was_killed or pair.referee.was_killed:
                        raise Interrupted("one of its processes was killed")
        except (RefereeFailure, SandboxFailure) as failure:
            if device_handle.had_company:
                raise Crowded(str(failure)) from None
            if isinstance(failure, SandboxFailure):
                raise
            self.suspects = frozenset({"triton"})
            raise blame(failure, rounds.referee.history, host, self.clock.afresh()) from None

    def _run_beside_others(self, rounds: Rounds) -> list[CaseRecord]:
        """A lack of memory can look like any failure, so it is looked for while the processes are there."""
        try:
            records = self._run(rounds)
        except Refusal as refusal:
            if rounds.device_handle.had_company and (
                refusal.verdict in OF_SCARCITY or self.device.is_nearly_full()
            ):
                raise Crowded(str(refusal)) from None
            raise self._explained(refusal, rounds.candidate) from None
        finally:
            self.extensions = self.extensions or rounds.candidate.extensions
        self.device.note_needs(self.problem.source, max(record.call_bytes for record in records))
        if rounds.device_handle.had_company and any(r.finding and r.finding.is_excused for r in records):
            raise Crowded("something else was using the GPU during the audit")
        return records

    def _explained(self, refusal: Refusal, candidate: CandidateProxy) -> Refusal:
        code = self.extracted.code if self.extracted else ""
        message = with_caught_error(str(refusal), candidate.caught_error)
        if self.device.host.gpu is None and needs_a_gpu(refusal, candidate, code):
            refusal, message = Refusal(Verdict.UNSUPPORTED, ""), f"{_NEEDS_A_GPU}\n{message}"
        self.suspects = suspects_of(refusal, candidate, code)
        return refusal.reworded(message)

    def _run(self, rounds: Rounds) -> list[CaseRecord]:
        request, declaration, host = self.task.request, self.problem.declaration, self.device.host
        timing = Timing(rounds, host, self.task.seed)
        if rounds.rules.timed:
            timing.rehearse()
        rounds.device_handle.hold("shared")
        rounds.device_handle.referee = rounds.pair.referee
        self.progress("loading the problem")
        opened = rounds.referee.ask(terms_of(self.problem, rounds.rules, self.task.seed), ProblemLoaded)
        self.progress("importing and compiling the submission")
        self._load(rounds.candidate, opened)
        self.is_loaded = True
        cases = declaration.sweep_on(host.device) if request.sweep else declaration.cases_on(host.device)
        records, untimed = list(map(CaseRecord, cases)), list(map(CaseRecord, declaration.untimed_cases))
        hidden = declaration.hidden_cases_on(host.device) if rounds.rules.strict else []
        Evaluation(rounds, timing, self.progress).run(records, untimed, hidden)
        return records

    def _load(self, candidate: CandidateProxy, opened: ProblemLoaded) -> None:
        request, declaration = self.task.request, self.problem.declaration
        entries, spec = declaration.submission_entries, None
        if not declaration.is_module:
            spec = spec_of(request.problem, declaration.cases_on(self.device.host.device))
        self.extracted = candidate.extract(
            ExtractCode(source=request.source, entries=[SOLUTION_CLASS, *entries] if spec else entries)
        )
        load = LoadSubmission(
            code=self.extracted.code,
            entries=entries,
            problem_code=opened.public_code,
            default_dtype=opened.default_dtype,
            modules=declaration.modules,
            spec=spec,
        )
        candidate.load(load, self.task.team)
