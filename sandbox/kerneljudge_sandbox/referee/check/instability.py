"""The answers that the reference gives when its inputs have noise of rounding size.

Where they differ, as at a tie or at a value halfway between two integers, any of them will do.
"""

import math

import torch

from kerneljudge_sandbox.referee.check.compare import error_blocks
from kerneljudge_sandbox.referee.check.local_scale import MIN_LINE_ELEMENTS
from kerneljudge_sandbox.referee.check.tolerance import OutputTolerance, default_tolerance
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, real

# On the problem's own inputs, no more of an output's elements are excused with values that no run gave.
_MAX_UNSTABLE_SHARE = 0.25
_JUMP = 4  # Tolerances. Noise of rounding size moves a stable element by less.
_TIMES_RMS = 3
_MANY_ANSWERS = 3
# A range of answers that is wider than this share of the output's RMS would hold wrong values too.
_MAX_INTEGER_RANGE = 0.25
_MAX_FLOAT_RANGE = 1
_MAX_BIAS_STEPS = 0.15
_BIAS_BY_CHANCE = 3


def wrong_elements(actual: torch.Tensor, expected: torch.Tensor, tolerance: OutputTolerance) -> torch.Tensor:
    """A flat mask of the elements whose error exceeds their tolerance."""
    return _shares(actual, expected, tolerance) > 1


class UnstableFloats:
    """The range of a floating output's values over the noisy runs.

    `is_coarse` says that the noise has the size of a 16-bit type's rounding.
    """

    needs_more_runs = False

    def __init__(
        self,
        actual: torch.Tensor,
        expected: torch.Tensor,
        tolerance: OutputTolerance,
        *,
        given: bool,
        is_coarse: bool,
    ) -> None:
        self._got, self._expected = _flat(actual), expected
        shares = _shares(actual, expected, tolerance)
        self._wrong = shares > 1
        rms, dtype = ValueStats(chunks(expected)).rms, real(expected).dtype
        self._of_noise = default_tolerance(torch.bfloat16 if is_coarse else torch.float32, rms)
        # A variant can be badly conditioned throughout, and a lone sum has no neighbours to show its scale.
        self._excuses_all = not given or (tolerance.is_default and len(shares) < MIN_LINE_ELEMENTS)
        # A lone sum may have cancelled, so its size says nothing.
        self._widest = _MAX_FLOAT_RANGE * rms if given and len(shares) > 1 else math.inf
        own_rounding = tolerance.scale_tol or default_tolerance(dtype, rms).scale_tol
        self._smooth_share = min(own_rounding / self._of_noise.scale_tol, 1)
        """How much of the noise's smooth effect counts. It is scaled to the rounding of the output's type."""
        if not self._excuses_all:
            self._smooth_share *= _tail_share(shares, tolerance)
        self._low, self._high = (torch.full_like(self._got, bound) for bound in (math.inf, -math.inf))

    @property
    def may_be_excused(self) -> bool:
        if bool((self._wrong & ~(self._got.isfinite() & _flat(self._expected).isfinite())).any()):
            return False
        return self._excuses_all or 0 < int(self._wrong.sum()) <= _MAX_UNSTABLE_SHARE * len(self._wrong)

    def add(self, answer: torch.Tensor) -> None:
        values = _flat(answer)
        self._low, self._high = self._low.fmin(values), self._high.fmax(values)

    def nearest_answer(self) -> torch.Tensor:
        """The expected output, with each unstable element moved as far towards the submission's as it may."""
        wanted, spread = _flat(self._expected), (self._high - self._low).nan_to_num(0, 0, 0)
        shape = self._expected.shape if not self._expected.is_complex() else (-1,)
        jumps = _shares((wanted + spread).view(shape), wanted.view(shape), self._of_noise) > _JUMP
        room = spread.where(jumps, spread * self._smooth_share).where(self._wrong | self._excuses_all, 0)
        # A mistake among a few wide ranges shows in another call. Among mostly wide ones, it never would.
        if (is_wide := spread > self._widest).sum() > len(spread) / 2:
            room = room.masked_fill(is_wide, 0)
        nearest = self._got.clamp(wanted - room, wanted + room).where(wanted.isfinite(), wanted)
        return _like(self._expected, nearest)


class UnstableIntegers:
    """The values that an integer output's wrong elements have taken in the noisy runs.

    With `has_known_keys`, they are indices that their keys did not allow, and only a run's value passes.
    """

    may_be_excused = True

    def __init__(
        self,
        actual: torch.Tensor,
        expected: torch.Tensor,
        tolerance: OutputTolerance,
        *,
        given: bool,
        has_known_keys: bool,
    ) -> None:
        self._actual, self._expected = actual, expected
        self._most_unseen = 0 if has_known_keys else actual.numel() * (_MAX_UNSTABLE_SHARE if given else 1)
        """The most elements that may have a value which no run gave."""
        self._places = wrong_elements(actual, expected, tolerance).nonzero().flatten()
        self._answers: list[torch.Tensor] = []
        self.needs_more_runs = False
        """Whether each element that was still wrong in `nearest_answer` is unstable, and may yet be seen."""
        self._are_rows_distinct = not _has_repeats(expected).any()

    def add(self, answer: torch.Tensor) -> None:
        self._answers.append(_flat(answer)[self._places])
        self._are_rows_distinct = self._are_rows_distinct and not _has_repeats(answer).any()

    def nearest_answer(self) -> torch.Tensor:
        """The expected output, with the submission's value in each element that may have it."""
        got, wanted = _flat(self._actual), _flat(self._expected)
        # Ties may come in any order, but a row of distinct indices must stay one.
        if self._are_rows_distinct and _has_repeats(self._actual).any():
            return self._expected
        if wanted.element_size() == 1 and _is_biased(got, wanted):
            return self._expected
        values, answers = got[self._places], torch.stack(self._answers).sort(0).values
        # The runs cannot show every value of a large count or sum, so there any value in their range will do.
        distinct = (answers[1:] != answers[:-1]).sum(0) + 1
        value, low, high = values.double(), answers[0].double(), answers[-1].double()
        is_narrow = high - low <= _MAX_INTEGER_RANGE * ValueStats(chunks(self._expected)).rms
        is_plausible = (distinct >= _MANY_ANSWERS) & is_narrow & (low <= value) & (value <= high)
        are_excused = (answers == values).any(0)
        if (is_plausible & ~are_excused).sum() <= self._most_unseen:
            are_excused |= is_plausible
        self.needs_more_runs = bool((are_excused | (distinct > 1)).all())
        nearest, excused = wanted.clone(), self._places[are_excused]
        nearest[excused] = got[excused]
        return _like(self._expected, nearest)


def _tail_share(shares: torch.Tensor, tolerance: OutputTolerance) -> float:
    """How far, from 0 to 1, a few large errors can be the tail of the output's rounding errors.

    They cannot if the other elements are nearly exact, or if those are too far off for rounding themselves.
    """
    rms = float(shares.clamp(max=2).square().mean().sqrt())
    return min(_TIMES_RMS * rms, 1) if tolerance.is_default and rms <= tolerance.limits.rms else 0


def _shares(actual: torch.Tensor, expected: torch.Tensor, tolerance: OutputTolerance) -> torch.Tensor:
    blocks = error_blocks(actual, expected, tolerance)
    return torch.cat(
        [
            torch.zeros(wanted.numel(), device=wanted.device)
            if shares is None
            else shares.abs().view(-1).float()
            for _, wanted, shares, _ in blocks
        ]
    )


def _has_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """For each row, whether a value occurs twice in it. Quantised values of one byte count as repeating."""
    if tensor.element_size() == 1:
        return torch.tensor(True)
    rows = _flat(tensor).view(-1, tensor.shape[-1] if tensor.dim() else 1).sort(1).values
    return (rows[:, 1:] == rows[:, :-1]).any(1)


def _is_biased(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    """Whether quantised values differ mostly in one direction, as after a wrong scale or a truncation."""
    steps = (got.float() - wanted.float()).sign()
    bias = max(abs(float(steps.mean())), abs(float((steps * wanted.float().sign()).mean())))
    return bias > _MAX_BIAS_STEPS + _BIAS_BY_CHANCE / math.sqrt(len(steps))


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    first, *others = chunks(tensor)
    return torch.cat([first, *others]) if others else first


def _like(expected: torch.Tensor, flat: torch.Tensor) -> torch.Tensor:
    tensor = torch.empty_like(expected, memory_format=torch.contiguous_format)
    real(tensor).view(-1).copy_(flat)
    return tensor
