"""Matching the parts of a submission's output with those that the reference gives for candidate indices.

Tensors have a row of the selection in their first dimension, and a part in their second. A match gives each
submitted part the position of a candidate that no other part has, or -1.
"""

import itertools
import math
import time
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.referee.check.selections import a_step_up
from kerneljudge_sandbox.referee.check.tolerance import OutputTolerance

_MIN_FOUND_SHARE = 0.5
_MAX_HASHED_ELEMENTS = 1 << 24
_MAX_PROJECTED_COLUMNS = 4096
_MAX_COORDINATES = 32
_MAX_STORED_COORDINATES = 1 << 26
_MAX_PAIRS = 1 << 34
_CHUNK_PAIRS = 1 << 21
_SAMPLED_PARTS = 32
_MAX_ROUNDS = 16
_MAX_DISTANCE = 4  # In tolerances. No element may be further off.
_OTHER_KEY_COST = 0.5
_POINT_PRECISION = 1e-6


@dataclass(frozen=True)
class Parts:
    """What is kept of the parts of some outputs."""

    hashes: torch.Tensor
    """Equal where the parts are."""
    points: torch.Tensor
    """A few coordinates for each part, whose RMS difference is about that of the parts' elements."""

    @staticmethod
    def of(outputs: list[torch.Tensor], coordinates: int) -> "Parts":
        """The hashes and points of outputs in the shape (row, part, element). Large parts are sampled."""
        strided = [parts[..., :: math.ceil(parts.numel() / _MAX_HASHED_ELEMENTS)] for parts in outputs]
        samples = torch.cat([parts.double() for parts in strided], -1) + 0.0  # The sum turns -0 into 0.
        bits, generator = samples.view(torch.int64), torch.Generator().manual_seed(0)
        factors = torch.randint(1 << 62, bits.shape[-1:], generator=generator, device="cpu") | 1
        hashes = ((bits ^ bits >> 32) * factors.to(bits.device)).sum(-1)
        points = samples[..., :: math.ceil(samples.shape[-1] / _MAX_PROJECTED_COLUMNS)].nan_to_num(0, 0, 0)
        if (columns := points.shape[-1]) > coordinates:  # A few columns would not tell sparse parts apart.
            axes = torch.randn(columns, coordinates, generator=generator, dtype=torch.float64, device="cpu")
            points = points @ axes.to(points.device) / math.sqrt(columns)
        return Parts(hashes.contiguous(), points.float())


def count_coordinates(rows: int, width: int, candidates: int) -> int:
    """How many coordinates a point can have in bounded memory. Zero if the parts are too many to compare."""
    if rows * width * candidates > _MAX_PAIRS:
        return 0
    return min(_MAX_COORDINATES, _MAX_STORED_COORDINATES // (rows * candidates))


def are_tied(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (a_step_up(first) >= second) & (a_step_up(second) >= first)


def are_mostly_found(is_found: torch.Tensor) -> bool:
    return bool(is_found.float().mean() >= _MIN_FOUND_SHARE)


def match_equal(wanted: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Match hashes. Where several are equal, the first that is wanted gets the first that is known."""
    known, order = known.contiguous().sort(stable=True)
    wanted, positions = wanted.contiguous().sort(stable=True)
    repeats = torch.arange(wanted.shape[1], device=wanted.device) - torch.searchsorted(wanted, wanted)
    places = torch.searchsorted(known, wanted) + repeats
    is_found = places < torch.searchsorted(known, wanted, right=True)
    found = order.gather(1, places.clamp(max=known.shape[1] - 1)).where(is_found, -1)
    return found.scatter(1, positions, found)


class NearestMatch:
    """The match of parts that have rounding errors.

    `keys` has the candidates' keys. The first of them are those that the reference selected, so they are also
    the keys that the submitted parts should have.
    """

    def __init__(
        self, submitted: Parts, known: Parts, keys: torch.Tensor, tolerance: OutputTolerance
    ) -> None:
        self._points, self._known, self._keys = submitted.points, known, keys
        sizes = torch.linalg.vector_norm(self._points, dim=-1, dtype=torch.float64)
        sizes /= math.sqrt(self._points.shape[-1])
        scales = sizes.maximum(sizes.square().mean().sqrt()).clamp(min=tolerance.least_scale)
        share = max(tolerance.rtol + tolerance.scale_tol, _POINT_PRECISION)
        self._tolerances = tolerance.atol + share * scales
        self._is_taken = torch.zeros_like(known.hashes, dtype=torch.bool)

    def find(self, deadline: float) -> torch.Tensor:
        """Give each part its nearest candidate. Those that lose it to a nearer part try again."""
        rows, width = self._tolerances.shape
        found = torch.full((rows, width), -1, device=self._keys.device)
        sample = torch.arange(0, width, math.ceil(width / _SAMPLED_PARTS), device=found.device)
        if not are_mostly_found(self._nearest(sample.expand(rows, -1), deadline)[0].isfinite()):
            return found  # A plainly wrong answer is not worth all the distances.
        # Candidates with the same part and the same key are interchangeable, so one round hands them all out.
        labels = self._known.hashes + (self._keys.double() + 0.0).view(torch.int64)
        is_open = torch.ones_like(found, dtype=torch.bool)
        for _ in range(_MAX_ROUNDS):
            if not (count := int(is_open.sum(1).max())):
                break
            parts = is_open.byte().argsort(descending=True, stable=True)[:, :count]
            costs, nearest = self._nearest(parts, deadline)
            costs, order = costs.where(is_open.gather(1, parts), torch.inf).sort(stable=True)
            parts, nearest = parts.gather(1, order), nearest.gather(1, order)
            matched = match_equal(labels.gather(1, nearest), labels.masked_fill(self._is_taken, -1))
            is_won = costs.isfinite() & (matched >= 0)
            found.scatter_(1, parts, matched.where(is_won, found.gather(1, parts)))
            is_open.scatter_(1, parts, costs.isfinite() & ~is_won)
            self._is_taken[is_won.nonzero()[:, 0], matched[is_won]] = True
        return found

    def _nearest(self, parts: torch.Tensor, deadline: float) -> tuple[torch.Tensor, torch.Tensor]:
        """For the parts at those positions, the lowest cost of a free candidate, and its position."""
        costs = torch.full(parts.shape, torch.inf, dtype=torch.float64, device=parts.device)
        nearest = torch.zeros(parts.shape, dtype=torch.int64, device=parts.device)
        part_step = max(_CHUNK_PAIRS // self._keys.shape[1], 1)
        row_step = max(part_step // max(parts.shape[1], _MAX_COORDINATES), 1)
        starts = itertools.product(range(0, len(parts), row_step), range(0, parts.shape[1], part_step))
        for row, part in starts:
            if time.monotonic() > deadline:
                break
            chunk = slice(row, row + row_step), slice(part, part + part_step)
            costs[chunk], nearest[chunk] = self._costs(chunk[0], parts[chunk]).min(-1)
        return costs, nearest

    def _costs(self, rows: slice, parts: torch.Tensor) -> torch.Tensor:
        """The cost of each candidate for each of those parts, which is infinite if it is far or taken."""
        points = self._points[rows].take_along_dim(parts[..., None], 1)
        # In fp32, the products from which distances are computed would have errors above the tolerance.
        costs = torch.cdist(
            points.double(), self._known.points[rows].double(), compute_mode="use_mm_for_euclid_dist"
        )
        costs /= self._tolerances[rows].gather(1, parts)[..., None] * math.sqrt(points.shape[-1])
        is_possible = (costs <= _MAX_DISTANCE) & ~self._is_taken[rows, None]
        # Small parts are often near several candidates, and then the key tells which one is meant.
        wanted, keys = self._keys[rows].gather(1, parts)[..., None], self._keys[rows, None]
        costs.add_(wanted != keys, alpha=_OTHER_KEY_COST).add_(~are_tied(wanted, keys), alpha=_MAX_DISTANCE)
        return costs.masked_fill_(~is_possible, torch.inf)
