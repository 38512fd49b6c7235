"""A cautious test of whether a problem's code may use a CUDA stream besides the default one."""

import re

# Any other library could hide a stream.
_PLAIN_LIBRARIES = frozenset(
    "collections functools itertools kerneljudge_problems math numpy os torch triton typing".split()
)
_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from\s+(\S+)\s+import\b|import\s+([^;#\n]+))")
_OWN_STREAMS = re.compile(r"(?i)stream|__import__")


def may_use_streams(*texts: str) -> bool:
    """Whether the code may leave work on another stream."""
    imported = (
        name.strip().partition(" ")[0].partition(".")[0]
        for text in texts
        for module, modules in _IMPORT.findall(text)
        for name in (module or modules).split(",")
    )
    return any(map(_OWN_STREAMS.search, texts)) or not _PLAIN_LIBRARIES.issuperset(imported)
