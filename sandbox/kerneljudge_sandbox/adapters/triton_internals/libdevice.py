"""Emulation of libdevice, CUDA's mathematical library, in Triton's interpreter, using torch's functions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy
import torch
import triton.language as tl
from triton.language.extra import libdevice as generic_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor "
    "fmod hypot isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan "
    "tanh trunc"
).split()
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME},
    **dict.fromkeys(["rint", "llrint", "nearbyint"], torch.round),
    **dict.fromkeys(["round", "llround"], lambda x: torch.trunc(x + 0.5 * x.sign())),
    **dict.fromkeys(["finite", "isfinited"], torch.isfinite),
    **dict.fromkeys(["div_rn", "fdiv_rn", "fdivide"], torch.div),
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "erfcx": torch.special.erfcx,
    "exp10": lambda x: 10**x,
    "fabs": torch.abs,
    "fma": lambda x, y, z: x * y + z,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "powi": torch.pow,
    "saturate": lambda x: x.clamp(0, 1),
}


def emulate_libdevice() -> None:
    """Install the emulation.

    Triton's own declarations still check the operands' types, so what a GPU refuses is refused here too.
    """
    semantic = TritonSemantic(interpreter.interpreter_builder)
    for name, declared in list(vars(cuda_libdevice).items()):
        if tl.core.is_builtin(declared):
            for module in (cuda_libdevice, generic_libdevice):
                setattr(module, name, functools.partial(declared, _semantic=semantic))
    interpreter.InterpreterBuilder.create_extern_elementwise = _call_libdevice


def _call_libdevice(
    _builder: object, _name: str, _path: str, symbol: str, operands: list[Any], *result: Any
) -> Any:
    """Compute a function of libdevice.

    `symbol` is as in C: `__nv_tanh`, `__nv_tanhf` or `__nv_fast_tanhf`.
    """
    name, dtype = symbol.removeprefix("__nv_").removeprefix("fast_"), result[0].scalar
    if (function := _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f"))) is None:
        raise NotImplementedError(f"the interpreter lacks libdevice's {symbol}")
    tensors = (torch.from_numpy(numpy.array(operand.data)) for operand in operands)
    values = function(*(tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors))
    return interpreter.TensorHandle(values.numpy().astype(interpreter._get_np_dtype(dtype)), dtype)
