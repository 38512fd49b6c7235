"""Replacements for torch's queries of the GPU, and for its compiler."""

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from kerneljudge_sandbox.adapters.fake_gpu.doubt import Doubt

_SAME_WITHOUT_A_GPU = ("device", "device_of")
_THE_GPU = [(name,) for name in (None, 0, "cuda", "cuda:0", torch.device("cuda"), torch.device("cuda", 0))]


def replace_device_queries(capability: int, doubt: Doubt) -> None:
    """Have `torch.cuda` give the answers that are known, and end the run at any other question."""
    for module in (torch.cuda, torch.cuda.memory, torch.accelerator):
        for name, value in list(vars(module).items()):
            is_own = str(getattr(value, "__module__", "")).startswith(module.__name__)
            if not is_own or name.startswith("_") or name in _SAME_WITHOUT_A_GPU:
                continue
            stop = doubt.stopping(f"{module.__name__}.{name}")
            if not inspect.isclass(value):
                setattr(module, name, stop)
            elif type(value) is type and not issubclass(value, BaseException):
                value.__new__ = stop  # type: ignore[method-assign]

    def answering(answer: object, *accepted: tuple[object, ...]) -> Callable[..., object]:
        def query(*args: object, **kwargs: object) -> object:
            return answer if args in ((), *accepted) and not kwargs else doubt.stop("another device")

        return query

    class Generators(tuple[object, ...]):
        __getitem__ = __len__ = doubt.stopping("the GPU's random generator")

    vars(torch.cuda).update(
        is_available=answering(True),
        device_count=answering(1),
        current_device=answering(0),
        empty_cache=answering(None),
        get_device_capability=answering(divmod(capability, 10), *_THE_GPU),
        synchronize=answering(None, *_THE_GPU),
        set_device=answering(None, *_THE_GPU),
        manual_seed=lambda seed: None,
        manual_seed_all=lambda seed: None,
        default_generators=Generators(),
        _exchange_device=answering(0, *_THE_GPU),
        _maybe_exchange_device=answering(0, *_THE_GPU),
        _lazy_init=doubt.stopping("the start of CUDA"),
    )


def replace_compiler(doubt: Doubt) -> None:
    """Make `torch.compile` leave functions as they are, and keep `torch._dynamo` from being imported.

    That takes seconds, and the meta kernels import it only to exempt themselves from it.
    """

    def uncompiled(function: Any = None, **_options: object) -> Any:
        doubt.add("torch.compile")
        return uncompiled if function is None else function

    def disable(function: Any = None, *_args: object, **_options: object) -> Any:
        return disable if function is None else function

    def missing(name: str) -> object:
        if name.startswith("__"):  # `inspect` looks at every module.
            raise AttributeError(name)
        doubt.stop("torch._dynamo")

    dynamo = types.ModuleType("torch._dynamo")
    vars(dynamo).update(disable=disable, __getattr__=missing)
    sys.modules[dynamo.__name__] = dynamo
    vars(torch).update(compile=uncompiled, _dynamo=dynamo)
