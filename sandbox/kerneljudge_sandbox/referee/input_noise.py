"""Noise of rounding size for a call's inputs."""

import torch

from kerneljudge_sandbox.referee.chunks import sample
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.runtime.arena import as_tensor

_SAMPLE = 4096
_FEW_VALUES = 4
_FP32_NOISE = 2**-18  # The rounding error of a long sum.
_TF32_NOISE = 2**-9


class InputNoise:
    """The source of noisy copies of one call's inputs.

    With `is_coarse`, fp32 inputs get the noise of TF32. Integers, fp8, masks and constants count as exact.
    """

    def __init__(self, call: ExpectedCall, device: str, *, is_coarse: bool) -> None:
        self._call = call
        self.generator = torch.Generator(device).manual_seed(call.spec.seed ^ 1)
        self._ranges: dict[int, tuple[float, float]] = {}
        """For each input that gets noise, the lowest and the highest factor."""
        for number, (data, slot) in enumerate(zip(call.inputs, call.spec.inputs, strict=True)):
            tensor = as_tensor(data, slot)
            if not tensor.is_floating_point() or tensor.element_size() < 2:
                continue
            values = sample(tensor, _SAMPLE).cpu()
            if len(values.unique()) <= min(_FEW_VALUES, len(values) - 1):
                continue
            size = max(torch.finfo(tensor.dtype).eps, _TF32_NOISE if is_coarse else _FP32_NOISE)
            # Whole numbers may be cast to indices, which a smaller magnitude would change.
            are_whole = bool((values == values.round()).all())
            self._ranges[number] = (1 if are_whole else 1 - size, 1 + size)

    @property
    def changes_nothing(self) -> bool:
        return not self._ranges

    def noisy_inputs(self) -> list[torch.Tensor]:
        inputs = []
        for number, (data, slot) in enumerate(zip(self._call.inputs, self._call.spec.inputs, strict=True)):
            copy = data.clone()
            if number in self._ranges:
                values = copy.view(getattr(torch, slot.dtype))
                factors = torch.empty_like(values, dtype=torch.float32)
                values.mul_(factors.uniform_(*self._ranges[number], generator=self.generator))
            inputs.append(as_tensor(copy, slot))
        return inputs
