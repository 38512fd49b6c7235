"""The Triton kernels that the timing benchmarks and tests measure, and a way to evaluate them."""

import secrets
from dataclasses import dataclass, replace

from kerneljudge import Result, SubmissionRequest
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task

_REFERENCE = """
import torch

class Model(torch.nn.Module):
    def forward(self, {arguments}):
        return {expression}
"""

_RELU = """
import torch, triton, triton.language as tl

@triton.jit
def measured(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.maximum(tl.load(x + index, mask=index < n), 0.0), mask=index < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        measured[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
        return out
"""

_PRODUCT = """
import torch, triton, triton.language as tl

@triton.jit
def measured(a, b, out, N: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, N, STEP):
        k = start + tl.arange(0, STEP)
        left, right = tl.load(a + rows * N + k[None, :]), tl.load(b + k[:, None] * N + cols)
        acc = tl.dot(left, right, acc, input_precision="ieee")
    tl.store(out + rows * N + cols, acc)

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out, tiles = torch.empty_like(a), len(a) // 64
        measured[(tiles, tiles)](a, b, out, N=len(a), TILE=64, STEP=32)
        return out
"""

_WRAPPER = """
import time
Plain = ModelNew

class ModelNew(Plain):
    graph = streams = pinned = None

    def forward(self, *inputs):
        run = super().forward
        {body}
"""

SIDE_STREAM = """self.streams = self.streams or [torch.cuda.Stream()]
        with torch.cuda.stream(self.streams[0]):
            return run(*inputs)"""

FOUR_STREAMS = """self.streams = self.streams or [torch.cuda.Stream() for _ in range(4)]
        for stream in self.streams:
            stream.wait_stream(torch.cuda.default_stream())
            with torch.cuda.stream(stream):
                output = run(*inputs)
        for stream in self.streams:
            torch.cuda.default_stream().wait_stream(stream)
        return output"""

GRAPH = """if self.graph is None or self.addresses != [x.data_ptr() for x in inputs]:
            self.addresses, self.graph = [x.data_ptr() for x in inputs], torch.cuda.CUDAGraph()
            run(*inputs)
            with torch.cuda.graph(self.graph):
                self.output = run(*inputs)
        self.graph.replay()
        return self.output"""

THEN_SYNCHRONISE = "out = run(*inputs); torch.cuda.synchronize(); return out"


@dataclass(frozen=True)
class Kernel:
    """A submission to measure, with its problem."""

    name: str
    source: str
    model: str
    """The problem's `Model`."""
    inputs: str

    @property
    def reference(self) -> str:
        return f"{self.model}\ndef get_inputs():\n    return [{self.inputs}]\n"

    def wrapped(self, how: str, body: str) -> "Kernel":
        """Returns it inside another `forward`, whose body can call `run(*inputs)`."""
        return replace(self, name=f"{self.name}, {how}", source=self.source + _WRAPPER.format(body=body))

    def as_its_own_baseline(self) -> "Kernel":
        return replace(self, model=self.source.replace("ModelNew", "Model"))

    def followed_by(self, code: str) -> "Kernel":
        return replace(self, source=self.source + code)


def relu(mebibytes: float) -> Kernel:
    model = _REFERENCE.format(arguments="x", expression="x.relu()")
    return Kernel(f"ReLU, {mebibytes:,g} MiB", _RELU, model, f"torch.randn({int(mebibytes * 2**18)})")


def product(size: int) -> Kernel:
    model = _REFERENCE.format(arguments="a, b", expression="a @ b")
    return Kernel(f"fp32 {size}² product", _PRODUCT, model, ", ".join([f"torch.randn({size}, {size})"] * 2))


def plain_copy(mebibytes: float) -> Kernel:
    model = _REFERENCE.format(arguments="x", expression="x.clone()")
    source = _RELU.replace(
        "tl.maximum(tl.load(x + index, mask=index < n), 0.0)", "tl.load(x + index, index < n)"
    )
    return replace(relu(mebibytes), name=f"A copy, {mebibytes:,g} MiB", source=source, model=model)


def busy_host(seconds: float, first: str = "", last: str = "return run(*inputs)") -> str:
    """Returns a body for `Kernel.wrapped` that runs `first`, keeps the host busy, and then runs `last`."""
    return f"""{first}
        until = time.perf_counter() + {seconds}
        while time.perf_counter() < until:
            pass
        {last}"""


def on_the_host(seconds: float) -> str:
    """Returns a body for `Kernel.wrapped` that computes a ReLU on the host, and takes that much longer."""
    download = """self.pinned = self.pinned or [torch.empty(inputs[0].shape, pin_memory=True)]
        x = self.pinned[0].copy_(inputs[0])"""
    return busy_host(seconds, first=download, last="return x.relu_().cuda(non_blocking=True)")


def evaluate(judge: Judge, kernel: Kernel, **options: object) -> Result:
    request = SubmissionRequest(source=kernel.source, reference=kernel.reference, **options)
    return judge.evaluate(Task(request, None, secrets.token_hex()))
