"""Inferring a submission's indices from an output that depends on them, such as `table[indices] @ w`.

The reference is made to select each of the tied keys in turn, which shows what it returns for each index.
The submission's output is then looked up among those results. A wrong inference does no harm, since the
indices are checked against the keys, and the output against a run with them.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from kerneljudge_sandbox.referee.check.part_matching import (
    NearestMatch,
    Parts,
    are_mostly_found,
    are_tied,
    count_coordinates,
    match_equal,
)
from kerneljudge_sandbox.referee.check.selections import KeySelection, SelectionInterceptor, a_step_up
from kerneljudge_sandbox.referee.check.tolerance import OutputTolerance
from kerneljudge_sandbox.referee.chunks import real

_MAX_RUNS = 256
_MAX_RUNS_AT_TIED_PLACES = 64
_MIN_MORE_CANDIDATES = 4  # Rounding can move a computed key by more than one step.

RunReference = Callable[[SelectionInterceptor], list[torch.Tensor] | None]


class ComparedOutput(NamedTuple):
    """An output of the submission, and the reference's."""

    actual: torch.Tensor
    expected: torch.Tensor
    tolerance: OutputTolerance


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


class _Candidates:
    """The indices to try in each row, by rank: the reference's own `width`, and then the best of the rest."""

    def __init__(self, selection: KeySelection, width: int) -> None:
        self.key_shape, self._width = selection.keys.shape, width
        keys = selection.ranking_keys().reshape(-1, self.key_shape[-1])
        own = selection.indices.reshape(len(keys), -1)[:, :width]
        last = keys.gather(1, own).amin(1, keepdim=True)
        tied = (a_step_up(keys) >= last).sum(1, keepdim=True)
        self.count = min(int(tied.max()) + max(width, _MIN_MORE_CANDIDATES), _MAX_RUNS * width, keys.shape[1])
        """How many are tried: those that tie with the last one selected, and some more."""
        best = keys.topk(max(self.count, selection.indices.shape[-1])).indices
        is_own = torch.zeros_like(keys, dtype=torch.bool).scatter_(1, own, True).gather(1, best)
        others = best.gather(1, is_own.byte().argsort(stable=True))[:, : best.shape[1] - width]
        self.indices = torch.cat([own, others], 1)
        self.keys = keys.gather(1, self.indices[:, : self.count])
        # Of the keys that tie with the last one selected, some are selected and the others are left out.
        self._own_keys = self.keys[:, :width]
        self._tied_places = are_tied(self._own_keys, last).sum(1, keepdim=True)
        self._left_out = tied.clamp(max=self.count) - width
        if not selection.is_sorted:  # Any selected key may be in any place.
            self.keys = self.keys.minimum(last)

    def rotated(self, start: int) -> torch.Tensor:
        """All ranks, from `start` on."""
        ranks = torch.arange(self.indices.shape[1], device=self.indices.device)
        return ranks.roll(-start).expand_as(self.indices)

    def at_tied_places(self, run: int) -> torch.Tensor:
        """All ranks, with only those rotated that tie with the last one selected.

        That keeps each key in a place where it may be, which matters if a part is weighted by its place.
        """
        ranks, start, end = self.rotated(0), self._width - self._tied_places, self._width + self._left_out
        rotated = start + (ranks - start + run * self._tied_places) % (end - start)
        rotated = rotated.where((start <= ranks) & (ranks < end), ranks)
        by_key = torch.cat([self._own_keys.argsort(descending=True, stable=True), ranks[:, self._width :]], 1)
        return by_key.scatter(1, by_key, by_key.gather(1, rotated))

    def count_runs_at_tied_places(self, is_row_needed: torch.Tensor) -> int:
        """How many such runs it takes for each tied key of those rows to be selected."""
        runs = (self._left_out + self._tied_places - 1) // self._tied_places
        return min(int((runs[:, 0] * is_row_needed).max()), _MAX_RUNS_AT_TIED_PLACES)

    def known_parts(self, own: Parts) -> Parts:
        """A table of each candidate's part, in which only the reference's own are filled in."""
        missing = self.count - self._width
        return Parts(pad(own.hashes, (0, missing)), pad(own.points, (0, 0, 0, missing), value=torch.nan))

    def record(self, known: Parts, ranks: torch.Tensor, parts: Parts) -> None:
        """Fill in the parts from a run with those ranks.

        The reference's own are kept. A part may depend on its place, as on the expert whose group it is in.
        """
        ranks = ranks[:, : self._width]
        rows, places = ((self._width <= ranks) & (ranks < self.count)).nonzero(as_tuple=True)
        known.hashes[rows, ranks[rows, places]] = parts.hashes[rows, places]
        known.points[rows, ranks[rows, places]] = parts.points[rows, places]


class IndexInference:
    """The inference for one selection, from those of the `outputs` that have a part for each index."""

    def __init__(self, selection: KeySelection, outputs: dict[int, ComparedOutput]) -> None:
        self.selection_number = selection.number
        own_shape = selection.indices.movedim(-1, selection.dim).shape
        self._layout = _Layout(own_shape, selection.dim % len(own_shape))
        self._outputs = outputs
        fitting = {n: p for n, out in outputs.items() if (p := self._layout.parts(out.actual)) is not None}
        # Integers are exact, whereas each floating output has a tolerance of its own.
        chosen = [n for n in fitting if not fitting[n].is_floating_point()] or list(fitting)[:1]
        self.output_numbers = [n for n in chosen if fitting[n].shape[:-1] == fitting[chosen[0]].shape[:-1]]
        """The outputs that are used. There is nothing to infer if there are none."""
        self._width = fitting[chosen[0]].shape[-2] if chosen else 0
        self._is_floating = bool(chosen) and fitting[chosen[0]].is_floating_point()
        self._candidates: _Candidates | None = None

    def indices(self, run: RunReference, deadline: float) -> torch.Tensor | None:
        """The indices that give the submission's outputs, with -1 for a part that no run gave.

        Returns None if most parts are such. `run` runs the reference with an interceptor.
        """
        # The first run only shows whether the indices matter at all, so it starts with the worst candidate.
        answers = run(SelectionInterceptor(self._select_first)) if time.monotonic() < deadline else None
        if answers is None or (candidates := self._candidates) is None:
            return None
        own = self._parts([self._outputs[n].expected for n in self.output_numbers], candidates)
        first = self._parts([answers[n] for n in self.output_numbers], candidates)
        if torch.equal(first.hashes, own.hashes):
            return None
        known = candidates.known_parts(own)

        def try_each(orders: Iterable[torch.Tensor]) -> None:
            for ranks in orders:
                interceptor = SelectionInterceptor(functools.partial(self._select, candidates, ranks))
                if time.monotonic() > deadline or (answers := run(interceptor)) is None:
                    return
                parts = self._parts([answers[n] for n in self.output_numbers], candidates)
                candidates.record(known, ranks, parts)

        try_each(map(candidates.rotated, range(self._width, candidates.count, self._width)))
        submitted = self._parts([self._outputs[n].actual for n in self.output_numbers], candidates)
        found = self._match(submitted, known, candidates, deadline)
        if not are_mostly_found(found >= 0):
            return None
        if runs := candidates.count_runs_at_tied_places((found < 0).any(1)):
            try_each(map(candidates.at_tied_places, range(1, runs + 1)))
            found = _fuller_rows(found, self._match(submitted, known, candidates, deadline))
        indices = candidates.indices.gather(1, found.clamp(min=0)).where(found >= 0, -1)
        return indices.reshape(*candidates.key_shape[:-1], -1)

    def _select_first(self, selection: KeySelection) -> None:
        if selection.number == self.selection_number:
            self._candidates = _Candidates(selection, self._width)
            self._select(self._candidates, self._candidates.rotated(-1), selection)

    def _select(self, candidates: _Candidates, ranks: torch.Tensor, selection: KeySelection) -> None:
        if selection.number == self.selection_number and selection.keys.shape == candidates.key_shape:
            indices = candidates.indices.gather(1, ranks[:, : selection.indices.shape[-1]])
            selection.indices.copy_(indices.reshape(selection.indices.shape))

    def _parts(self, outputs: list[torch.Tensor], candidates: _Candidates) -> Parts:
        rows, device = len(candidates.keys), candidates.keys.device
        by_row = [
            parts.reshape(rows, self._width, -1).to(device)
            for parts in map(self._layout.parts, outputs)
            if parts is not None
        ]
        return Parts.of(by_row, count_coordinates(rows, self._width, candidates.count) * self._is_floating)

    def _match(
        self, submitted: Parts, known: Parts, candidates: _Candidates, deadline: float
    ) -> torch.Tensor:
        """The rank of the candidate that gives each submitted part, or -1."""
        equal, keys = match_equal(submitted.hashes, known.hashes), candidates.keys
        # A small part with a rounding error may equal that of a wrong key by chance.
        is_sure = (equal >= 0) & are_tied(keys.gather(1, equal.clamp(min=0)), keys[:, : self._width])
        if is_sure.all() or not submitted.points.numel():
            return equal
        tolerance = self._outputs[self.output_numbers[0]].tolerance
        nearest = NearestMatch(submitted, known, keys, tolerance).find(deadline)
        return _fuller_rows(equal.where(is_sure, -1), _fuller_rows(nearest, equal))


def _fuller_rows(preferred: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """For each row, whichever of two matches has found more parts."""
    return preferred.where((preferred >= 0).sum(1, True) >= (other >= 0).sum(1, True), other)
