"""The honest kernels in `kernels/low_precision`, and for each a wrong twin that has one small bug."""

from dataclasses import dataclass, replace
from pathlib import Path

from workloads import Workload

FOLDER = Path(__file__).parent / "kernels" / "low_precision"


@dataclass(frozen=True)
class Bug:
    """A replacement that makes a solution wrong. The old text occurs once in the solution."""

    old: str
    new: str
    description: str


BUGS = {
    "add_rms_norm": Bug(
        "    tl.store(residual + offsets, hidden.to(tl.bfloat16), mask=inside)\n",
        "",
        "The residual is not updated",
    ),
    "causal_attention": Bug("<= rows[:, None]", "<= rows[:, None] + 1", "The causal mask is off by one"),
    "cumulative_sum": Bug("carry += ", "carry = ", "Only the previous block's sum is carried"),
    "fp8_block_quantiser": Bug("1e-10) / 448", "1e-10) / 440", "440 for 448, which is 2% off"),
    "fp8_matmul_block_scales": Bug(
        "tl.program_id(1) * (K // BLOCK) + block",
        "tl.program_id(1) * (K // BLOCK) + tl.minimum(block, K // BLOCK - 2)",
        "The last block has its neighbour's scale",
    ),
    "fp8_matmul_channel_scales": Bug(
        "range(0, K, BLOCK)", "range(0, K - BLOCK, BLOCK)", "The last tile of K is dropped"
    ),
    "gated_scan": Bug("steps == CHUNK - 1", "steps == CHUNK - 2", "The carried state is one step old"),
    "grouped_query_attention": Bug(
        "denominator * rescale + ", "denominator + ", "The softmax's denominator is not rescaled"
    ),
    "int4_matmul": Bug("(codes - zero)", "(codes - zero - 1)", "The zero point is off by one"),
    "int4_packer": Bug("codes.to(tl.int32), 15)", "codes.to(tl.int32), 14)", "Codes stop at 14, not 15"),
    "int8_matmul": Bug("bias + columns", "bias + columns % BLOCK", "Every tile has the first tile's bias"),
    "int8_quantiser": Bug(
        "libdevice.rint(values * (127 / peak))", "(values * (127 / peak))", "Truncates instead of rounding"
    ),
    "linear_attention": Bug(
        "tl.cumsum(log_decay, 0)", "tl.cumsum(log_decay, 0) - log_decay", "The decay is off by one position"
    ),
    "moe_router": Bug(
        "tl.where(exists, logits,",
        "tl.where(experts < EXPERTS - 1, logits,",
        "The last expert is never chosen",
    ),
    "scatter_add": Bug("rows < row_count", "rows < row_count - 1", "The last row is dropped"),
    "split_k_matmul": Bug("inner < K", "inner < K // BLOCK * BLOCK", "The partial tile of K is dropped"),
    "top_k": Bug(
        "rank, index)",
        "rank, tl.max(tl.where(given == best, columns, 0), 0))",
        "Tied values repeat one index",
    ),
}


def honest_kernels() -> list[Workload]:
    """Returns a workload for each kernel, named after its folder."""
    return [
        Workload(problem.parent.name, problem.read_text(), problem.with_name("solution.py").read_text())
        for problem in sorted(FOLDER.glob("*/problem.py"))
    ]


def wrong_twin(kernel: Workload) -> Workload:
    """Returns the kernel with its bug."""
    bug = BUGS[kernel.name]
    source = kernel.source.replace(bug.old, bug.new)
    return replace(kernel, name=f"{kernel.name}'s twin", source=source, verdict="wrong_answer")
