"""One call as the referee holds it, and how its tensors lie in the arena."""

from dataclasses import dataclass

import torch

from kerneljudge_problems import Tolerance
from kerneljudge_problems.declaration import Arrangement
from kerneljudge_sandbox.ipc.candidate_messages import Call, TensorSlot
from kerneljudge_sandbox.ipc.referee_messages import Variant
from kerneljudge_sandbox.referee.module_state import State
from kerneljudge_sandbox.runtime.arena import as_tensor
from kerneljudge_sandbox.runtime.arguments import dtype_name

UNWRITTEN = 0xFF  # NaN in the usual floating-point types.
_ALIGNMENT_BYTES = 512  # As torch's allocator aligns tensors on a GPU.
_VECTOR_BYTES = 16
_PADDING = 3


@dataclass(frozen=True)
class ExpectedCall:
    """The referee's private copies of a call's inputs and of its right outputs."""

    call: Call
    variant: Variant
    inputs: list[torch.Tensor]
    """As bytes."""
    expected: list[torch.Tensor]
    tolerances: list[Tolerance]
    writable: set[int]
    """The inputs that the reference changes too, and those that the problem lets a submission change."""
    state: State
    """Of the reference, before the call."""


class Layout:
    """Places tensors one after another."""

    def __init__(self) -> None:
        self.used_bytes = 0

    def place(self, tensor: torch.Tensor) -> TensorSlot:
        """A view that starts off a vector's boundary does so in the arena too."""
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        skew = int(tensor.storage_offset()) * tensor.element_size() % _VECTOR_BYTES
        slot = TensorSlot(
            offset=self.used_bytes + skew,
            size_bytes=(last + 1) * tensor.element_size() if tensor.numel() else 0,
            dtype=dtype_name(tensor.dtype),
            shape=list(tensor.shape),
            stride=list(tensor.stride()),
        )
        self.used_bytes += ((skew + slot.size_bytes) // _ALIGNMENT_BYTES + 1) * _ALIGNMENT_BYTES
        return slot


def bytes_of(tensor: torch.Tensor, slot: TensorSlot) -> torch.Tensor:
    return tensor.as_strided([slot.size_bytes // tensor.element_size()], [1]).view(torch.uint8)


def copies(inputs: list[torch.Tensor], call: Call) -> list[torch.Tensor]:
    return [as_tensor(data.clone(), slot) for data, slot in zip(inputs, call.inputs, strict=True)]


def arranged(tensor: torch.Tensor, arrangement: Arrangement) -> torch.Tensor:
    """The same values, lying otherwise in memory."""
    if arrangement == "transposed" and tensor.dim() >= 2:
        return tensor.mT.contiguous().mT
    if arrangement == "padded" and tensor.dim() >= 2:
        width = tensor.shape[-1]
        return _unwritten(tensor, *tensor.shape[:-1], width + _PADDING)[..., :width].copy_(tensor)
    if arrangement == "misaligned":
        return _unwritten(tensor, tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
    return tensor


def _unwritten(like: torch.Tensor, *shape: int) -> torch.Tensor:
    tensor = like.new_empty(shape)
    tensor.view(torch.uint8).fill_(UNWRITTEN)
    return tensor
