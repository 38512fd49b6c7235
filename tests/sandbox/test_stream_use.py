"""Which code is taken to use only the default stream."""

import pytest

from kerneljudge_sandbox.stream_use import may_overlap_kernels, may_use_streams
from tests.support.kernels import RELU, TRITON


@pytest.mark.parametrize(
    ("line", "own", "any_kind"),
    [
        ("from torch.utils.cpp_extension import load_inline", False, False),
        ("import os, triton.language as tl  # all", False, False),
        ("x = 1; import cupy", True, True),
        ("side = torch.cuda.Stream()", True, True),
        ("CODE = 'cudaStreamCreate(&side);'", True, True),
        ("import cupy", True, True),
        ("    import torch, cupy", True, True),
        ("from torchvision import ops", True, True),
        ("layer = torch.nn.LSTM(4, 4)", False, True),
        ("fused = torch.compile(abs)", False, True),
    ],
)
def test_any_sign_of_another_stream_counts(line, own, any_kind):
    texts = RELU, f"{TRITON}\n{line}\n"
    assert (may_use_streams(*texts), may_overlap_kernels(*texts)) == (own, any_kind)
