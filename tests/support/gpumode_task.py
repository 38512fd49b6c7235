"""A small task in GPU MODE's layout, and submissions to it."""

import yaml

from tests.support.kernels import TRITON

TASK = {
    "lang": "py",
    "description": 'Rectify a vector: """max(x, 0)""" \\.\n',
    "config": {"main": "eval.py"},
    "files": [
        {"name": "submission.py", "source": "@SUBMISSION@"},
        {"name": "task.py", "source": "task.py"},
        {"name": "utils.py", "source": "../utils.py"},
        {"name": "reference.py", "source": "reference.py"},
        {"name": "eval.py", "source": "../eval.py"},
    ],
    "tests": [{"size": 127, "seed": 1}, {"size": 127, "seed": 2}],
    "benchmarks": [{"size": 1024, "seed": 3}, {"size": 2048, "seed": 4}],
}
REFERENCE = """
import torch
from task import input_t
from utils import LIMIT

def generate_input(size, seed):
    x = torch.randn(size, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(seed))
    return x, torch.empty_like(x), {"floor": 0}

def ref_kernel(data: input_t):
    return data[0].double().clamp(min=data[2]["floor"])

def check_implementation(data, output):
    error = float((output - ref_kernel(data)).abs().max())
    return error < LIMIT, f"off by {error:.1f}"
"""


def write_task(root, device="cpu", reference=REFERENCE, **fields):
    """Writes the task and its competition's file under `root`, and returns the task's folder."""
    (folder := root / "practice/rectify_py").mkdir(parents=True)
    (root / "practice.yaml").write_text("problems: [{directory: practice/rectify_py, name: rectify_v2}]")
    (root / "practice/utils.py").write_text(f"import torch\nLIMIT = 0.05\n{TRITON}")
    (folder / "task.py").write_text("input_t = output_t = tuple")
    (folder / "reference.py").write_text(f"DEVICE = {device!r}{reference}")
    (folder / "task.yml").write_text(yaml.safe_dump(TASK | fields))
    return folder


def custom_kernel(body="out.copy_(launch(x)); return out", header="#!POPCORN leaderboard rectify_v2"):
    """Returns a submission to the task with that function body and header."""
    return (
        f"{header}\nimport torch\nfrom task import input_t, output_t\n{TRITON}\n"
        f"def custom_kernel(data: input_t) -> output_t:\n    x, out, _ = data\n    {body}\n"
    )
