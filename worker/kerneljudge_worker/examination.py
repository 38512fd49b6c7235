"""Evaluating a submission as often as it takes to be sure that the verdict is its own doing."""

import logging
from dataclasses import dataclass, field, replace

from kerneljudge.results import Extension, Verdict
from kerneljudge_problems.frontier_cs import spec_of
from kerneljudge_problems.reading import ProblemFile
from kerneljudge_sandbox.launcher import SandboxFailure
from kerneljudge_sandbox.protocol import SOLUTION_CLASS, Extract, Extracted, Load
from kerneljudge_worker.blame import VariantsUnfit, blame
from kerneljudge_worker.candidate_link import CandidateLink
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.evaluation import Evaluation, Progress
from kerneljudge_worker.lease import Tenant
from kerneljudge_worker.messages import with_caught_error
from kerneljudge_worker.outcomes import (
    KILLS_FORGIVEN,
    OF_SCARCITY,
    Crowded,
    Interrupted,
    Refusal,
    TimeDisputed,
)
from kerneljudge_worker.records import CaseRecord
from kerneljudge_worker.referee.protocol import Opened
from kerneljudge_worker.referee_link import RefereeFailure
from kerneljudge_worker.rounds import Rounds
from kerneljudge_worker.rules import Rules, terms_of
from kerneljudge_worker.sharing import SharedDevice
from kerneljudge_worker.suspects import Toolchain, needs_a_gpu, suspects_of
from kerneljudge_worker.task import Task
from kerneljudge_worker.timing import Timing

_log = logging.getLogger(__name__)

_NEEDS_A_GPU = "The submission needs a GPU, or more than Triton's interpreter can do. On this worker's CPU:"


@dataclass
class Examination:
    task: Task
    problem: ProblemFile
    device: SharedDevice
    clock: Clock
    progress: Progress
    extensions: list[Extension] = field(default_factory=list)
    extracted: Extracted | None = None
    is_loaded: bool = False
    suspects: frozenset[Toolchain] = frozenset()
    """Of the latest refusal."""

    def until_sure(self, rules: Rules) -> list[CaseRecord]:
        """A disputed time must recur: what else was using the GPU may have stopped before we could see it."""
        is_disputed = alone = False
        interruptions = 0
        while True:
            try:
                with self.device.admit(self.problem.source, self.clock.afresh(), alone=alone) as tenant:
                    return self._examine(tenant, rules)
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

    def _examine(self, tenant: Tenant, rules: Rules) -> list[CaseRecord]:
        host = self.device.host
        try:
            with self.device.open_pair(tenant) as pair:
                rounds = Rounds(pair, host, tenant, rules)
                try:
                    return self._run_beside_others(rounds)
                finally:  # Even if it was accepted: it may have fallen back on a slower kernel.
                    if pair.candidate.was_killed or pair.referee.was_killed:
                        raise Interrupted("one of its processes was killed")
        except (RefereeFailure, SandboxFailure) as failure:
            if tenant.had_company:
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
            if rounds.tenant.had_company and (refusal.verdict in OF_SCARCITY or self.device.is_nearly_full()):
                raise Crowded(str(refusal)) from None
            raise self._explained(refusal, rounds.candidate) from None
        finally:
            self.extensions = self.extensions or rounds.candidate.extensions
        self.device.note_needs(self.problem.source, max(record.call_bytes for record in records))
        if rounds.tenant.had_company and any(r.finding and r.finding.is_excused for r in records):
            raise Crowded("something else was using the GPU during the audit")
        return records

    def _explained(self, refusal: Refusal, candidate: CandidateLink) -> Refusal:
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
        rounds.tenant.hold("shared")
        rounds.tenant.referee = rounds.pair.referee
        self.progress("loading the problem")
        opened = rounds.referee.ask(terms_of(self.problem, rounds.rules, self.task.seed), Opened)
        self.progress("importing and compiling the submission")
        self._load(rounds.candidate, opened)
        self.is_loaded = True
        cases = declaration.sweep_on(host.device) if request.sweep else declaration.cases_on(host.device)
        records, untimed = list(map(CaseRecord, cases)), list(map(CaseRecord, declaration.untimed_cases))
        hidden = declaration.hidden_cases_on(host.device) if rounds.rules.strict else []
        Evaluation(rounds, timing, self.progress).run(records, untimed, hidden)
        return records

    def _load(self, candidate: CandidateLink, opened: Opened) -> None:
        request, declaration = self.task.request, self.problem.declaration
        entries, spec = declaration.submission_entries, None
        if not declaration.is_module:
            spec = spec_of(request.problem, declaration.cases_on(self.device.host.device))
        self.extracted = candidate.extract(
            Extract(source=request.source, entries=[SOLUTION_CLASS, *entries] if spec else entries)
        )
        load = Load(
            code=self.extracted.code,
            entries=entries,
            problem_code=opened.public_code,
            default_dtype=opened.default_dtype,
            modules=declaration.modules,
            spec=spec,
        )
        candidate.load(load, self.task.team)
