"""Detection of a case whose expected output does not depend on its inputs."""

import torch

from kerneljudge_sandbox.referee.check.compare import compare
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, sample
from kerneljudge_sandbox.referee.expected_call import ExpectedCall

_SAMPLE = 1 << 20


class ConstantOutputDetector:
    """A comparison of a case's first expected outputs with its later ones, until one differs."""

    def __init__(self) -> None:
        self._first: list[torch.Tensor] = []
        self._calls = 0
        self._varies = False
        self.only_noise = False
        """Whether the outputs were found to be rounding errors around a constant."""

    @property
    def is_constant(self) -> bool:
        return self.only_noise or (self._calls > 1 and not self._varies)

    def observe(self, call: ExpectedCall) -> None:
        if call.variant != "given" or self._varies:
            return
        self._calls += 1
        samples = list(map(_summary, call.expected))
        if self._calls == 1:
            self._first = [part.cpu() for part in samples]  # On a GPU it could pin a large cached block.
        elif [part.shape for part in samples] != [part.shape for part in self._first]:
            self._varies = True
        else:
            pairs = zip(self._first, samples, call.tolerances, strict=True)
            self._varies = any(
                compare(first.to(part.device), part, tolerance, describe=False).mismatch
                for first, part, tolerance in pairs
            )


def _summary(output: torch.Tensor) -> torch.Tensor:
    """The output if it is small, and otherwise a sample with its largest value, which a sparse one needs."""
    if output.numel() <= _SAMPLE:
        return output
    values = sample(output, _SAMPLE)
    values[0] = ValueStats(chunks(output)).largest if values.is_floating_point() else values[0]
    return values
