"""Running a file's text as a module, inside a confined process."""

import sys
import types
from collections.abc import Mapping
from pathlib import Path


def import_source(source: str, filename: str, given: Mapping[str, object] | None = None) -> types.ModuleType:
    """The text is written to the scratch folder first, because Triton reads its kernels from disk."""
    path = Path.cwd() / filename
    path.write_text(source, encoding="utf-8")
    module = types.ModuleType(path.stem)
    vars(module).update(given or {}, __file__=str(path))
    sys.modules[path.stem] = module
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
