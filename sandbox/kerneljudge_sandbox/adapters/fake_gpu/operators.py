"""The calls of torch that succeed on a GPU, with the same layouts, whenever they succeed on meta tensors.

torch's meta kernels leave out many checks and only estimate strides, so a call is in doubt unless it is
listed here.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from kerneljudge_sandbox.adapters.torch_internals import flatten


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


QUERIES = _names(
    "shape size dim ndim ndimension numel nelement __len__ stride is_contiguous dtype layout element_size "
    "itemsize nbytes is_floating_point is_complex is_sparse is_nested requires_grad requires_grad_ grad "
    "grad_fn is_leaf __hash__ _set_grad_enabled _parse_to _has_compatible_shallow_copy_type device"
)
"""The calls that neither read values nor make a tensor."""
_ANY_DTYPE = _names(
    "data detach view view_as reshape reshape_as flatten unflatten squeeze unsqueeze permute transpose t T "
    "mT movedim expand expand_as broadcast_to narrow select chunk split unbind __iter__ contiguous clone "
    "to cuda cpu float half bfloat16 double int long bool repeat empty empty_like empty_strided new_empty "
    "zeros zeros_like new_zeros ones ones_like new_ones zero_ zeros_ ones_ arange tensor randint"
)
_PRODUCTS = _names("mm bmm matmul __matmul__")
_FLOATING = _PRODUCTS | _names(
    "full full_like new_full fill_ constant_ rand rand_like randn randn_like uniform_ normal_ copy_ "
    "kaiming_uniform_ kaiming_normal_ add add_ __radd__ sub sub_ __rsub__ mul mul_ __rmul__ div div_ "
    "__rdiv__ __rtruediv__ neg abs exp log sqrt rsqrt square tanh sigmoid relu leaky_relu silu mish "
    "hardswish sum mean"
)
_LAYERS = re.compile(
    r"conv(_transpose)?\dd|linear|(batch|group|layer|instance)_norm|(adaptive_)?(avg|max)_pool\dd|"
    r"dropout|gelu|hardtanh|(log_)?softmax|logsumexp|clamp|min|max"
)
_WITH_BIAS = re.compile(r"conv(_transpose)?\dd|linear")
_USUAL_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True)
class TorchCall:
    """One call of a function, a method or a property of torch."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    def layer_signatures(self) -> list[str]:
        """For a layer, a text of its arguments, followed by those of the calls that are valid if it is."""
        if not _LAYERS.fullmatch(self.name):
            return []
        forms = [self.args]
        if _WITH_BIAS.fullmatch(self.name) and len(self.args) > 2:
            forms.append((*self.args[:2], None, *self.args[3:]))
        keywords = {key: _describe(value) for key, value in self.kwargs.items()}
        return [repr((self.name, list(map(_describe, args)), keywords)) for args in forms]

    def is_faithful(self, outputs: list[torch.Tensor], valid_layers: Collection[str]) -> bool:
        """Whether a GPU gives these outputs too. `valid_layers` are the signatures of the reference's."""
        tensors = self.tensors
        if self.kwargs.get("out") is not None or self.kwargs.get("pin_memory"):
            return False
        if self.name == "__getitem__":  # An index that is a tensor or a list is checked on the GPU.
            indices = self.args[1] if isinstance(self.args[1], tuple) else self.args[1:]
            return all(i is None or i is ... or isinstance(i, int | slice) for i in indices)
        if self.name in _ANY_DTYPE:
            return self.name != "zero_" or tensors[0].is_contiguous()
        if self.name == "add_" and tensors[0].dtype == torch.int64 and not tensors[0].dim():
            return len(tensors) == 1 and self.args[1:] == (1,)  # How a batch norm counts its batches.
        if self.name in _FLOATING:
            return self._has_plain_operands(outputs)
        signatures = self.layer_signatures()
        is_valid = bool(signatures) and signatures[0] in valid_layers
        return is_valid and all(tensor.is_contiguous() for tensor in tensors + outputs)

    def _has_plain_operands(self, outputs: list[torch.Tensor]) -> bool:
        """Whether all are of one usual floating type that can hold the scalars, in simple layouts."""
        tensors = self.tensors
        dtypes = {tensor.dtype for tensor in tensors + outputs}
        if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _USUAL_FLOATS:
            return False
        scalars = [value for value in flatten((self.args, self.kwargs)) if isinstance(value, int | float)]
        if any(torch.finfo(dtype).max < abs(value) < math.inf for value in scalars):
            return False
        if not self.name.endswith("_") or self.name.endswith("__"):  # Otherwise it is in place.
            return self.name in _PRODUCTS or all(tensor.is_contiguous() for tensor in tensors)
        target, *others = tensors
        return target.is_contiguous() and all(
            other.untyped_storage() is not target.untyped_storage() and _broadcasts_to(other, target)
            for other in others
        )


def tensors_in(values: object) -> list[torch.Tensor]:
    return [value for value in flatten(values) if isinstance(value, torch.Tensor)]


def _broadcasts_to(source: torch.Tensor, target: torch.Tensor) -> bool:
    sizes = zip(reversed(source.shape), reversed(target.shape), strict=False)
    return source.dim() <= target.dim() and all(size in (1, wanted) for size, wanted in sizes)


def _describe(value: object) -> object:
    return (value.dtype, tuple(value.shape), value.stride()) if isinstance(value, torch.Tensor) else value
