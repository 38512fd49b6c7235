"""The hash by which a disqualification finds the same code in other submissions. It is stored data."""

import hashlib
import json
from collections.abc import Mapping


def digest_of_code(problem: str | None, source: str | None, files: Mapping[str, str]) -> str | None:
    """Returns a hash of a submission's texts, or None if it has no named problem.

    It ignores the files' names, the kind of line end, blank lines, and blanks at the end of a line.
    """
    if problem is None:
        return None
    texts = [
        "\n".join(filter(None, map(str.rstrip, text.lstrip("\ufeff").splitlines())))
        for text in (source or "", *files.values())
    ]
    return hashlib.sha256(json.dumps([problem, *sorted(filter(None, texts))]).encode()).hexdigest()
