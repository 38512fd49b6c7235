"""Checking a problem by its reference alone, confined as in an evaluation."""

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_problems.check_report import CheckedCase, ProblemCheck
from kerneljudge_problems.parser import ProblemFile
from kerneljudge_problems.statement import describe_case
from kerneljudge_sandbox.ipc.referee_messages import BeginCase, CaseBegun, Inspect, Inspected, ProblemLoaded
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.readiness import await_ready
from kerneljudge_worker.redaction import without_paths
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure, RefereeProxy
from kerneljudge_worker.rounds.rules import Rules, terms_of


def check_problem(
    name: str, problem: ProblemFile, host: ProcessFactory, clock: TimeBudgets, seed: str
) -> ProblemCheck:
    rules = Rules.of(SubmissionRequest(problem=name, source="pass"), problem)
    checked, failure, doing = [], None, "Loading"
    with host.start_referee() as process:
        await_ready(process, "referee")
        referee = RefereeProxy(process, clock)
        try:
            referee.ask(terms_of(problem, rules, seed), ProblemLoaded)
            for doing, is_scored, case in _cases(problem, host):
                referee.ask(case, CaseBegun)
                findings = referee.ask(Inspect(with_baselines=is_scored), Inspected).findings
                checked.append(CheckedCase(name=doing, is_scored=is_scored, findings=findings))
        except RefereeFailure as error:
            failure = f"{doing}: {without_paths(str(error), host.folders)}"
    return ProblemCheck(problem=name, version=problem.version, cases=checked, failure=failure)


def _cases(problem: ProblemFile, host: ProcessFactory) -> list[tuple[str, bool, BeginCase]]:
    declared = problem.declaration
    return [
        *(
            (describe_case(case) or "The case", True, BeginCase(parameters=case))
            for case in declared.cases_on(host.device)
        ),
        *(
            (f"Untimed ({describe_case(case)})", False, BeginCase(parameters=case))
            for case in declared.untimed_cases
        ),
        *(
            (
                f"Hidden ({case.label})",
                False,
                BeginCase(parameters=case.parameters, arrangement=case.arrangement),
            )
            for case in declared.hidden_cases_on(host.device)
        ),
    ]
