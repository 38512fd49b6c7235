"""Kernel profiling on the CPU, where a kernel is a launch of Triton's interpreter or a call into C++.

Times are the process's CPU time, so that waiting for a core on a busy host changes no kernel's share.
"""

import contextlib
import ctypes
import functools
import time
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.adapters.triton_internals import interpreter
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.candidate.profiling.profiler import KernelLaunch, summarise_launches
from kerneljudge_sandbox.ipc.candidate_messages import KernelSummary

T = TypeVar("T")

_SETUP_OPERATORS = frozenset(
    "empty empty_like empty_strided new_empty zeros zeros_like new_zeros zero_ ones ones_like new_ones "
    "full full_like new_full fill_ clone copy_ _to_copy _local_scalar_dense".split()
)
"""The operators that only allocate, fill or copy, and so do not count as computing the result."""


class CpuProfiler:
    """The kernel profiler for the CPU, which wraps the interpreter and the functions of each extension."""

    def __init__(self, origins: CodeOrigins) -> None:
        self._is_own_function = origins.is_own_function
        self._launches: list[KernelLaunch] | None = None
        self._overhead_us = 0.0
        self._writers: set[str] = set()
        self._operators: set[str] = set()
        self._skips_own: Callable[[], bool] = lambda: False
        interpreter.after_each_launch(self._record_interpreted)

    def profile(self, call: Callable[[], T]) -> tuple[T, list[KernelSummary]]:
        self._launches, self._overhead_us = [], 0.0
        started = time.process_time()
        returned = call()
        total_us = _us_since(started) - self._overhead_us
        launches, self._launches = self._launches, None
        rest_us = max(total_us - sum(launch.time_us for launch in launches), 0)
        return returned, summarise_launches([*launches, KernelLaunch("PyTorch and Python", False, rest_us)])

    def add_extension(self, path: Path, module: object) -> None:
        members = vars(module).values() if isinstance(module, types.ModuleType) else []
        for owner in (module, *(member for member in members if isinstance(member, type))):
            for name, member in list(getattr(owner, "__dict__", {}).items()):
                is_function = type(member).__name__ in ("builtin_function_or_method", "instancemethod")
                if is_function and not name.startswith(("_pybind11_", "__init__")):
                    setattr(owner, name, self._profiled(name, member))
        self._profile_operators(path)

    def skip_own_kernels(self, when: Callable[[], bool]) -> None:
        """Skip the Triton kernels, and the extensions' functions as a whole, which then return None."""
        self._skips_own = when
        interpreter.skip_launches(lambda kernel: when() and self._is_own_function(kernel))

    def _profile_operators(self, path: Path) -> None:
        """Wrap the operators that a library has registered with torch: those whose names it contains."""
        library = path.read_bytes()
        holds = functools.cache(lambda text: text.encode() in library)  # A namespace has many operators.
        for qualified in torch_internals.operator_names():
            namespace, _, name = qualified.partition("::")
            if namespace != "aten" and holds(f"{namespace}\0") and holds(name):
                self._operators.add(qualified)
                torch_internals.wrap_operator(namespace, name, functools.partial(self._profiled, qualified))

    def _profiled(self, name: str, function: Callable[..., object]) -> Callable[..., object]:
        """Wrap an extension's function so that each call is recorded as a launch.

        A function that only chains PyTorch's operators does not count as the submission's own kernel.
        """

        def profiled(*args: Any, **kwargs: Any) -> object:
            if self._skips_own() and name in self._writers:
                return None
            if self._launches is None:
                return function(*args, **kwargs)
            launches, self._launches = self._launches, None
            started = time.process_time()
            try:
                with _WriteDetector((args, kwargs), self._operators) as work:
                    called = time.process_time()
                    returned = function(*args, **kwargs)
                    own_us = max(_us_since(called) - work.handling_us, 0)
            finally:
                self._launches = launches
            if work.wrote(returned) or not work.delegated:
                # It stays there, since with some inputs a kernel has nothing to change.
                self._writers.add(name)
            launches.append(KernelLaunch(name, name in self._writers, own_us))
            self._overhead_us += _us_since(started) - own_us - work.operators_us
            return returned

        return profiled

    def _record_interpreted(self, kernel: Callable[..., object], started: float) -> None:
        if self._launches is not None:
            is_own = self._is_own_function(kernel)
            self._launches.append(KernelLaunch(kernel.__name__, is_own, _us_since(started)))


class _WriteDetector(torch_internals.OperatorInterceptor):
    """A context that detects whether a tensor's memory changes outside PyTorch's operators."""

    def __init__(self, arguments: object, own_operators: set[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._own_operators = own_operators
        self._checksums: dict[int, tuple[torch.UntypedStorage, int]] = {}
        self._changed = False
        self.delegated = False
        """Whether one of PyTorch's operators has done any computing."""
        self.operators_us = self.handling_us = 0.0
        self._remember(arguments)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        started = time.process_time()
        own = func.name().partition(".")[0] in self._own_operators
        self._changed = self._changed or own or self._differs((args, kwargs))
        called = time.process_time()
        returned = func(*args, **(kwargs or {}))
        operator_us = _us_since(called)
        self.delegated |= not (func.is_view or func.overloadpacket.__name__ in _SETUP_OPERATORS)
        if not self._changed:
            self._remember((args, kwargs, returned))
        self.operators_us += 0 if own else operator_us
        self.handling_us += _us_since(started) - (operator_us if own else 0)
        return returned

    def wrote(self, returned: object) -> bool:
        """Whether the function has written to a tensor by itself."""
        seen = self._checksums.values()
        return self._changed or self._differs(returned) or any(_checksum(s) != before for s, before in seen)

    def _differs(self, values: object) -> bool:
        """Whether a tensor's memory differs from its recorded checksum.

        Memory that no operator made, as from `from_blob`, has none and so counts as written.
        """
        return any(self._checksums.get(s.data_ptr(), (s, None))[1] != _checksum(s) for s in _storages(values))

    def _remember(self, values: object) -> None:
        self._checksums |= {
            storage.data_ptr(): (storage, _checksum(storage)) for storage in _storages(values)
        }


def _storages(values: object) -> list[torch.UntypedStorage]:
    storages = []
    for value in torch_internals.flatten(values):
        with contextlib.suppress(AttributeError, RuntimeError):  # Not a tensor, or not a dense one.
            storages.append(value.untyped_storage())
    return storages


def _checksum(storage: torch.UntypedStorage) -> int:
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


def _us_since(started: float) -> float:
    return max(time.process_time() - started, 0) * 1e6
