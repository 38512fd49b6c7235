"""Watching a call on the CPU, where a kernel is a launch of Triton's interpreter or a call into C++.

Times are of the process's use of the CPU, so that waiting for a core on a busy host changes no share.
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
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from kerneljudge_sandbox.candidate.backends.ownership import is_own_function
from kerneljudge_sandbox.candidate.trace.gpu import Launch, tally
from kerneljudge_sandbox.ipc.candidate_messages import Launches

T = TypeVar("T")

_ONLY_PREPARES = frozenset(
    "empty empty_like empty_strided new_empty zeros zeros_like new_zeros zero_ ones ones_like new_ones "
    "full full_like new_full fill_ clone copy_ _to_copy _local_scalar_dense".split()
)


class CpuWatcher:
    def __init__(self) -> None:
        self._launches: list[Launch] | None = None
        self._watching_us = 0.0
        self._writers: set[str] = set()
        self._operators: set[str] = set()
        self._watch_interpreter()

    def watch(self, call: Callable[[], T]) -> tuple[T, list[Launches]]:
        self._launches, self._watching_us = [], 0.0
        started = time.process_time()
        returned = call()
        total_us = _us_since(started) - self._watching_us
        launches, self._launches = self._launches, None
        rest_us = max(total_us - sum(launch.time_us for launch in launches), 0)
        return returned, tally([*launches, Launch("PyTorch and Python", False, rest_us)])

    def add_triton_kernel(self, source: object, name: str) -> None:
        """Nothing is compiled for the interpreter."""

    def add_extension(self, path: Path, module: object) -> None:
        members = vars(module).values() if isinstance(module, types.ModuleType) else []
        for owner in (module, *(member for member in members if isinstance(member, type))):
            for name, member in list(getattr(owner, "__dict__", {}).items()):
                is_function = type(member).__name__ in ("builtin_function_or_method", "instancemethod")
                if is_function and not name.startswith(("_pybind11_", "__init__")):
                    setattr(owner, name, self._watched(name, member))
        self._watch_operators(path)

    def _watch_operators(self, path: Path) -> None:
        """Those that the library registers with torch, whose names it therefore holds."""
        library = path.read_bytes()
        holds = functools.cache(lambda text: text.encode() in library)  # A namespace has many operators.
        for qualified in {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}:
            namespace, _, name = qualified.partition("::")
            if namespace != "aten" and holds(f"{namespace}\0") and holds(name):
                self._operators.add(qualified)
                packet = getattr(getattr(torch.ops, namespace), name)
                for operator in (packet, *(getattr(packet, overload) for overload in packet.overloads())):
                    operator._op = self._watched(qualified, operator._op)

    def _watched(self, name: str, function: Callable[..., object]) -> Callable[..., object]:
        """A function that only strings PyTorch's operators together is no kernel."""

        def watched(*args: Any, **kwargs: Any) -> object:
            if self._launches is None:
                return function(*args, **kwargs)
            launches, self._launches = self._launches, None
            started = time.process_time()
            try:
                with _Handiwork((args, kwargs), self._operators) as work:
                    called = time.process_time()
                    returned = function(*args, **kwargs)
                    own_us = max(_us_since(called) - work.handling_us, 0)
            finally:
                self._launches = launches
            if work.wrote(returned) or not work.delegated:
                self._writers.add(name)  # For good: with some inputs a kernel has nothing to change.
            launches.append(Launch(name, name in self._writers, own_us))
            self._watching_us += _us_since(started) - own_us - work.operators_us
            return returned

        return watched

    def _watch_interpreter(self) -> None:
        launch, set_grid = interpreter.GridExecutor.__call__, interpreter.interpreter_builder.set_grid_dim
        grid: list[int] = []

        def noting_grid(*sizes: int) -> None:
            grid[:] = sizes
            set_grid(*sizes)

        @functools.wraps(launch)
        def watched(executor: Any, *args: Any, **kwargs: Any) -> None:
            started = time.process_time()
            launch(executor, *args, **kwargs)
            if self._launches is not None and all(size > 0 for size in grid):
                kernel = executor.fn
                self._launches.append(Launch(kernel.__name__, is_own_function(kernel), _us_since(started)))

        interpreter.interpreter_builder.set_grid_dim = noting_grid
        interpreter.GridExecutor.__call__ = watched


class _Handiwork(TorchDispatchMode):
    """Finds whether a tensor's memory changes other than inside one of PyTorch's operators."""

    def __init__(self, arguments: object, own_operators: set[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._own_operators = own_operators
        self._digests: dict[int, tuple[torch.UntypedStorage, int]] = {}
        self._changed = False
        self.delegated = False
        self.operators_us = self.handling_us = 0.0
        self._remember(arguments)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports `torch._dynamo`, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        started = time.process_time()
        own = func.name().partition(".")[0] in self._own_operators
        self._changed = self._changed or own or self._differs((args, kwargs))
        called = time.process_time()
        returned = func(*args, **(kwargs or {}))
        operator_us = _us_since(called)
        self.delegated |= not (func.is_view or func.overloadpacket.__name__ in _ONLY_PREPARES)
        if not self._changed:
            self._remember((args, kwargs, returned))
        self.operators_us += 0 if own else operator_us
        self.handling_us += _us_since(started) - (operator_us if own else 0)
        return returned

    def wrote(self, returned: object) -> bool:
        seen = self._digests.values()
        return self._changed or self._differs(returned) or any(_digest(s) != before for s, before in seen)

    def _differs(self, values: object) -> bool:
        """Memory that no operator has made, as from `from_blob`, was filled by hand too."""
        return any(self._digests.get(s.data_ptr(), (s, None))[1] != _digest(s) for s in _storages(values))

    def _remember(self, values: object) -> None:
        self._digests |= {storage.data_ptr(): (storage, _digest(storage)) for storage in _storages(values)}


def _storages(values: object) -> list[torch.UntypedStorage]:
    storages = []
    for value in tree_leaves(values):
        with contextlib.suppress(AttributeError, RuntimeError):  # Not a tensor, or not a dense one.
            storages.append(value.untyped_storage())
    return storages


def _digest(storage: torch.UntypedStorage) -> int:
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


def _us_since(started: float) -> float:
    return max(time.process_time() - started, 0) * 1e6
