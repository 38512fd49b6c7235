"""Small data sets in the formats of SOL-ExecBench and flashinfer-bench."""

import json

import numpy
from safetensors.numpy import save_file

from tests.support.kernels import TRITON

BLOB = "blob/workloads/rows.safetensors"
REFERENCE = "import torch\n\ndef run(x, rows, scale):\n    return x[rows.long()].relu() * scale\n"
RIGHT = f"import torch\n{TRITON}\ndef run(x, rows, scale):\n    return launch(x[rows.long()]) * scale\n"


def tensor(*shape, dtype="float32", **more):
    return {"shape": list(shape), "dtype": dtype, **more}


def definition(**changes):
    return {
        "name": "gather",
        "op_type": "test",
        "description": 'Rows of x, "rectified" \\ scaled.',
        "axes": {
            "n": {"type": "var"},
            "width": {"type": "const", "value": 200},
            "picks": {"type": "const", "value": 3},
        },
        "inputs": {
            "x": tensor("n", "width"),
            "rows": tensor("picks", dtype="int32"),
            "scale": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"y": tensor("picks", "width")},
        "reference": REFERENCE,
    } | changes


def workload(n, path=f"./{BLOB}", **more):
    inputs = {
        "rows": {"type": "safetensors", "path": path, "tensor_key": "rows"},
        "scale": {"type": "scalar", "value": 0.5},
    }
    return {"uuid": f"rows-{n}", "axes": {"n": n}, "inputs": inputs} | more


def solution(code=RIGHT, name="mine", **spec):
    spec = {"entry_point": "main.py::run", "destination_passing_style": False} | spec
    return {
        "name": name,
        "definition": "gather",
        "spec": spec,
        "sources": [{"path": "main.py", "content": code}],
    }


def write(file, *values):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(value) + "\n" for value in values))
    return file


def write_blob(root):
    (root / BLOB).parent.mkdir(parents=True, exist_ok=True)
    save_file({"rows": numpy.array([2, 0, 1], dtype=numpy.int32)}, root / BLOB)


def write_sol(folder, workloads=None, **changes):
    write(folder / "definition.json", definition(**changes))
    write(folder / "workload.jsonl", *(workloads or map(workload, (4, 5, 6))))
    write_blob(folder)
    return folder


def write_flashinfer(root, **changes):
    write(root / "definitions/test/gather.json", definition(**changes))
    lines = ({"definition": "gather", "solution": None, "workload": workload(n)} for n in (4, 5, 6))
    write(root / "workloads/test/gather.jsonl", *lines)
    write_blob(root)
    return root
