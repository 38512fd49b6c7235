"""Going through a tensor's elements in chunks, so that memory stays bounded."""

import math
from collections.abc import Iterable, Iterator

import torch

CHUNK_ELEMENTS = 1 << 24


def real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """In the order of the indices, and in a type that torch can compute with."""
    flat = real(tensor).reshape(-1)
    narrow = flat.is_floating_point() and flat.dtype.itemsize < 4
    unsigned = flat.dtype in (torch.uint16, torch.uint32, torch.uint64)
    for start in range(0, len(flat), CHUNK_ELEMENTS):
        chunk = flat[start : start + CHUNK_ELEMENTS]
        if chunk.dtype == torch.bool:  # A kernel can store any byte in one.
            chunk = chunk.view(torch.uint8) != 0
        yield chunk.float() if narrow else chunk.long() if unsigned else chunk


def sample(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """A copy of about `count` elements, the same ones for any tensor of that size."""
    flat = real(tensor).reshape(-1)
    return flat[:: (len(flat) // count) | 1].clone()


class Spread:
    """The size of some values, of which only the finite ones count."""

    def __init__(self, parts: Iterable[torch.Tensor]) -> None:
        self.largest, self.not_finite = 0.0, 0
        norm, count = 0.0, 0
        for part in parts:
            finite = part.isfinite()
            values = part.where(finite, 0).double()
            largest, found = torch.stack([values.abs().max(), finite.sum()]).tolist()
            if largest:
                norm = math.hypot(norm, largest * float(values.div_(largest).norm()))
            self.largest, count = max(self.largest, largest), count + int(found)
            self.not_finite += len(part) - int(found)
        self.rms = min(norm / math.sqrt(max(count, 1)), self.largest)


def same_bytes(left: torch.Tensor, right: torch.Tensor) -> bool:
    step = 8 * CHUNK_ELEMENTS
    return all(torch.equal(a, b) for a, b in zip(left.split(step), right.split(step), strict=True))
