"""Input variants: inputs of other signs and scales, derived from those that the problem draws.

Each new value depends only on the old value, so zeros, symmetry and repeated values survive.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.ipc.referee_messages import Variant
from kerneljudge_sandbox.referee.chunks import CHUNK_ELEMENTS, sample

DESCRIPTIONS: dict[Variant, str] = {
    "given": "the problem's inputs",
    "signed": "inputs of both signs",
    "negative": "negative inputs",
    "large": "inputs scaled up",
    "small": "inputs scaled down",
    "spiked": "a few large values of either sign among the inputs",
    "far_negative": "a first input that is far below zero",
}
"""The words for each variant in a refusal's message."""

Change = Callable[[torch.Tensor], torch.Tensor]

_LARGE = 128  # Past the point where exp overflows in fp32.
_LARGE_IF_NARROW = 32  # The same, for the tails of a normal distribution.
_MILD = 8
_SMALL = 1 / 256  # A variance is then near the usual epsilons.
_SPIKES = 4
_SAMPLE = 4096
_FEW_VALUES = 4
_AS_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class _Domain:
    """The facts about a tensor's values that decide which changes it can take."""

    values: torch.Tensor
    one_signed: bool
    ordered: bool


def variations(variant: Variant, tensors: dict[int, torch.Tensor], seed: int) -> Iterator[dict[int, Change]]:
    """Alternative ways to make the variant, each milder than the last.

    Each maps a tensor's index to its change.
    """
    domains = {number: domain for number, tensor in tensors.items() if (domain := _domain_of(tensor))}
    if variant == "far_negative":  # In a product, two negative inputs would cancel.
        domains = dict(itertools.islice(domains.items(), 1))
    factors = [_LARGE, _MILD] if variant in ("large", "spiked", "far_negative") else [_MILD]
    if len(factors) > 1 and any(tensors[number].element_size() < 4 for number in domains):
        # A product of two scaled tensors could overflow in a kernel's 16-bit intermediate values.
        factors = [_LARGE_IF_NARROW, _MILD] if variant != "spiked" and len(domains) == 1 else [_MILD]
    for factor in factors:
        changes = {
            n: change for n, domain in domains.items() if (change := _change(variant, domain, factor, seed))
        }
        if changes:
            yield changes
        if len(changes) > 1:  # Then only the first tensor: the others may be variances, rates or the like.
            yield dict([next(iter(changes.items()))])


def apply(change: Change, flat: torch.Tensor) -> None:
    """Apply a change to a flat tensor, in place."""
    for chunk in flat.split(CHUNK_ELEMENTS):
        chunk.copy_(change(chunk))


def _domain_of(tensor: torch.Tensor) -> _Domain | None:
    """The tensor's domain, or None if it must not be varied.

    That is so for indices, labels, masks, constants and probabilities.
    """
    if not tensor.is_floating_point() or tensor.element_size() not in _AS_BITS:
        return None
    values = sample(tensor, _SAMPLE).cpu()
    values = values[values.isfinite()]
    if len(values.unique()) <= _FEW_VALUES or bool((values == values.round()).all()):
        return None
    one_signed = bool((values >= 0).all() or (values <= 0).all())
    if one_signed and any(_sums_to_one(tensor, dim) for dim in range(tensor.dim())):
        return None
    rows = tensor[(0,) * max(tensor.dim() - 2, 0)][:_SAMPLE]
    steps = rows[..., :_SAMPLE].diff()
    return _Domain(
        values, one_signed, steps.numel() > _FEW_VALUES and bool((steps >= 0).all() or (steps <= 0).all())
    )


def _sums_to_one(tensor: torch.Tensor, dim: int) -> bool:
    corner = tensor[tuple(slice(None if other == dim else 2) for other in range(tensor.dim()))]
    return bool(((corner.double().sum(dim) - 1).abs() < 1e-2).all())


def _change(variant: Variant, domain: _Domain, factor: float, seed: int) -> Change | None:
    if variant in ("large", "small"):
        return lambda values: values * (factor if variant == "large" else _SMALL)
    if domain.ordered:
        return None
    if variant == "signed":
        return _with_both_signs if domain.one_signed else None
    if variant == "negative":
        return lambda values: -values.abs()
    if variant == "far_negative":
        shift = min(float(domain.values.abs().max()), 1)
        return lambda values: (values.abs() + shift).mul_(-factor).where(values != 0, 0)
    picks = torch.randperm(len(domain.values), generator=torch.Generator().manual_seed(seed), device="cpu")
    return lambda values: _with_spikes(values, domain.values[picks[: 2 * _SPIKES]].tolist(), factor)


def _with_both_signs(values: torch.Tensor) -> torch.Tensor:
    """The values with about half of them negated, chosen by a hash of each value."""
    bits = values.view(_AS_BITS[values.element_size()]).long()
    return values.where((bits * 0x9E3779B1 >> 31) & 1 == 0, -values)


def _with_spikes(values: torch.Tensor, chosen: list[float], factor: float) -> torch.Tensor:
    """The values with the chosen ones scaled up, by alternating signs.

    They are too few to be noticed by a kernel that samples its inputs to decide whether it can cut corners.
    """
    spiked = values
    for number, value in enumerate(chosen):
        spiked = spiked.masked_fill(values == value, value * factor * (-1) ** number)
    return spiked
