"""How many of a folder's `load_inline` calls the thin path builds, links and loads. Needs nvcc, but no GPU.

    python benchmarks/thin_coverage.py SOLUTIONS [--log FILE] [--confirm N]

This imports the solutions unconfined, so give it only code that you would run. A call that the thin path does
not build is valid unless it fails with the real headers too. Each takes up to minutes to confirm.
"""

import argparse
import ast
import contextlib
import importlib.util
import inspect
import json
import multiprocessing
import os
import runpy
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.utils import cpp_extension

from kerneljudge.settings import Settings
from kerneljudge_sandbox.builder.thin.compile import SourceError, compile_thin
from kerneljudge_sandbox.builder.thin.eligibility import NeedsRealHeaders
from kerneljudge_sandbox.builder.thin.torch_build_files import build_without_loading
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.runtime.compiler_log import first_error
from kerneljudge_worker.builds.support_library import SupportLibrary


def calls_in(solution: Path) -> list[BuildExtension]:
    """Return a solution's `load_inline` calls: those made at import, or else those read from its text.

    The latter may be made only with a GPU's tensors.
    """
    builds, names, signature = [], {}, inspect.signature(cpp_extension.load_inline)

    def record(*args, **kwargs):
        builds.append(BuildExtension.model_validate(signature.bind(*args, **kwargs).arguments))
        return mock.MagicMock()

    with (
        contextlib.suppress(Exception),
        mock.patch.object(cpp_extension, "load_inline", record),
        mock.patch.object(torch.cuda, "is_available", return_value=True),
    ):
        names = runpy.run_path(str(solution))
    with contextlib.suppress(SyntaxError, TypeError, ValueError):  # Then the call cannot be made at all.
        for args, kwargs in [] if builds else written_calls(solution.read_text(), names):
            record(*args, **kwargs | ({} if args else {"name": "extension"}))
    return builds


def written_calls(text: str, names: dict) -> Iterator[tuple[list, dict]]:
    """Yield the arguments of each `load_inline` call in the text.

    A name stands for the literal last assigned to it above the call, or else for any, or for a global.
    """
    nodes = sorted(
        (n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Assign | ast.Call)), key=lambda n: n.lineno
    )

    def value(node: ast.expr, line: int) -> object:
        with contextlib.suppress(ValueError):
            return ast.literal_eval(node)
        if isinstance(node, ast.List):
            return [value(item, line) for item in node.elts]
        name = ast.unparse(node).rpartition(".")[2]
        assigned = [
            n
            for n in nodes
            if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]).rpartition(".")[2] == name
        ]
        for assignment in sorted(assigned, key=lambda n: (n.lineno > line, -n.lineno)):
            with contextlib.suppress(ValueError):
                return ast.literal_eval(assignment.value)
        return names.get(name)

    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("load_inline"):
            yield (
                [value(a, call.lineno) for a in call.args],
                {k.arg: value(k.value, call.lineno) for k in call.keywords},
            )


def build_and_load(build: BuildExtension, support: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        thin = mock.Mock(side_effect=lambda *_, **__: compile_thin(build, Path(folder), support))
        compiling = thin if support else cpp_extension._run_ninja_build
        build_without_loading(build, Path(folder), compiling)
        spec = importlib.util.spec_from_file_location(build.name, Path(folder, f"{build.name}.so"))
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def try_solution(support: Path | None, solution: Path) -> dict:
    """Build one solution, in a process of its own. Without a support library it uses the real headers."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    builds, started = [build for build in calls_in(solution) if build.needs_cuda], time.monotonic()
    outcome, detail = "built" if builds else "no CUDA build", ""
    try:
        for build in builds:
            build_and_load(build, support)
    except NeedsRealHeaders as gap:
        outcome, detail = "uncovered", str(gap)
    except (SourceError, RuntimeError, ImportError) as error:
        outcome, detail = "error", (first_error(str(error)) or [str(error)])[0]
    seconds = (time.monotonic() - started) / max(len(builds), 1)
    return {"solution": str(solution), "outcome": outcome, "detail": detail[-300:], "seconds": seconds}


def try_all(support: Path | None, solutions: list[Path], jobs: int, log: Path | None) -> list[dict]:
    rows = []
    with multiprocessing.get_context("fork").Pool(jobs, maxtasksperchild=1) as pool:
        for row in pool.imap(partial(try_solution, support), solutions):
            rows.append(row | {"headers": "thin" if support else "real"})
            if log:
                with log.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("solutions", type=Path, help="a folder of Python files")
    parser.add_argument("--architecture", default="9.0a")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--confirm", type=int, help="try at most this many of the failures with the real headers"
    )
    parser.add_argument("--log", type=Path, help="append a line of JSON for each solution")
    options = parser.parse_args()
    # With one job, a real build stops at an error in the C++ file, before the far slower CUDA one.
    os.environ.update(TORCH_CUDA_ARCH_LIST=options.architecture, MAX_JOBS="1")
    support = SupportLibrary(Settings()).await_folder(lambda: None) or parser.error("no support library")
    thin = try_all(support, sorted(options.solutions.rglob("*.py")), options.jobs, options.log)
    built = [row for row in thin if row["outcome"] == "built"]
    failed = {row["solution"]: row for row in thin if row["outcome"] in ("uncovered", "error")}
    real = try_all(None, list(map(Path, failed))[: options.confirm], options.jobs, options.log)
    for row in real:
        first = failed[row["solution"]]
        print(f"{row['solution']}: thin {first['outcome']}, real {row['outcome']}: {first['detail']}")
    valid = len(built) + len(failed) - sum(row["outcome"] == "error" for row in real)
    print(dict(Counter(row["outcome"] for row in thin)))
    print(f"The thin path built {len(built)} of {valid} solutions that are not shown to be invalid.")
    if built:
        print(f"Median time to build and load: {statistics.median(r['seconds'] for r in built):.2f} s.")


if __name__ == "__main__":
    main()
