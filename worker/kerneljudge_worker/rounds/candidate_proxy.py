"""The worker's proxy of a candidate process, which trusts nothing that the process reports."""

from typing import TypeVar

from kerneljudge.models.results import Extension, Verdict
from kerneljudge_sandbox.confinement import linux
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.ipc.candidate_messages import (
    CANDIDATE_REPORT,
    CallsFinished,
    CandidateInstruction,
    Cause,
    CodeExtracted,
    Compiling,
    ConstructModule,
    Done,
    ErrorRaised,
    ExportOutputs,
    ExtractCode,
    LoadSubmission,
    ModuleConstructed,
    OutputBlocks,
    RunCalls,
    SkipOwnKernels,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.channel import (
    BadMessage,
    ChannelClosed,
    DeadlineCheck,
    MessageWithFiles,
    close_files,
)
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.builds.service import MAX_LIBRARY_BYTES, BuildArtifact
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.redaction import without_paths

R = TypeVar("R", Done, CodeExtracted, ModuleConstructed, CallsFinished, OutputBlocks)

_MAX_BUILDS = 100


class CandidateProxy:
    """The sender of instructions to one candidate, which keeps it frozen between them.

    It validates every report, serves the candidate's builds, and raises each of its failures as a `Refusal`.
    """

    def __init__(
        self, process: ConfinedProcess, processes: ProcessFactory, device_handle: DeviceHandle
    ) -> None:
        self._process = process
        self._processes = processes
        self._device_handle = device_handle
        self._budgets = device_handle.budgets
        self._in_public_cases = True
        self._builds = self._built_bytes = 0
        self.caught_error: str | None = None
        """The error of the first build or launch that failed, whether or not the submission went on."""
        self.caught_causes: set[Cause] = set()
        """The causes of all such errors."""
        self.failure: SubmissionFailed | None = None
        """The report of the error that ended the submission, or None after a crash or a limit."""
        self.extensions: list[Extension] = []
        self._team: str | None = None

    def extract(self, instruction: ExtractCode) -> CodeExtracted:
        """Have the candidate take the code out of the submitted text."""
        return self._instruct(instruction, CodeExtracted, [])

    def load(self, load: LoadSubmission, team: str | None) -> None:
        """Have the candidate import the code. It may reuse the cached builds of `team`."""
        self._team = team
        self._instruct(load, Done, [])

    def construct(self, constructor: ConstructModule, files: list[int]) -> ModuleConstructed:
        """Have the candidate construct its model."""
        return self._instruct(constructor, ModuleConstructed, files)

    def skip_own_kernels(self) -> None:
        self._instruct(SkipOwnKernels(), Done, [])

    def run(self, run: RunCalls, files: list[int], while_waiting: DeadlineCheck) -> CallsFinished:
        """Have the candidate make the calls, and check that its report fits them."""
        ran = self._instruct(run, CallsFinished, files, while_waiting)
        if len(ran.kernels) != (len(run.calls) if run.run_mode == "profiled" else 0):
            raise Refusal(
                Verdict.RULE_VIOLATION, "The submission's process reported on other calls than its own."
            )
        return ran

    def export_outputs(self, first: int) -> MessageWithFiles[OutputBlocks]:
        """Ask for the blocks of memory under the outputs, from that index on. The caller closes the files."""
        return self._exchange(ExportOutputs(first=first), OutputBlocks, [], lambda: None)

    def stop_keeping_reports(self) -> None:
        """Stop keeping the candidate's errors and builds, in which it could describe a hidden case."""
        self._in_public_cases = False

    def close(self) -> None:
        self._process.close()

    def _instruct(
        self,
        instruction: CandidateInstruction,
        reply: type[R],
        files: list[int],
        while_waiting: DeadlineCheck = lambda: None,
    ) -> R:
        received = self._exchange(instruction, reply, files, while_waiting)
        close_files(received.files)
        return received.message

    def _exchange(
        self,
        instruction: CandidateInstruction,
        reply: type[R],
        files: list[int],
        while_waiting: DeadlineCheck,
    ) -> MessageWithFiles[R]:
        """Thaw the candidate, send the instruction, wait for its reply, and freeze it again."""
        self._process.thaw()
        if not (isinstance(instruction, RunCalls) and instruction.run_mode == "timed"):
            self._process.trace()  # It may start compilers. A timed call is traced only once it compiles.
        try:
            with (
                self._budgets.charging(self._budgets.running),
                self._budgets.phase_timer.measuring(self._budgets.phase_timer.phase),
            ):
                self._process.channel.send(instruction, *files, check_deadline=self._budgets.check)
                return self._await_reply(reply, while_waiting)
        except ChannelClosed:
            ending = self._process.wait_for_exit()
            verdict = Verdict.RESOURCE_LIMIT if ending.exceeded else Verdict.RUNTIME_ERROR
            raise self._refusal(verdict, f"The submission's process {ending.describe()}") from None
        except BadMessage as error:
            message = f"The submission wrote to the evaluator's channel: it sent {error}."
            raise Refusal(Verdict.RULE_VIOLATION, message) from None
        finally:
            self._process.freeze()

    def _await_reply(self, reply: type[R], while_waiting: DeadlineCheck) -> MessageWithFiles[R]:
        """Handle the candidate's other reports until one of the expected type arrives."""
        phase, is_compiling = self._budgets.phase_timer.phase, False

        def check_deadline() -> None:
            self._budgets.check()
            while_waiting()
            if is_compiling:
                self._yield_to_waiters()

        while True:
            received = self._process.channel.receive_with_files(CANDIDATE_REPORT, check_deadline)
            if isinstance(report := received.message, reply):
                return MessageWithFiles(report, received.files)
            close_files(received.files)
            match report:
                case SubmissionFailed():
                    self.failure = report
                    raise self._refusal(Verdict(report.fault), report.message)
                case ErrorRaised():
                    self.caught_causes.add(report.cause)
                    if self._in_public_cases and self.caught_error is None:
                        self.caught_error = self._process.without_scratch(report.message)
                case Compiling():
                    self._process.trace()
                    self._budgets.switch(self._budgets.building if report.active else self._budgets.running)
                    self._budgets.phase_timer.switch("build" if report.active else phase)
                    is_compiling = report.active
                case BuildExtension():
                    self._build(report)
                case _:
                    raise BadMessage("an answer out of turn")

    def _yield_to_waiters(self) -> None:
        """Let others use the device while Triton compiles in the candidate, which can take minutes."""
        if self._device_handle.should_yield:
            self._process.freeze()
            self._device_handle.yield_to_waiters()
            self._process.thaw()
            self._process.trace()

    def _build(self, build: BuildExtension) -> None:
        """Build an extension while the candidate is frozen and the device released, and send it back."""
        self._process.freeze()
        with self._device_handle.released():
            # Whether a build is in the cache could tell a later submission about a hidden case.
            artifact = self._processes.builds.build(
                build, self._budgets, self._team, keep=self._in_public_cases
            )
        self._record_build(build, artifact)
        self._process.thaw()
        self._process.trace()
        if artifact.library is None:
            return self._process.channel.send(artifact.report, check_deadline=self._budgets.check)
        with open(linux.file_in_memory("library"), "wb") as copy:  # The candidate can write to what it gets.
            copy.write(artifact.library)
            copy.seek(0)
            return self._process.channel.send(
                artifact.report, copy.fileno(), check_deadline=self._budgets.check
            )

    def _record_build(self, build: BuildExtension, artifact: BuildArtifact) -> None:
        self._builds += 1
        self._built_bytes += len(artifact.library or b"")
        if self._builds > _MAX_BUILDS or self._built_bytes > MAX_LIBRARY_BYTES:
            limit = f"{_MAX_BUILDS} extensions, or {MAX_LIBRARY_BYTES >> 20} MB of them"
            raise Refusal(Verdict.RESOURCE_LIMIT, f"The submission built more than {limit}.")
        if self._in_public_cases:
            report = artifact.report
            reason = report.reason and without_paths(report.reason, self._processes.private_folders)
            self.extensions.append(
                Extension(name=build.name, headers=report.headers, reason=reason, cached=artifact.is_cached)
            )

    def _refusal(self, verdict: Verdict, message: str) -> Refusal:
        return Refusal(verdict, self._process.without_scratch(message))
