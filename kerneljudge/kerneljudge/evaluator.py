"""The evaluator's version, which tells a re-score which results are stale."""

import hashlib
import importlib.util
from functools import cache
from pathlib import Path

_PACKAGES = ("kerneljudge_sandbox", "kerneljudge_worker")


@cache
def evaluator_version() -> str:
    """A hash of the code that judges. It is read, not imported, so that the API can tell it too."""
    digest = hashlib.sha256()
    for spec in map(importlib.util.find_spec, _PACKAGES):
        files = Path(spec.origin).parent.rglob("*") if spec and spec.origin else ()
        for file in sorted(file for file in files if file.suffix in (".py", ".h", ".cpp")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
