"""Large reference modules, which take seconds to construct, and so are kept between evaluations.

A kept module must be the one that a new referee would construct, or a replay would differ. So a large
module's seed is a constant. Any other module's comes from the evaluation's secret, as all inputs do.
"""

import copy
import math
import types
from dataclasses import dataclass, replace
from typing import Any

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.candidate_messages import ConstructModule
from kerneljudge_sandbox.runtime.weights import weight_bytes_of

LARGE_MODULE_SEED = 0
_LARGE_ELEMENTS = 1 << 24
_MAX_KEPT_BYTES = 8 << 30


class ModuleIsLarge(BaseException):
    """The end of a construction that has proved large. The problem's code might catch an `Exception`."""


class StoppingIfLarge(torch_internals.OperatorInterceptor):
    """A context that raises `ModuleIsLarge` before the tensors that are created in it become large."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._elements = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        if torch_internals.returns_new_tensors(func):
            size = torch_internals.named_arguments(func, args, kwargs or {}).get("size")
            self._elements += math.prod(size) if isinstance(size, list) else 0
            if self._elements >= _LARGE_ELEMENTS:
                raise ModuleIsLarge
        return self.run_operator(func, args, kwargs or {})


@dataclass(frozen=True)
class ConstructedModule:
    """A reference module on the device, and what a candidate needs in order to construct its own."""

    model: Any
    instruction: ConstructModule
    tensors: list[torch.Tensor]
    """The tensors among the constructor's arguments, which have no slots yet."""
    is_cast: bool


class KeptModule:
    """A copy of the first large module that this referee has constructed, as it was before any call."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._key: object = None
        self._module: ConstructedModule | None = None

    def keep(self, key: object, module: ConstructedModule) -> None:
        """Keep a copy of the module, unless one is kept already or this one cannot be copied whole."""
        size_bytes = weight_bytes_of(module.model)
        if self._module or not 0 < size_bytes <= _MAX_KEPT_BYTES or _has_closures(module.model):
            return
        try:
            self._module = replace(module, model=copy.deepcopy(module.model))
        except Exception:  # noqa: BLE001 - the problem's attributes may be anything, and memory may be short
            return
        self._key, self.size_bytes = key, size_bytes

    def copy(self, key: object, names: dict[str, Any]) -> ConstructedModule | None:
        """A new copy of the module, if it was kept under that key. `names` are the problem's new globals."""
        if self._module is None or key != self._key:
            return None
        model = copy.deepcopy(self._module.model)
        for part in model.modules():  # The old classes would see the globals of an earlier evaluation.
            if type(part).__module__ == names["__name__"]:
                part.__class__ = names.get(type(part).__qualname__, type(part))
        return replace(self._module, model=model)


def _has_closures(model: torch.nn.Module) -> bool:
    """Whether an attribute or a hook is a closure, which in a copy would still refer to the original."""
    values = torch_internals.flatten([vars(part) for part in model.modules()])
    return any(isinstance(value, types.FunctionType) and value.__closure__ for value in values)
