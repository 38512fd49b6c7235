"""The object that installs the hooks of every back end, and that they report to."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from functools import partial

from kerneljudge.models.files import SUBMISSION_FILE
from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters.backends.registry import BACKENDS
from kerneljudge_sandbox.adapters.triton_internals.errors import failed_line
from kerneljudge_sandbox.candidate.compilation.after_import import AfterImport
from kerneljudge_sandbox.candidate.compilation.compile_errors import BuildError, ErrorLocator
from kerneljudge_sandbox.candidate.compilation.compiler_programs import hook_compiler_programs
from kerneljudge_sandbox.candidate.compilation.extensions import ExtensionHooks, ExtensionListener
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.compilation.reporter import BuildReporter
from kerneljudge_sandbox.candidate.compilation.triton import TritonHooks
from kerneljudge_sandbox.runtime.tracebacks import describe_exception

_FRONT_ENDS = tuple(f"{name}." for backend in BACKENDS for name in backend.front_end)


class CompileHooks:
    """The hooks of one process. It is the `CompileListener` of the back ends."""

    def __init__(
        self, reporter: BuildReporter, ownership: KernelOwnership, on_load: ExtensionListener, device: Device
    ) -> None:
        self._reporter = reporter
        self._ownership = ownership
        self._origins = ownership.origins
        self.locator = ErrorLocator()
        self.triton = TritonHooks(reporter, ownership, device)
        self._extensions = ExtensionHooks(reporter, self._origins, self.locator, on_load)
        self._raised: list[tuple[BaseException, str | None]] = []
        """The exceptions of the back ends' compilers, each with its located log if it has one."""
        self._failed_log: str | None = None
        """The log of the latest compiler, if that failed without raising."""

    def install_torch_and_triton(self) -> None:
        """Install the hooks that work without a GPU, as in a dry run."""
        self._origins.start()
        self._extensions.install()
        self.triton.install()

    def install(self) -> None:
        self.install_torch_and_triton()
        hook_compiler_programs(self, partial(self._origins.is_own_caller, through_loaders=False))
        imports = AfterImport()
        for backend in BACKENDS:
            for module, hook in backend.hooks.items():
                imports.add_hook(module, hook, self)
            for module in backend.imports if backend.is_optional else ():
                imports.add_context(module, self._reporter.compiling)
        imports.install()

    def is_compile_error(self, error: BaseException) -> bool:
        """Whether a compiler raised the error, or has failed just before it."""
        if isinstance(error, BuildError) or self.triton.raised(error) or self._failed_log:
            return True
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        places = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}." for frame in frames)
        return any(error is raised for raised, _ in self._raised) or any(
            place.startswith(_FRONT_ENDS) for place in places
        )

    def describe(self, error: BaseException) -> str:
        """The error's message, with the submission's lines in a compiler's log."""
        log = next((log for raised, log in self._raised if error is raised), None)
        place = self.locator.locate_function(*line) if (line := failed_line(error)) else None
        message = self.locator.shorten_paths(describe_exception(error, SUBMISSION_FILE, log, place))
        return f"{message}\n{self._failed_log}" if self._failed_log else message

    @contextlib.contextmanager
    def compiling(self, source: str | None = None) -> Iterator[None]:
        self.forget_failure()
        try:
            with self._reporter.compiling():
                yield
        except Exception as error:
            # It is not wrapped, because tuners and submissions catch some by type.
            self._raised.append((error, self.locator.locate_exception(error, source)))
            self._reporter.report_error(error, self.describe(error))
            raise

    def record_failure(self, log: str, source: str | None = None) -> None:
        self._failed_log = self.locator.locate(log, source=source)
        self._reporter.report_error(BuildError(self._failed_log))

    def forget_failure(self) -> None:
        """Take a compiler's failure as dealt with, since the submission has gone on without it."""
        self._failed_log = None

    def add_kernel(self, name: str, *, is_own: bool) -> None:
        self._ownership.add_kernel(name, is_own=is_own)

    def suffix_for(self, name: str, *, is_own: bool) -> str:
        return self._ownership.suffix_for(name, is_own=is_own)

    def add_library(self, path: str) -> None:
        self._origins.add_library(path)

    def is_own_function(self, function: Callable[..., object]) -> bool:
        return self._origins.is_own_function(function)

    def is_own_caller(self) -> bool:
        return self._origins.is_own_caller()

    def generating_for(self, function: Callable[..., object]) -> contextlib.AbstractContextManager[None]:
        return self._origins.generating_for(function)
