"""The examples in the OpenAPI document. Each example request can be sent as it is."""

from fastapi.openapi.models import Example

from kerneljudge_problems.catalogue import example

_REFERENCE = """\
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.randn(16, 1024)]


def get_init_inputs():
    return []
"""

_SOLUTION = """\
import torch
import triton
import triton.language as tl


@triton.jit
def relu(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.maximum(tl.load(x + index, mask=index < n), 0.0), mask=index < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        relu[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
        return out
"""


def request_examples() -> dict[str, Example]:
    return {
        "named": Example(
            summary="A Triton kernel for a named problem",
            value={
                "problem": "mixed_gemm",
                "source": example("mixed_gemm", "triton_right"),
            },
        ),
        "kernelbench": Example(
            summary="A KernelBench problem sent with its solution, checked but not timed",
            value={"reference": _REFERENCE, "source": _SOLUTION, "mode": "verify"},
        ),
    }


def _example(summary: str, value: object) -> dict[str, Example]:
    return {summary: Example(summary=summary, value=value)}


BATCHES = _example(
    "One kernel, checked but not timed",
    {"submissions": [{"reference": _REFERENCE, "source": _SOLUTION, "mode": "verify"}]},
)
KERNELGYM_TASKS = _example(
    "A Triton kernel", {"task_id": "relu-1", "reference_code": _REFERENCE, "kernel_code": _SOLUTION}
)
PROBLEM_UPDATES = _example("A draft", {"source": _REFERENCE, "draft": True}) | _example(
    "A contest of one week",
    {"source": _REFERENCE, "opens_at": "2030-03-01T12:00:00Z", "closes_at": "2030-03-08T12:00:00Z"},
)
PROBLEM_LISTS = _example("One new problem", {"problems": [{"name": "my_set/relu", "source": _REFERENCE}]})
RESCORES = _example("An estimate for one problem", {"problem": "mixed_gemm", "dry_run": True})
PRUNES = _example("Count what is older than 30 days", {"older_than_days": 30, "dry_run": True})
RULINGS = _example("A reason", {"reason": "It keeps its answers between calls."})
KEYS = _example("A submitter with a quota", {"name": "my-agent", "per_minute": 60})
QUOTAS = _example("An hour of GPU time a day", {"gpu_s_per_day": 3600})
SUBMISSION = {
    "id": "5f0c2d9e41b7a3c8e6d1f204",
    "status": "done",
    "problem": "mixed_gemm",
    "submitter": "demo",
    "tags": [],
    "created_at": "2026-01-01T12:00:00Z",
    "finished_at": "2026-01-01T12:00:03Z",
    "result": {
        "verdict": "wrong_answer",
        "message": "Case M=512, N=4096, K=4096: The output has dtype float32; expected float16.",
        "score": 0,
    },
}
