"""Which problems are taken to use only the default stream."""

import pytest

from kerneljudge_sandbox.referee.stream_use import may_use_streams
from tests.support.kernels import RELU


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("from torch.utils.cpp_extension import load_inline", False),
        ("import os, triton.language as tl  # all", False),
        ("side = torch.cuda.Stream()", True),
        ("CODE = 'cudaStreamCreate(&side);'", True),
        ("x = 1; import cupy", True),
        ("    import torch, cupy", True),
        ("from torchvision import ops", True),
    ],
)
def test_any_sign_of_another_stream_counts(line, expected):
    assert may_use_streams(RELU, f"{RELU}\n{line}\n") == expected
