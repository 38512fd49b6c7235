"""Operations on large tensors, done in chunks so that memory use stays bounded."""

import math
from collections.abc import Iterable, Iterator

import torch

CHUNK_ELEMENTS = 1 << 25
_MAX_ROW_ELEMENTS = 1 << 25
_SAFE_TO_SQUARE = (1e-12, 1e12)


def real(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, or for a complex one a view of its real and imaginary parts."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def chunks(tensor: torch.Tensor, multiple: int = 1) -> Iterator[torch.Tensor]:
    """The tensor's elements in index order, as flat chunks of a type that torch can compute with.

    The length of each but the last is a multiple of `multiple`.
    """
    flat = real(tensor).reshape(-1)
    narrow = flat.is_floating_point() and flat.dtype.itemsize < 4
    unsigned = flat.dtype in (torch.uint16, torch.uint32, torch.uint64)
    length = max(CHUNK_ELEMENTS // multiple, 1) * multiple
    for start in range(0, len(flat), length):
        chunk = flat[start : start + length]
        if chunk.dtype == torch.bool:  # A kernel can store any byte in a bool.
            chunk = chunk.view(torch.uint8) != 0
        yield chunk.float() if narrow else chunk.long() if unsigned else chunk


def row_blocks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Like `chunks`, as matrices whose rows lie along the last dimension. A vector is one column."""
    width = math.prod(real(tensor).shape[tensor.dim() - 1 :]) if tensor.dim() > 1 else 1
    width = width if 0 < width <= _MAX_ROW_ELEMENTS else 1
    return (chunk.view(-1, width) for chunk in chunks(tensor, width))


def sample(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """A copy of about `count` elements, the same ones for any tensor of that size."""
    flat = real(tensor).reshape(-1)
    return flat[:: (len(flat) // count) | 1].clone()


class ValueStats:
    """The largest magnitude and the RMS of the finite values in some chunks, and the count of the others."""

    def __init__(self, parts: Iterable[torch.Tensor]) -> None:
        self.largest, self.not_finite = 0.0, 0
        norm, count = 0.0, 0
        for part in parts:
            largest, length, finite = _fast_stats(part) or _exact_stats(part)
            self.largest, norm, count = max(self.largest, largest), math.hypot(norm, length), count + finite
            self.not_finite += len(part) - finite
        self.rms = min(norm / math.sqrt(max(count, 1)), self.largest)


def _exact_stats(part: torch.Tensor) -> tuple[float, float, int]:
    """The largest magnitude among the finite values, their norm and their number."""
    finite = part.isfinite()
    values = part.where(finite, 0).double()
    largest, found = torch.stack([values.abs().max(), finite.sum()]).tolist()
    return largest, largest and largest * float(values.div_(largest).norm()), int(found)


def _fast_stats(part: torch.Tensor) -> tuple[float, float, int] | None:
    """Like `_exact_stats`, with no copy and a tenth of the passes over memory.

    Returns None unless all values are finite floats that are safe to square.
    """
    if not part.is_floating_point():
        return None
    wide = None if part.is_cuda else torch.float64  # The CPU adds the squares up one by one.
    low, high, norm = torch.stack([*part.aminmax(), torch.linalg.vector_norm(part, dtype=wide)]).tolist()
    largest = max(abs(low), abs(high))
    is_ordinary = largest == 0 or _SAFE_TO_SQUARE[0] < largest < _SAFE_TO_SQUARE[1]
    return (largest, norm, len(part)) if is_ordinary else None


def as_words(left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Views of two byte tensors in the widest integer type that both allow.

    Kernels are slow on single bytes.
    """
    bits = left.data_ptr() | right.data_ptr() | len(left) | (not len(left))
    dtype = next(word for word in (torch.int32, torch.int16, torch.uint8) if bits % word.itemsize == 0)
    return left.view(dtype), right.view(dtype)


def same_bytes(left: torch.Tensor, right: torch.Tensor) -> bool:
    if len(left) != len(right):
        return False
    parts = (words.split(4 * CHUNK_ELEMENTS) for words in as_words(left, right))
    return all(torch.equal(a, b) for a, b in zip(*parts, strict=True))
