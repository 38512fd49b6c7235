"""The dry run's entry point. It reports a failure only if a candidate on the GPU would report the same."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import torch

from kerneljudge_sandbox.adapters.fake_gpu.device import replace_compiler, replace_device_queries
from kerneljudge_sandbox.adapters.fake_gpu.doubt import Doubt
from kerneljudge_sandbox.adapters.fake_gpu.tensors import FakeTensors, preload_meta_kernels
from kerneljudge_sandbox.adapters.fake_gpu.triton_driver import replace_driver
from kerneljudge_sandbox.adapters.triton_internals.preload import capability_of
from kerneljudge_sandbox.candidate.compilation.compile_errors import BuildError
from kerneljudge_sandbox.candidate.compilation.compiled_files import MODULE_NAMES
from kerneljudge_sandbox.candidate.compilation.hooks import CompileHooks
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.compilation.reporter import BuildReporter
from kerneljudge_sandbox.candidate.compilation.triton_cache import pack_triton_cache
from kerneljudge_sandbox.candidate.dry_run.problem import ProblemFindings, examine_problem
from kerneljudge_sandbox.candidate.dry_run.watching import Watcher
from kerneljudge_sandbox.candidate.error_causes import cause_of
from kerneljudge_sandbox.candidate.extraction import extract
from kerneljudge_sandbox.candidate.failures import describe_failure
from kerneljudge_sandbox.candidate.loading import load_entry
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension, ExtensionBuilt
from kerneljudge_sandbox.ipc.candidate_messages import MAX_NAME_CHARS, Done, LoadSubmission, SubmissionFailed
from kerneljudge_sandbox.ipc.channel import Channel, MessageWithFiles
from kerneljudge_sandbox.ipc.dry_run_messages import DRY_RUN_INSTRUCTION, DryRun, DryRunFinished
from kerneljudge_sandbox.ipc.extraction_messages import ExtractCode
from kerneljudge_sandbox.runtime.arguments import DTYPES
from kerneljudge_sandbox.runtime.calls import SubmissionFault, construct
from kerneljudge_sandbox.runtime.importing import top_level_modules

_SPARE_BYTES = 1 << 30


def preload() -> None:
    """Do the one-off imports. The fork server of a GPU worker calls this."""
    preload_meta_kernels()


def main(channel: Channel) -> None:
    capability, doubt = capability_of(os.environ["TORCH_CUDA_ARCH_LIST"]), Doubt()
    replace_device_queries(capability, doubt)
    replace_compiler(doubt)
    trial = _Trial(channel, capability, doubt)
    channel.send(Done())
    while isinstance(instruction := channel.receive(DRY_RUN_INSTRUCTION), ExtractCode):
        try:
            channel.send(extract(instruction))
        except SubmissionFault as error:
            channel.send(SubmissionFailed(fault=error.fault, message=str(error)))
    findings = examine_problem(instruction, channel)
    finished = trial.run(instruction, findings) if findings else DryRunFinished(doubt="the problem's inputs")
    archive = pack_triton_cache()
    channel.send(finished, *([] if archive is None else [archive]))


class _Builds(BuildReporter):
    """The reporter of a dry run's builds, which also keeps the submission from calling what is built."""

    def __init__(self, channel: Channel, doubt: Doubt, watcher: Watcher) -> None:
        super().__init__(channel, "cuda")
        self._doubt = doubt
        self._watcher = watcher
        self.unloaded = 0
        """The number of extensions that were built and did not load, perhaps for lack of a GPU."""

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        with self._watcher.paused(), super().compiling():
            yield

    def request_build(self, build: BuildExtension) -> MessageWithFiles[ExtensionBuilt]:
        reply = super().request_build(build)
        self.unloaded += reply.message.error is None
        return reply

    def add_extension(self, path: Path, module: object) -> None:
        self.unloaded -= 1
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if isinstance(value, type):
                self._doubt.add("an extension's class")  # Its replacement lacks its attributes.
            if callable(value):
                setattr(module, name, self._doubt.stopping("a call of an extension"))


class _Trial:
    """One submission's import, construction and first call."""

    def __init__(self, channel: Channel, capability: int, doubt: Doubt) -> None:
        self._doubt = doubt
        self._watcher = Watcher(doubt)
        self._builds = _Builds(channel, doubt, self._watcher)
        ownership = KernelOwnership(CodeOrigins())
        self._hooks = CompileHooks(self._builds, ownership, self._builds.add_extension, "cuda")
        self._tensors = FakeTensors(doubt)
        self._is_loaded = False
        replace_driver(capability, doubt, self._builds.compiling)

    def run(self, run: DryRun, findings: ProblemFindings) -> DryRunFinished:
        self._hooks.install_torch_and_triton()
        modules = [*run.problem.modules, *top_level_modules(run.code.files), *MODULE_NAMES]
        self._tensors.valid_layers = findings.layers
        if findings.call_bytes is None:
            self._doubt.add("the reference")
        failure = None
        try:
            with self._tensors, self._watcher.watching(modules, self._is_certain):
                self._load_and_call(run, findings)
        except BaseException as error:  # noqa: BLE001 - a submission may raise anything, SystemExit too
            if self._is_certain(error):
                failure = describe_failure(error, "cuda", self._hooks)
            else:
                self._doubt.add(f"a {type(error).__name__}")
        # The size of the GPU is unknown, but the referee holds several copies of the reference's tensors.
        if self._tensors.allocated_bytes > 2 * findings.allocated_bytes + _SPARE_BYTES:
            self._doubt.add("memory that the GPU may lack")
        if self._builds.unloaded:
            self._doubt.add("an extension that does not load")
        input_bytes = findings.call.size_bytes
        return DryRunFinished(
            failure=None if self._doubt.reason else failure,
            doubt=self._doubt.reason and self._doubt.reason[:MAX_NAME_CHARS],
            is_loaded=self._is_loaded,
            call_bytes=findings.call_bytes or (input_bytes if input_bytes > _SPARE_BYTES else None),
            weight_bytes=findings.weight_bytes,
        )

    def _load_and_call(self, run: DryRun, findings: ProblemFindings) -> None:
        load = LoadSubmission(
            code=run.code,
            entries=run.entries,
            is_module=run.problem.is_module,
            problem_code=findings.public_code,
            default_dtype=findings.default_dtype,
            modules=run.problem.modules,
            spec=run.spec,
        )
        callee = load_entry(load, self._hooks.locator)
        self._is_loaded = True
        if not findings.has_exact_arguments:
            self._doubt.add("the problem's inputs")
        if run.problem.is_module:
            callee = construct(callee, findings.constructor.unpack())
            if isinstance(callee, torch.nn.Module):
                callee = callee.to("cuda", DTYPES[run.precision] if run.precision else None)
        if run.backward:  # The forward pass still compiles its kernels.
            self._doubt.add("gradients")
        with torch.no_grad():
            callee(*findings.call.unpack(), *findings.destinations.unpack())

    def _is_certain(self, error: BaseException) -> bool:
        """Whether a candidate that had come as far would get the same error."""
        if isinstance(error, SubmissionFault | BuildError):
            return True
        is_from_code = self._hooks.triton.raised(error) or self._watcher.is_from_plain_python(error)
        return is_from_code and cause_of(error, "cuda") == "code"
