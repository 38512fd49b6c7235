"""The referee's warm-up. CUDA loads each kernel at its first use, which should not delay a submission."""

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.referee.check.compare import compare
from kerneljudge_sandbox.referee.check.tolerance import default_tolerance
from kerneljudge_sandbox.referee.chunks import ValueStats, as_words, chunks, same_bytes
from kerneljudge_sandbox.referee.input_variants import DESCRIPTIONS, apply, variations

_SHAPE = (64, 64)


def warm_up(device: Device) -> None:
    """Run the kernels that nearly every evaluation needs from the referee."""
    drawn = torch.rand(_SHAPE, device=device)
    for variant in DESCRIPTIONS.keys() - {"given"}:
        for changes in variations(variant, {0: drawn}, 0):
            apply(changes[0], drawn.clone().view(-1))
    output = torch.randn(_SHAPE, device=device)
    tolerance = default_tolerance(output.dtype, ValueStats(chunks(output)).rms)
    compare(output, output * 1.00001, tolerance)
    compare(-output, -output, tolerance)
    compare(output * torch.nan, output, tolerance, describe=False)
    data = output.view(-1).view(torch.uint8)
    same_bytes(data, data)
    torch.bitwise_or(as_words(data, data)[0], 0)
