"""A call with its expected outputs, and the layout of its tensors in the arena."""

import math
from dataclasses import dataclass, replace

import torch

from kerneljudge.models.results import Device
from kerneljudge_problems.declaration import Arrangement
from kerneljudge_sandbox.ipc.call_spec import CallSpec, TensorSlot
from kerneljudge_sandbox.ipc.referee_messages import Variant
from kerneljudge_sandbox.referee.check.tolerance import EXACT, OutputTolerance
from kerneljudge_sandbox.referee.module_state import ModuleState
from kerneljudge_sandbox.runtime.arena import as_tensor
from kerneljudge_sandbox.runtime.arguments import dtype_name, pack
from kerneljudge_sandbox.runtime.guarded_memory import GUARD_BYTES, NAN_BYTE

_ALIGNMENT_BYTES = 512  # As torch's allocator aligns tensors on a GPU.
_VECTOR_BYTES = 16
_PADDING = 3


@dataclass(frozen=True)
class ExpectedCall:
    """One call, with the referee's private copies of its inputs and its expected outputs."""

    spec: CallSpec
    """The part that the candidate is told."""
    variant: Variant
    inputs: list[torch.Tensor]
    """The inputs, as bytes."""
    expected: list[torch.Tensor]
    tolerances: list[OutputTolerance]
    writable: set[int]
    """The inputs that a submission may change: those that the reference changes, or the problem allows."""
    state: ModuleState
    """The reference's state before the call."""
    arena_bytes: int
    """How much of the arena its slots take. They begin at the arena's start, unless it is `moved`."""

    def copy_inputs(self) -> list[torch.Tensor]:
        """New tensors with the inputs' values and strides, which the caller may change."""
        pairs = zip(self.inputs, self.spec.inputs, strict=True)
        return [as_tensor(data.clone(), slot) for data, slot in pairs]

    def with_destinations(self, byte: int) -> "ExpectedCall":
        """The call with one more input, filled with that byte, for each output that the reference returns."""
        layout, returned = ArenaLayout(self.arena_bytes), len(self.expected) - len(self.spec.written)
        slots = [layout.place(output) for output in self.expected[:returned]]
        filled = [self.expected[0].new_full([slot.size_bytes], byte, dtype=torch.uint8) for slot in slots]
        numbers = list(range(len(self.inputs), len(self.inputs) + returned))
        return replace(
            self,
            spec=self.spec.model_copy(update={"inputs": self.spec.inputs + slots, "destinations": numbers}),
            inputs=self.inputs + filled,
            writable={*self.writable, *numbers},
            arena_bytes=layout.used_bytes,
        )

    def with_output_slots(self) -> "ExpectedCall":
        """The call with a slot for each expected output, after its inputs."""
        layout = ArenaLayout(self.arena_bytes)
        spec = self.spec.model_copy(update={"outputs": [layout.place(tensor) for tensor in self.expected]})
        return replace(self, spec=spec, arena_bytes=layout.used_bytes)

    def moved(self, by_bytes: int) -> "ExpectedCall":
        """The call with all of its slots that much further into the arena."""

        def move(slots: list[TensorSlot]) -> list[TensorSlot]:
            return [slot.model_copy(update={"offset": slot.offset + by_bytes}) for slot in slots]

        slots = {"inputs": move(self.spec.inputs), "outputs": move(self.spec.outputs)}
        return replace(self, spec=self.spec.model_copy(update=slots))

    def has_shapes(self, outputs: list[torch.Tensor]) -> bool:
        """Whether the tensors have the shapes of the expected outputs."""
        return [output.shape for output in outputs] == [output.shape for output in self.expected]


class ArenaLayout:
    """An allocator of arena slots, which places tensors one after another, with guard bands between them."""

    def __init__(self, used_bytes: int = GUARD_BYTES) -> None:
        self.used_bytes = used_bytes

    def place(self, tensor: torch.Tensor) -> TensorSlot:
        """A slot for the tensor. A view that is not aligned to 16 bytes is misaligned in the arena too."""
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        skew = int(tensor.storage_offset()) * tensor.element_size() % _VECTOR_BYTES
        slot = TensorSlot(
            offset=self.used_bytes + skew,
            size_bytes=(last + 1) * tensor.element_size() if tensor.numel() else 0,
            dtype=dtype_name(tensor.dtype),
            shape=list(tensor.shape),
            stride=list(tensor.stride()),
        )
        self.used_bytes += (
            math.ceil((skew + slot.size_bytes) / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES + GUARD_BYTES
        )
        return slot


def calibration_call(device: Device) -> ExpectedCall:
    """A call that negates one number in place, as `CALIBRATION_CALLEE` does."""
    x, layout = torch.rand(1, device=device), ArenaLayout()
    spec = CallSpec(arguments=pack([x], []), inputs=[layout.place(x)], outputs=[layout.place(x)], seed=0)
    return ExpectedCall(
        spec, "given", [bytes_of(x, spec.inputs[0])], [-x], [EXACT], {0}, [], layout.used_bytes
    )


def bytes_of(tensor: torch.Tensor, slot: TensorSlot) -> torch.Tensor:
    """A view of the bytes that the tensor spans, with any gaps between its elements."""
    return tensor.as_strided([slot.size_bytes // tensor.element_size()], [1]).view(torch.uint8)


def arranged(tensor: torch.Tensor, arrangement: Arrangement) -> torch.Tensor:
    """A tensor with the same values, laid out in memory as the arrangement says."""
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
    tensor.view(torch.uint8).fill_(NAN_BYTE)
    return tensor
