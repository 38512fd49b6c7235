"""Emulation of bf16 and fp8 in Triton's interpreter.

NumPy lacks these types, so the interpreter keeps their bits in integers, and then computes on those integers.
Here each operation widens its operands to fp32 and rounds its result, as a GPU does.
"""

from collections.abc import Callable
from typing import Any

import numpy
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

_TORCH_TYPES = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_ARITHMETIC = "binary_op unary_op ternary_op create_fma create_rsqrt create_erf create_dot".split()


def emulate_narrow_floats() -> None:
    for name in _ARITHMETIC:
        setattr(InterpreterBuilder, name, _in_fp32(getattr(InterpreterBuilder, name)))
    InterpreterBuilder.cast_impl = lambda _, source, target: _cast(source, target.scalar)
    InterpreterBuilder.create_fp_to_fp = _cast_with_rounding
    InterpreterBuilder.get_bf16 = lambda builder, value: _cast(builder.get_fp32(value), tl.bfloat16)
    InterpreterBuilder.create_atomic_rmw = _refusing_narrow(InterpreterBuilder.create_atomic_rmw)
    reductions = interpreter.ReduceScanOpInterface
    reductions.apply = _reducing_in_fp32(reductions.apply)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, TensorHandle) and value.dtype.scalar.name.startswith(("bf16", "fp8"))


def _torch_type(dtype: Any) -> torch.dtype:
    if dtype.name not in _TORCH_TYPES:
        raise NotImplementedError(f"the interpreter has no {dtype.name}")
    return _TORCH_TYPES[dtype.name]


def _widened(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    bits = torch.from_numpy(numpy.array(value.data))
    return TensorHandle(bits.view(_torch_type(value.dtype.scalar)).float().numpy(), tl.float32)


def _cast(source: Any, target: Any) -> Any:
    """Cast to the nearest value of the target type. As on a GPU, fp8 saturates."""
    data, storage = _widened(source).data, interpreter._get_np_dtype(target)
    if not (target.is_bf16() or target.is_fp8()):
        return TensorHandle(data.astype(storage), target)
    dtype, values = _torch_type(target), torch.from_numpy(numpy.array(data, numpy.float32))
    if target.is_fp8():
        values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return TensorHandle(values.to(dtype).view(getattr(torch, storage.name)).numpy(), target)


def _cast_with_rounding(_builder: object, source: Any, target: Any, rounding: Any) -> Any:
    if rounding is not None and rounding.name != "RTNE":
        raise NotImplementedError("the interpreter rounds only to the nearest value")
    return _cast(source, target.scalar)


def _in_fp32(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an operation to compute in fp32.

    Its result has the type of the last operand, unless it is a comparison.
    """

    def widening(builder: object, *operands: Any) -> Any:
        if not any(map(_is_narrow, operands)):
            return operation(builder, *operands)
        result = operation(builder, *map(_widened, operands))
        if result.data.dtype == bool:
            return TensorHandle(result.data, tl.int1)
        last = [operand for operand in operands if isinstance(operand, TensorHandle)][-1]
        return _cast(result, last.dtype.scalar)

    return widening


def _reducing_in_fp32(apply: Callable[..., Any]) -> Callable[..., Any]:
    def widening(reduction: object, inputs: Any) -> Any:
        if not isinstance(inputs, tuple) or not any(
            _is_narrow(getattr(one, "handle", None)) for one in inputs
        ):
            return apply(reduction, inputs)  # For a single input, Triton calls this again with a tuple.
        wide = tuple(_tensor_as(one, tl.float32) if _is_narrow(one.handle) else one for one in inputs)
        return tuple(map(_tensor_as, apply(reduction, wide), (one.dtype for one in inputs)))

    return widening


def _tensor_as(tensor: Any, dtype: Any) -> Any:
    whole = tl.block_type(dtype, list(tensor.type.shape)) if tensor.type.is_block() else dtype
    return tl.tensor(_cast(tensor.handle, dtype), whole)


def _refusing_narrow(atomic: Callable[..., Any]) -> Callable[..., Any]:
    def refusing(builder: object, *operands: Any) -> Any:
        if any(map(_is_narrow, operands)):
            raise NotImplementedError("the interpreter has no atomic operations on bf16")
        return atomic(builder, *operands)

    return refusing
