"""A Helion kernel, with a fixed configuration."""

import helion
import helion.language as hl
import torch


@helion.kernel(config=helion.Config(block_sizes=[1, 1024]), static_shapes=False)
def swiglu_kernel(gates: torch.Tensor, ups: torch.Tensor) -> torch.Tensor:
    out = torch.empty(gates.shape, dtype=gates.dtype, device=gates.device)
    for tile in hl.tile(out.size()):
        gate, up = gates[tile].to(torch.float32), ups[tile].to(torch.float32)
        out[tile] = (gate * torch.sigmoid(gate) * up).to(out.dtype)
    return out


def swiglu(x):
    return swiglu_kernel(*x.chunk(2, dim=-1))
