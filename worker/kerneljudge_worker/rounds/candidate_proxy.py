"""The worker's side of a candidate. Trusts nothing that it says, and keeps it frozen between orders."""

import time
from typing import TypeVar

from kerneljudge.models.results import Extension, Verdict
from kerneljudge_sandbox.confinement import linux
from kerneljudge_sandbox.ipc.candidate_messages import (
    CANDIDATE_REPORT,
    Build,
    CallsFinished,
    CandidateInstruction,
    Cause,
    CodeExtracted,
    Compiling,
    Construct,
    Constructed,
    Done,
    ErrorNoted,
    ExtractCode,
    LoadSubmission,
    RunCalls,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.channel import BadMessage, ChannelClosed
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.builds.service import MAX_LIBRARY_BYTES, Product
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.redaction import without_paths

R = TypeVar("R", Done, CodeExtracted, Constructed, CallsFinished)

_MAX_BUILDS = 100


class CandidateProxy:
    def __init__(self, process: ConfinedProcess, host: ProcessFactory, device_handle: DeviceHandle) -> None:
        self._process = process
        self._host = host
        self._device_handle = device_handle
        self._clock = device_handle.clock
        self._is_listening = True
        self._builds = self._built_bytes = 0
        self.caught_error: str | None = None
        """The first build or launch that failed, whether or not the submission went on."""
        self.caught_causes: set[Cause] = set()
        """Of all such errors."""
        self.failure: SubmissionFailed | None = None
        """What ended it, unless that was a crash or a limit."""
        self.extensions: list[Extension] = []
        self._team: str | None = None

    def extract(self, order: ExtractCode) -> CodeExtracted:
        return self._order(order, CodeExtracted, [])

    def load(self, load: LoadSubmission, team: str | None) -> None:
        """`team` is whose cached builds it may reuse."""
        self._team = team
        self._order(load, Done, [])

    def construct(self, constructor: Construct, files: list[int]) -> bool:
        """Whether it says that it has taken the reference's weights."""
        return self._order(constructor, Constructed, files).took_weights

    def run(self, run: RunCalls, files: list[int]) -> CallsFinished:
        """On the CPU a call's time is taken here, from the thaw to the next freeze."""
        started = time.perf_counter()
        ran = self._order(run, CallsFinished, files)
        outside_us = (time.perf_counter() - started) * 1e6
        reported = {"timed": len(ran.times_us), "watched": len(ran.kernels), "audited": len(ran.orders)}
        if any(
            count != (len(run.calls) if run_mode == run.run_mode else 0)
            for run_mode, count in reported.items()
        ):
            raise Refusal(
                Verdict.RULE_VIOLATION, "The submission's process reported on other calls than its own."
            )
        if sum(ran.times_us) > outside_us:
            raise Refusal(Verdict.RULE_VIOLATION, "The submission's process reported impossible times.")
        if self._host.gpu or not ran.times_us:
            return ran
        return CallsFinished(times_us=[outside_us / len(run.calls)] * len(run.calls))

    def stop_listening(self) -> None:
        """From now on it sees hidden cases, which it could describe in an error."""
        self._is_listening = False

    def close(self) -> None:
        self._process.close()

    def _order(self, order: CandidateInstruction, reply: type[R], files: list[int]) -> R:
        self._process.thaw()
        if not (isinstance(order, RunCalls) and order.run_mode in ("timed", "audited")):
            self._process.trace()  # It may start compilers. A timed call is traced only once it compiles.
        try:
            with (
                self._clock.charging(self._clock.running),
                self._clock.phase_timer.on(self._clock.phase_timer.phase),
            ):
                self._process.channel.send(order, *files, check_deadline=self._clock.check)
                return self._await(reply)
        except ChannelClosed:
            ending = self._process.ending()
            verdict = Verdict.RESOURCE_LIMIT if ending.exceeded else Verdict.RUNTIME_ERROR
            raise self._refusal(verdict, f"The submission's process {ending.describe()}") from None
        except BadMessage as error:
            message = f"The submission wrote to the evaluator's channel: it sent {error}."
            raise Refusal(Verdict.RULE_VIOLATION, message) from None
        finally:
            self._process.freeze()

    def _await(self, reply: type[R]) -> R:
        phase, check_deadline = self._clock.phase_timer.phase, self._clock.check
        while True:
            report = self._process.channel.receive(CANDIDATE_REPORT, check_deadline)
            if isinstance(report, reply):
                return report
            match report:
                case SubmissionFailed():
                    self.failure = report
                    raise self._refusal(Verdict(report.fault), report.message)
                case ErrorNoted():
                    self.caught_causes.add(report.cause)
                    if self._is_listening and self.caught_error is None:
                        self.caught_error = self._process.without_scratch(report.message)
                case Compiling():
                    self._process.trace()
                    self._clock.switch(self._clock.building if report.active else self._clock.running)
                    self._clock.phase_timer.switch("build" if report.active else phase)
                    check_deadline = self._give_way if report.active else self._clock.check
                case Build():
                    self._build(report)
                case _:
                    raise BadMessage("an answer out of turn")

    def _give_way(self) -> None:
        """Triton compiles in the candidate, perhaps for minutes. Others' timing must not wait for that."""
        self._clock.check()
        if self._device_handle.has_overstayed:
            self._process.freeze()
            self._device_handle.give_way()
            self._process.thaw()
            self._process.trace()

    def _build(self, build: Build) -> None:
        self._process.freeze()
        with self._device_handle.letting_go():
            # Whether a build is in the cache could tell a later submission about a hidden case.
            product = self._host.builds.build(build, self._clock, self._team, keep=self._is_listening)
        self._note_build(build, product)
        self._process.thaw()
        self._process.trace()
        if product.library is None:
            return self._process.channel.send(product.report, check_deadline=self._clock.check)
        with open(linux.file_in_memory("library"), "wb") as copy:  # Its own copy, to do with as it likes.
            copy.write(product.library)
            copy.seek(0)
            return self._process.channel.send(product.report, copy.fileno(), check_deadline=self._clock.check)

    def _note_build(self, build: Build, product: Product) -> None:
        self._builds += 1
        self._built_bytes += len(product.library or b"")
        if self._builds > _MAX_BUILDS or self._built_bytes > MAX_LIBRARY_BYTES:
            limit = f"{_MAX_BUILDS} extensions, or {MAX_LIBRARY_BYTES >> 20} MB of them"
            raise Refusal(Verdict.RESOURCE_LIMIT, f"The submission built more than {limit}.")
        if self._is_listening:
            report = product.report
            reason = report.reason and without_paths(report.reason, self._host.folders)
            self.extensions.append(
                Extension(name=build.name, headers=report.headers, reason=reason, cached=product.is_cached)
            )

    def _refusal(self, verdict: Verdict, message: str) -> Refusal:
        return Refusal(verdict, self._process.without_scratch(message))
