"""Inferring a submission's indices from an output that depends on them, such as `table[indices]`.

The reference is made to select each of the tied keys in turn, which shows what it returns for each index.
The submission's output is then looked up among those results. A wrong inference does no harm, since the
indices are checked against the keys, and the output against a run with them.
"""

import itertools
import math
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.referee.check.selections import KeySelection, a_step_up
from kerneljudge_sandbox.referee.chunks import real

_MAX_RUNS = 256
_MIN_MORE_CANDIDATES = 4  # Rounding can move a computed key by more than one step.
_MAX_HASHED_ELEMENTS = 1 << 24
_MIN_FOUND_SHARE = 0.5


@dataclass(frozen=True)
class _Layout:
    """The shape of a selection's indices as its operator returns them, and the dimension selected along."""

    shape: torch.Size
    dim: int

    def parts(self, output: torch.Tensor) -> torch.Tensor | None:
        """The part of the output that belongs to each index, as (*rows, index, element), if it has such."""
        output, shape, count = real(output), list(self.shape), self.shape.numel()
        if not output.numel():
            return None
        for start, end in itertools.combinations_with_replacement(range(output.dim() + 1), 2):
            if output.shape[start:end].numel() == count:
                by_index = output.reshape(output.shape[:start].numel(), count, -1).transpose(0, 1)
                return by_index.reshape(*shape, -1).movedim(self.dim, -2)
        if output.dim() < len(shape):
            return None
        shape[self.dim] = min(shape[self.dim], output.shape[self.dim])  # Only the first few may be used.
        fits = list(output.shape[: len(shape)]) == shape
        return output.reshape(*shape, -1).movedim(self.dim, -2) if fits else None


class IndexInference:
    """The inference for one selection, from those of the outputs that have a part for each index.

    `outputs` has the submission's and the reference's, by their number. While `needs_run`, the reference
    runs with `select_next` as its handler, and `add` gets its outputs.
    """

    def __init__(
        self, selection: KeySelection, outputs: dict[int, tuple[torch.Tensor, torch.Tensor]]
    ) -> None:
        self.selection_number = selection.number
        own_shape = selection.indices.movedim(-1, selection.dim).shape
        self._layout = _Layout(own_shape, selection.dim % len(own_shape))
        self._outputs = outputs
        fitting = {n: out for n, pair in outputs.items() if (out := self._layout.parts(pair[0])) is not None}
        # Floats are of use only if they are exact copies, so several would spoil each other's hashes.
        chosen = [n for n in fitting if not fitting[n].is_floating_point()] or list(fitting)[:1]
        self.output_numbers = [n for n in chosen if fitting[n].shape[:-1] == fitting[chosen[0]].shape[:-1]]
        self.needs_run = bool(chosen)
        self._width = fitting[chosen[0]].shape[-2] if chosen else 0
        self._candidates = _count_candidates(selection, self._width) if chosen else 0
        self._indices: list[torch.Tensor] = []
        self._hashes: list[torch.Tensor] = []

    def select_next(self, selection: KeySelection) -> None:
        """Have the selection return the indices of the best keys that no run has had yet.

        The first run starts with the worst candidate, so that it shows whether the indices matter at all.
        """
        if selection.number == self.selection_number:
            count = selection.indices.shape[-1]
            ranked = selection.ranking_keys().topk(max(self._candidates, count)).indices
            indices = ranked.roll(1 - len(self._hashes) * self._width, -1)[..., :count]
            selection.indices.copy_(indices)
            self._indices.append(indices[..., : self._width].clone())

    def add(self, answers: list[torch.Tensor]) -> None:
        hashes = self._hash([answers[n] for n in self.output_numbers])
        expected = [self._outputs[n][1] for n in self.output_numbers]
        if self._hashes or not torch.equal(hashes, self._hash(expected)):
            self._hashes.append(hashes)
        self.needs_run = 0 < len(self._hashes) * self._width < self._candidates

    def indices(self) -> torch.Tensor | None:
        """The indices that give the submission's outputs, or None if they are mostly not what a run gave."""
        if not self._hashes or len(self._hashes) != len(self._indices):
            return None
        hashes, indices = (
            torch.cat(runs, -1)[..., : self._candidates].roll(-1, -1)
            for runs in (self._hashes, self._indices)
        )
        known, order = hashes.contiguous().sort(stable=True)
        wanted, positions = self._hash([self._outputs[n][0] for n in self.output_numbers]).sort(stable=True)
        # Where several indices give equal parts, they are handed out in the order of their keys.
        repeats = torch.arange(self._width, device=wanted.device) - torch.searchsorted(wanted, wanted)
        places = (torch.searchsorted(known, wanted) + repeats).clamp(max=known.shape[-1] - 1)
        if (known.gather(-1, places) == wanted).float().mean() < _MIN_FOUND_SHARE:
            return None
        found = indices.gather(-1, order.gather(-1, places))
        return found.scatter(-1, positions, found)

    def _hash(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        """A number for each index, which is equal where the outputs' parts are. Large parts are sampled."""
        samples = [
            parts[..., :: math.ceil(parts.numel() / _MAX_HASHED_ELEMENTS)].double()
            for parts in map(self._layout.parts, outputs)
            if parts is not None
        ]
        bits = (torch.cat(samples, -1) + 0.0).view(torch.int64)  # The sum turns -0 into 0.
        generator = torch.Generator().manual_seed(0)
        factors = torch.randint(1 << 62, bits.shape[-1:], generator=generator, device="cpu") | 1
        return ((bits ^ bits >> 32) * factors.to(bits.device)).sum(-1).contiguous()


def _count_candidates(selection: KeySelection, width: int) -> int:
    """How many of a row's best keys to try: those that tie with the last one selected, and some more."""
    keys = selection.ranking_keys()
    last = keys.gather(-1, selection.indices[..., :width]).amin(-1, keepdim=True)
    tied = int((a_step_up(keys) >= last).sum(-1).max())
    return min(tied + max(width, _MIN_MORE_CANDIDATES), _MAX_RUNS * width, keys.shape[-1])
