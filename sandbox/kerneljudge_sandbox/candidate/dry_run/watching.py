"""Watching the submission's Python for whatever could go differently in a candidate.

This finds accidents, and is no defence: a submission that evades it can only get itself refused.
"""

import builtins
import contextlib
import random
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import numpy

from kerneljudge_sandbox.adapters.fake_gpu.doubt import Doubt
from kerneljudge_sandbox.adapters.patching import replaced

_PREDICTABLE_MODULES = frozenset(
    "__future__ abc collections contextlib copy dataclasses enum functools inspect itertools json math numpy "
    "operator os pathlib random re sys textwrap torch triton typing warnings".split()
)
_NEW_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn")
_CALLING_MODULE = "kerneljudge_sandbox.runtime.calls"


class Watcher:
    """The source of doubts about the code in the scratch folder: its imports, processes and caught errors."""

    def __init__(self, doubt: Doubt) -> None:
        self._doubt = doubt
        self._scratch = f"{Path.cwd()}/"
        self._is_watching = False
        sys.addaudithook(self._audit)

    @contextlib.contextmanager
    def watching(
        self, modules: Collection[str], is_certain: Callable[[BaseException], bool]
    ) -> Iterator[None]:
        """Watch the block, which may import the problem's `modules`, and raise or catch certain errors."""
        import_module, generators = builtins.__import__, _generator_states()

        def importing(name: str, names: Any = None, *args: Any, **kwargs: Any) -> object:
            package = name.partition(".")[0]
            if self._is_watched(sys._getframe(1)) and package not in {*_PREDICTABLE_MODULES, *modules}:
                self._doubt.add(f"an import of {package}")
            return import_module(name, names, *args, **kwargs)

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            is_error = event == "exception" and not issubclass(argument[0], StopIteration | GeneratorExit)
            if is_error and not is_certain(argument[1].with_traceback(argument[2])):
                self._doubt.add(f"a {argument[0].__name__}")
            frame.f_trace_lines = False
            return trace if self._is_watched(frame) else None

        try:
            with replaced(builtins, "__import__", importing), self._switched(trace):
                yield
        finally:
            if _generator_states() != generators:
                self._doubt.add("a random number")

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """A context for Triton's compiler, which starts programs and which tracing would slow."""
        return self._switched(None)

    def is_from_plain_python(self, error: BaseException) -> bool:
        """Whether it was raised by the watched code, by our call of that, or by Triton's Python."""
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        module = str(frame.f_globals.get("__name__"))
        is_tritons = module.startswith("triton.") or frame.f_code.co_name == "dynamic_func"
        return self._is_watched(frame) or is_tritons or module == _CALLING_MODULE

    @contextlib.contextmanager
    def _switched(self, tracer: Any) -> Iterator[None]:
        before = sys.gettrace(), self._is_watching
        sys.settrace(tracer)
        self._is_watching = tracer is not None
        try:
            yield
        finally:
            sys.settrace(before[0])
            self._is_watching = before[1]

    def _is_watched(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename.startswith(self._scratch)

    def _audit(self, event: str, arguments: tuple[object, ...]) -> None:
        if not self._is_watching:
            return
        if event in _NEW_PROCESS_EVENTS:  # Such as a compiler, whose work would be lost.
            self._doubt.stop("another process")
        if event == "ctypes.dlopen" or (event == "open" and str(arguments[0]).startswith("/dev/")):
            self._doubt.add("a library or a device file")


def _generator_states() -> object:
    _, keys, *rest = numpy.random.get_state()
    return random.getstate(), numpy.asarray(keys).tobytes(), rest
