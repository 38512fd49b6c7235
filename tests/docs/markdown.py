"""Reading the manual's Markdown."""

import re

_FENCED = re.compile(r"^(?P<fence>`{3,})(?P<language>\w*)\n(?P<body>.*?)^(?P=fence)$", re.M | re.S)


def code_blocks(text):
    """The language and the body of each fenced block, in order."""
    return [(block["language"], block["body"]) for block in _FENCED.finditer(text)]


def without_code_blocks(text):
    return _FENCED.sub("", text)
