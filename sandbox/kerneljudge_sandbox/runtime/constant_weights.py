"""Varying the parameters and buffers that start as constants, while a module is being constructed.

A norm's ones and zeros would hide a kernel that ignores its weight or its bias. Each such tensor is varied
before any operator reads it, so a constructor that prepares its weights gets the varied values too. The
referee and the candidate use the same code, and so give matching tensors the same values.
"""

import contextlib
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.candidate_messages import ConstantWeight
from kerneljudge_sandbox.runtime.guarded_memory import NAN_BYTE, PoisonedMemory

_PERIOD = 4099  # A prime, after which the changes repeat.


@dataclass
class _Registered:
    """A tensor that some module has registered."""

    tensor: torch.Tensor
    is_buffer: bool
    position: int
    constant: float | None = None
    """The value that it had before it was varied."""
    varied: torch.Tensor | None = None
    """A copy of the values that it was given."""


class ConstantVariation(TorchFunctionMode):
    """The variation for one construction of a module. Construct the module inside `applying`.

    It varies the tensors that match `wanted`, or all if that is None. Tensors of the same size and value
    are told apart by their order of creation, unless they are to be varied `alike`.
    """

    def __init__(self, seed: int, wanted: list[ConstantWeight] | None, *, alike: bool) -> None:
        super().__init__()
        self._seed, self._alike = seed, alike
        self._wanted = None if wanted is None else {self._key(weight) for weight in wanted}
        self._sizes_and_values = {(weight.elements, weight.value) for weight in wanted or []}
        self._registered: dict[int, _Registered] = {}
        self._counts: Counter[tuple[bool, int]] = Counter()
        self._is_varying = False
        self._constants = wanted or []
        self._has_extra_parameter = False
        """Whether a parameter was like a wanted tensor, but came at another position."""

    @contextlib.contextmanager
    def applying(self) -> Iterator[None]:
        with (
            register_module_parameter_registration_hook(lambda _, __, t: self._register(t, is_buffer=False)),
            register_module_buffer_registration_hook(lambda _, __, t: self._register(t, is_buffer=True)),
            self,
        ):
            yield
        for registered in self._registered.values():
            self._vary(registered)

    @property
    def count(self) -> int:
        """The number of tensors that were varied."""
        return sum(registered.varied is not None for registered in self._registered.values())

    def varied_weights(self, model: object) -> list[ConstantWeight]:
        """The model's tensors that were varied, and have not been changed since."""
        named = (
            [*model.named_parameters(), *model.named_buffers()] if isinstance(model, torch.nn.Module) else []
        )
        return [
            _describe(found, found.constant, name)
            for name, tensor in named
            if (found := self._registered.get(id(tensor)))
            and found.constant is not None
            and _is_intact(found)
        ]

    def matches(self, model: object) -> bool:
        """Whether just the wanted tensors were varied, under the same names."""
        return not self._has_extra_parameter and self.varied_weights(model) == self._constants

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        if not torch.compiler.is_compiling() and not self._is_varying:
            for argument in [*args, *(kwargs or {}).values()]:
                for item in argument if isinstance(argument, list | tuple) else [argument]:
                    if id(item) in self._registered:
                        self._vary(self._registered[id(item)])
        return func(*args, **(kwargs or {}))

    def _register(self, tensor: torch.Tensor | None, *, is_buffer: bool) -> None:
        if tensor is None or is_lazy(tensor) or id(tensor) in self._registered:
            return
        if tensor.is_floating_point() and tensor.element_size() > 1 and tensor.layout == torch.strided:
            self._counts[is_buffer, tensor.numel()] += 1
            registered = _Registered(tensor, is_buffer, self._counts[is_buffer, tensor.numel()])
            self._registered[id(tensor)] = registered
            self._vary(registered)

    def _vary(self, registered: _Registered) -> None:
        """Vary the tensor, if it is a wanted constant now."""
        self._is_varying = True
        try:
            tensor = registered.tensor.data
            if (value := _constant_of(tensor, registered.is_buffer)) is None or _is_intact(registered):
                return
            weight = _describe(registered, value)
            if self._wanted is None or self._key(weight) in self._wanted:
                changes = self._changes(weight).to(tensor.device).view(tensor.shape)
                tensor.copy_(tensor * (1 - changes) if value else changes)
                registered.constant, registered.varied = value, tensor.clone()
            elif not registered.is_buffer and (weight.elements, value) in self._sizes_and_values:
                self._has_extra_parameter = True
        finally:
            self._is_varying = False

    def _key(self, weight: ConstantWeight) -> tuple[object, ...]:
        return weight.elements, weight.value, *(() if self._alike else (weight.is_buffer, weight.position))

    def _changes(self, weight: ConstantWeight) -> torch.Tensor:
        """For each element, a number from 1/8 to 1/2.

        A zero becomes that number, and any other value shrinks by that share. So a variance stays positive,
        and a rate of decay stays below 1.
        """
        digest = hashlib.sha256(repr((self._seed, self._key(weight))).encode()).digest()
        changes = numpy.random.default_rng(list(digest)).uniform(1 / 8, 1 / 2, _PERIOD)
        return torch.from_numpy(numpy.resize(changes.astype(numpy.float32), weight.elements))


def with_varied_constants(
    construct_model: Callable[[], Any], seed: int, *, alike: bool
) -> tuple[Any, list[ConstantWeight]]:
    """Construct a reference with all its constant weights varied, and return it and those weights."""
    variation = ConstantVariation(seed, None, alike=alike)
    with PoisonedMemory(NAN_BYTE), variation.applying():  # New memory would look like a constant of zero.
        model = construct_model()
    constants = variation.varied_weights(model)
    if len(constants) < variation.count:  # The others were no constants after all, and must be left alone.
        del model
        with PoisonedMemory(NAN_BYTE), ConstantVariation(seed, constants, alike=alike).applying():
            model = construct_model()
    return model, constants


def _describe(registered: _Registered, value: float, name: str = "") -> ConstantWeight:
    return ConstantWeight(
        name=name,
        is_buffer=registered.is_buffer,
        elements=registered.tensor.numel(),
        position=registered.position,
        value=value,
    )


def _constant_of(tensor: torch.Tensor, is_buffer: bool) -> float | None:
    """The value of all of the tensor's elements, rounded to bf16, or None if it is not one to vary."""
    if not tensor.numel() or not tensor.is_contiguous() or tensor.is_meta or torch_internals.is_capturing():
        return None
    flat = tensor.view(-1)
    first = float(flat[0])
    if not math.isfinite(first) or first != float(flat[-1]) or not bool((flat == first).all()):
        return None
    if is_buffer and len(flat) == 1 and first != 1:  # A setting such as an epsilon, or a counter.
        return None
    value = float(flat[0].bfloat16()) + 0.0  # The sum makes -0.0 a plain zero.
    return value if math.isfinite(value) else None


def _is_intact(registered: _Registered) -> bool:
    """Whether the tensor still has the values that it was given, in whatever type and on whatever device."""
    now, given = registered.tensor.data, registered.varied
    return given is not None and now.shape == given.shape and torch.equal(now, given.to(now))
