"""The layout of Triton's cache, which has one folder of files for each kernel and each launcher."""

import json
from pathlib import Path

from triton import knobs

_INDEX_PREFIX = "__grp__"


def cache_folder() -> Path:
    return Path(knobs.cache.dir)


def relocated(file: Path, content: bytes) -> bytes:
    """The content for a file from another cache. A kernel's index has the absolute paths of its files."""
    if not file.name.startswith(_INDEX_PREFIX):
        return content
    names = json.loads(content)["child_paths"]
    return json.dumps({"child_paths": {name: str(file.with_name(name)) for name in names}}).encode()
