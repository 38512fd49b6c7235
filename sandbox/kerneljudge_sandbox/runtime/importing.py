"""Importing source text as a module, inside a confined process."""

import importlib
import shutil
import sys
import types
from collections.abc import Mapping
from pathlib import Path

MODULES_FOLDER = "problem_modules"


def import_modules(modules: Mapping[str, str]) -> None:
    """Write a problem's modules to the scratch folder and import them. They may import each other."""
    if modules:
        folder = Path.cwd() / MODULES_FOLDER
        folder.mkdir()
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(text, encoding="utf-8")
        sys.path.insert(0, str(folder))
        for name in modules:
            importlib.import_module(name)


def forget_modules(modules: Mapping[str, str]) -> None:
    """Undo `import_modules`, and forget the files from `import_source`, so that all can be imported anew."""
    for file in Path.cwd().glob("*.py"):
        sys.modules.pop(file.stem, None)
    if modules:
        folder = Path.cwd() / MODULES_FOLDER
        shutil.rmtree(folder)
        sys.path.remove(str(folder))
        for name in modules:
            del sys.modules[name]
        importlib.invalidate_caches()


def import_source(source: str, filename: str, given: Mapping[str, object] | None = None) -> types.ModuleType:
    """Run source text as a module, whose globals start out as `given`.

    The text is written to the scratch folder first, because Triton reads its kernels from disk.
    """
    path = Path.cwd() / filename
    path.write_text(source, encoding="utf-8")
    module = types.ModuleType(path.stem)
    vars(module).update(given or {}, __file__=str(path))
    sys.modules[path.stem] = module
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
