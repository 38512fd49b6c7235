"""The work behind `problems check`: running a problem's reference alone, confined as in an evaluation."""

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_problems.check_report import CheckedCase, ProblemCheck
from kerneljudge_problems.parser import ProblemFile
from kerneljudge_problems.statement import describe_case
from kerneljudge_sandbox.ipc.referee_messages import (
    BeginCase,
    CaseBegun,
    CaseInspected,
    InspectCase,
    ProblemLoaded,
)
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.redaction import without_paths
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure, RefereeProxy
from kerneljudge_worker.rounds.rules import Rules, load_problem_instruction


def check_problem(
    name: str, problem: ProblemFile, device: SharedDevice, device_handle: DeviceHandle, seed: str
) -> ProblemCheck:
    """Have a referee inspect each case of the problem, and stop at the first that fails to run."""
    rules = Rules.of(SubmissionRequest(problem=name, source="pass"), problem)
    checked, failure, label = [], None, "Loading"
    processes = device.processes
    with device.pairs.open_new_referee(device_handle) as ready:
        referee = RefereeProxy(ready.process, device_handle)
        try:
            referee.ask(load_problem_instruction(problem, rules, seed), ProblemLoaded)
            for label, is_scored, case in _cases(problem, processes, seed):
                referee.ask(case, CaseBegun)
                findings = referee.ask(InspectCase(with_baselines=is_scored), CaseInspected).findings
                checked.append(CheckedCase(name=label, is_scored=is_scored, findings=findings))
        except RefereeFailure as error:
            failure = f"{label}: {without_paths(str(error), processes.private_folders)}"
    return ProblemCheck(problem=name, version=problem.version, cases=checked, failure=failure)


def _cases(problem: ProblemFile, processes: ProcessFactory, seed: str) -> list[tuple[str, bool, BeginCase]]:
    """Return each case's label, whether it is scored, and the instruction that begins it."""
    declared = problem.declaration
    return [
        *(
            (describe_case(case) or "The case", True, BeginCase(parameters=case))
            for case in declared.cases_on(processes.device)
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
            for case in declared.hidden_cases_on(processes.device, seed)
        ),
    ]
