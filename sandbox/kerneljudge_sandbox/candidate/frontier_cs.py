"""Support for Frontier-CS solutions: classes whose `solve` method returns the code to be judged.

`solve` is the submission's own code, so it runs here in the candidate and is trusted no more than the rest.
"""

import json
import os
import types
from pathlib import Path

import torch
import triton
from pydantic import JsonValue

from kerneljudge.models.files import SUBMISSION_FILE
from kerneljudge_sandbox.ipc.candidate_messages import SOLUTION_CLASS
from kerneljudge_sandbox.runtime.calls import SubmissionFault

SOLVED_FILE = f"solved_{SUBMISSION_FILE}"


def is_solution(module: types.ModuleType) -> bool:
    return callable(getattr(getattr(module, SOLUTION_CLASS, None), "solve", None))


def solve(module: types.ModuleType, spec: JsonValue) -> str:
    """Call the module's `Solution.solve`, and return the text of the code that it gives."""
    # Such solutions expect their evaluator to provide the memory for tensor descriptors.
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    spec_file = Path.cwd() / "submission_spec.json"
    spec_file.write_text(json.dumps(spec))
    match getattr(module, SOLUTION_CLASS)().solve(str(spec_file)):
        case {"code": str(code)}:
            return code
        case {"program_path": str() | os.PathLike() as path} | (str() as path) if os.path.isfile(path):
            return Path(path).read_text(encoding="utf-8")
    raise SubmissionFault(
        "invalid_submission",
        'Solution.solve must return {"code": text}, or {"program_path": path} for a file that exists.',
    )
