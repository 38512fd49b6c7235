"""Selections: a reference's calls of top-k, sort and argmax, which select among keys and return indices.

Where keys tie, or nearly do, more than one result is right. The re-check intercepts these operators, and
has them return another one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kerneljudge_sandbox.adapters import torch_internals

_SELECTING_MANY = ("topk", "sort", "argsort")
_SELECTING_ONE = ("argmax", "argmin", "max", "min")


@dataclass(frozen=True)
class KeySelection:
    """One call of such an operator. Its tensors are views, whose last dimension is the one selected along."""

    number: int
    """Its position among the selections of a run."""
    keys: torch.Tensor
    indices: torch.Tensor
    values: torch.Tensor | None
    dim: int
    """Where that dimension is in the operator's own tensors."""
    is_descending: bool
    is_sorted: bool
    is_stable: bool
    """Whether torch promises that the first of several equal keys comes first."""

    def ranking_keys(self) -> torch.Tensor:
        """The keys, changed so that the highest comes first. A NaN is above all others, as in torch."""
        keys = self.keys
        if not keys.is_floating_point():
            return keys.long() if self.is_descending else ~keys.long()
        keys = keys.nan_to_num(torch.inf, torch.inf, -torch.inf)
        return keys if self.is_descending else -keys

    def replace_result(self, indices: torch.Tensor) -> None:
        """Have the operator return these indices, and their keys."""
        self.indices.copy_(indices)
        if self.values is not None:
            self.values.copy_(self.keys.gather(-1, indices))

    def select_with_noise(self, generator: torch.Generator) -> None:
        """Select again with noise of one step in the keys, and with ties broken at random if torch may."""
        if self.is_stable or self.keys.device.type != generator.device.type:
            return
        order = torch.randperm(self.keys.shape[-1], generator=generator, device=self.keys.device)
        keys = self.ranking_keys()[..., order]
        if keys.is_floating_point():
            step = torch.finfo(keys.dtype).eps
            keys *= torch.empty_like(keys).uniform_(1 - step, 1 + step, generator=generator)
        self.replace_result(order[keys.topk(self.indices.shape[-1]).indices])


class SelectionInterceptor(torch_internals.OperatorInterceptor):
    """A context for one run, which gives each selection to the `handlers` before the reference sees it."""

    def __init__(self, *handlers: Callable[[KeySelection], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handlers = handlers
        self.count = 0
        """The number of those operators that have run."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        returned = self.run_operator(func, args, kwargs or {})
        name = torch_internals.operator_name(func)
        if name and name in _SELECTING_MANY + _SELECTING_ONE:
            self.count += 1
            given = torch_internals.named_arguments(func, args, kwargs or {})
            if selection := _as_selection(self.count, name, given, returned):
                for handler in self._handlers:
                    handler(selection)
        return returned


def a_step_up(keys: torch.Tensor) -> torch.Tensor:
    """The keys after a rounding error of their own type, which noise in the inputs may be too small for."""
    if not keys.is_floating_point():
        return keys
    return keys * (1 + torch.finfo(keys.dtype).eps * keys.sign())


def _as_selection(number: int, name: str, given: dict[str, Any], returned: Any) -> KeySelection | None:
    """The operator's call as a selection, or None if it returns no indices.

    Integer keys are exact, so they make a selection only if they have ties that torch may break either way.
    """
    keys, dim = given["self"], given.get("dim")
    is_stable = name in _SELECTING_ONE or bool(given.get("stable"))
    if (name in ("max", "min") and dim is None) or not keys.dim():
        return None
    if not keys.is_floating_point() and (is_stable or keys.long().sort(dim).values.diff(dim=dim).all()):
        return None
    values, indices = (None, returned) if name.startswith("arg") else returned
    if not indices.numel():
        return None
    if dim is None:
        keys, indices, dim = keys.flatten(), indices.view(1), 0

    def with_dim_last(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.movedim(dim, -1) if tensor.dim() == keys.dim() else tensor.unsqueeze(-1)

    return KeySelection(
        number=number,
        keys=with_dim_last(keys),
        indices=with_dim_last(indices),
        values=None if values is None else with_dim_last(values),
        dim=dim,
        is_descending=bool(name.endswith("max") or given.get("largest") or given.get("descending")),
        is_sorted=given.get("sorted", True),
        is_stable=is_stable,
    )
