"""Importing source text as a module, inside a confined process."""

import functools
import importlib
import shutil
import sys
import tempfile
import types
from collections.abc import Iterable, Mapping
from pathlib import Path

MODULES_FOLDER = "problem_modules"
PROBLEM_MODULE = "problem_reference"
"""The name under which every process imports the problem's file."""


@functools.cache
def scratch_folder() -> Path:
    """The confined process's scratch folder. It is remembered, as a submission may change `tempfile`'s."""
    return Path(tempfile.gettempdir())


def submission_folder() -> Path:
    """The folder that holds the submission's files, and in which it runs."""
    return scratch_folder() / "submission"


def problem_folders() -> tuple[Path, Path]:
    """The folders in which a candidate has the problem's public code, and its modules."""
    return scratch_folder() / "problem", scratch_folder() / MODULES_FOLDER


def top_level_modules(paths: Iterable[str]) -> set[str]:
    """The names under which the Python files among these paths, or their folders, are imported."""
    return {path.partition("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Write each text to its path in the folder."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")


def make_problem_importable(code: str) -> None:
    """Let the problem's public code be imported as `PROBLEM_MODULE`. Most submissions never need it."""
    folder, _ = problem_folders()
    write_files(folder, {f"{PROBLEM_MODULE}.py": code})
    sys.path.append(str(folder))


def import_modules(modules: Mapping[str, str]) -> None:
    """Write a problem's modules to the scratch folder and import them. They may import each other."""
    if modules:
        folder = Path.cwd() / MODULES_FOLDER
        write_files(folder, {f"{name}.py": text for name, text in modules.items()})
        sys.path.insert(0, str(folder))
        for name in modules:
            importlib.import_module(name)


def forget_modules(modules: Mapping[str, str]) -> None:
    """Undo `import_modules`, and forget the problem's file, so that all can be imported anew."""
    sys.modules.pop(PROBLEM_MODULE, None)
    if modules:
        folder = Path.cwd() / MODULES_FOLDER
        shutil.rmtree(folder)
        sys.path.remove(str(folder))
        for name in modules:
            del sys.modules[name]
        importlib.invalidate_caches()


def import_source(
    source: str, filename: str, name: str, given: Mapping[str, object] | None = None
) -> types.ModuleType:
    """Run source text as the module `name`, whose globals start out as `given`.

    The text is written to the working folder first, because Triton reads its kernels from disk.
    """
    path = Path.cwd() / filename
    path.write_text(source, encoding="utf-8")
    module = types.ModuleType(name)
    vars(module).update(given or {}, __file__=str(path), __package__=name.rpartition(".")[0])
    sys.modules[name] = module
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
