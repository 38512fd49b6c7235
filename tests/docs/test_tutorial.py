"""The tutorial works as it is written. Its code, its commands and their output come from the page itself.

The language of a fenced block says what to do with it:

- `sh` is the installation, which is skipped.
- `python` is saved as `kernel.py`, and `diff` changes one line of that file.
- `console` is a command after `$ `, and then its output. A line of `…` stands for any lines.
"""

import re
import shlex
from pathlib import Path

import pytest

from tests.docs.markdown import code_blocks
from tests.support.harness import NO_THIN_HEADERS, ROOT, eventually, run_command, running

pytestmark = pytest.mark.slow

# What differs between runs and between hosts. Verdicts, sizes, ranks and a score of 0 must match the page.
VARYING = {
    r"\b[0-9a-f]{24}\b": "ID",
    r"\d\d:\d\d:\d\d": "TIME",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r"(?<=confined by ).*": "LAYERS",
    r"(?<=Took: ).*": "PHASES",
    r"(?<=Each is )0\.06\d*": "A SIXTEENTH",
    r"[\d,]+(?= of 1,024| calls|% of)": "COUNT",
    r"(?<=worst is at )\[[\d, ]+\]": "INDEX",
    r"got \S+, expected \S+": "VALUES",
    r"<?[\d,]+\.\d+(e-\d+)?": "FIGURE",
    r"─+": "─",
    r" +": " ",
}


def masked(text):
    for pattern, name in VARYING.items():
        text = re.sub(pattern, name, text)
    return "".join(f"{line.strip()}\n" for line in text.splitlines())


def assert_shown(printed, shown):
    pattern = r"(?:.*\n)*".join(map(re.escape, masked(shown).split("…\n")))
    assert re.fullmatch(pattern, masked(printed)), f"The page shows:\n{shown}\nBut it printed:\n{printed}"


def arguments_and_output(block):
    command, output = block.split("\n", 1)
    prompt, program, *arguments = shlex.split(command)
    assert (prompt, program) == ("$", "kerneljudge")
    return arguments, output


def follow(language, block, url):
    kernel = Path("kernel.py")
    if language == "python":
        kernel.write_text(block)
    elif language == "diff":
        old, new = (line[1:] for line in block.splitlines(keepends=True))
        assert kernel.read_text().count(old) == 1
        kernel.write_text(kernel.read_text().replace(old, new))
    else:
        assert language == "console"
        arguments, shown = arguments_and_output(block)
        ran = run_command(*arguments, KERNELJUDGE_URL=url, COLUMNS="120")
        assert ran.returncode in (0, 1), ran.stderr
        assert_shown(ran.stdout, shown)


def test_each_command_of_the_tutorial_prints_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = code_blocks((ROOT / "docs/tutorial.md").read_text())
    (_, serve), *steps = [(language, block) for language, block in blocks if language != "sh"]
    arguments, shown = arguments_and_output(serve)
    with running(tmp_path, *arguments, "--port", 0, KERNELJUDGE_DEVICE="cpu", **NO_THIN_HEADERS) as service:
        url = service.url
        eventually(lambda: "Worker ready" in service.log.read_text())
        for line in shown.splitlines():  # A host may add warnings to the log.
            assert_shown(service.log.read_text(), f"…\n{line}\n…\n")
        for language, block in steps:
            follow(language, block, url)
