"""The worker's side of a dry run, reduced to what the tests of its process need."""

from dataclasses import dataclass, field

from kerneljudge_problems import Problem
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.confinement.apply import landlock_abi
from kerneljudge_sandbox.confinement.policy import Limits, Policy
from kerneljudge_sandbox.confinement.seccomp import load_seccomp
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.ipc.candidate_messages import DONE, SubmissionFailed
from kerneljudge_sandbox.ipc.dry_run_messages import DRY_RUN_REPORT, DryRun, DryRunFinished
from kerneljudge_sandbox.ipc.extraction_messages import ExtractCode
from kerneljudge_sandbox.supervisor.launcher import deadline_after


@dataclass
class Outcome:
    finished: DryRunFinished
    reports: list = field(default_factory=list)
    files: list = field(default_factory=list)


def policy():
    offered = {"rlimits": True, "landlock": landlock_abi(), "seccomp": load_seccomp()}
    return Policy(
        layers=frozenset(layer for layer, present in offered.items() if present),
        limits=Limits(memory_mb=4096, scratch_mb=512, processes=64, output_mb=8),
        readable=toolchain.readable_paths(),
        gpu_files=[],
    )


def dry_run(process, source, problem_code, build=None, **options):
    """Take the process through a dry run. `build` returns the reply to a build, and then its files."""
    options = {"problem": Problem(), "parameters": {}} | options
    channel, deadline, reports = process.channel, deadline_after(120, "the dry run"), []
    entries = options["problem"].submission_entries
    channel.receive(DONE, deadline)
    channel.send(ExtractCode(source=source, entries=entries))
    if isinstance(extracted := channel.receive(DRY_RUN_REPORT, deadline), SubmissionFailed):
        return Outcome(DryRunFinished(failure=extracted))
    channel.send(DryRun(problem_code=problem_code, code=extracted.code, entries=entries, **options))
    while True:
        received = channel.receive_with_files(DRY_RUN_REPORT, deadline)
        if isinstance(received.message, DryRunFinished):
            return Outcome(received.message, reports, received.files)
        reports.append(received.message)
        if isinstance(received.message, BuildExtension):
            channel.send(*build(received.message))
