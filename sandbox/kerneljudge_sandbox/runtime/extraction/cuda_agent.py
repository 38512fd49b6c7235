"""The CUDA-Agent form of a reply, in which headings mark the kernels, their bindings and the Python."""

import re
import textwrap

from kerneljudge_sandbox.runtime.extraction.answer import answer_in

_FILES = {"CUDA_KERNELS": "kernels/generated.cu", "APPLY_BINDINGS": "kernels/generated_binding.cpp"}
_HEADING = re.compile(r"^ {0,3}#{1,6}[ *`]*(CUDA_KERNELS|APPLY_BINDINGS|MODEL_NEW)\b.*$", re.MULTILINE)
_FENCE = re.compile(r"```[^\n`]*\n")


def compiled_sections(reply: str) -> dict[str, str]:
    """The text of the file for each section of C++ in the reply's answer. Empty if it has another form."""
    if not (drafts := _sections(reply)):
        return {}
    answer = answer_in(reply, [span for _, span in drafts]).text
    sections = [(name, answer[span.start : span.stop]) for name, span in _sections(answer)]
    return {_FILES[name]: textwrap.dedent(code) for name, code in sections if name in _FILES}


def with_headings(files: dict[str, str], python: str) -> str:
    """The sections alone, in the form in which they came."""
    blocks = [(name, "cpp", files[path]) for name, path in _FILES.items() if path in files]
    blocks.append(("MODEL_NEW", "python", python))
    return "\n".join(f"### {name}\n```{language}\n{code.strip()}\n```\n" for name, language, code in blocks)


def _sections(text: str) -> list[tuple[str, range]]:
    """Each heading, with the position of the first closed code block under it."""
    headings, sections = list(_HEADING.finditer(text)), []
    for heading, end in zip(headings, [*(one.start() for one in headings[1:]), len(text)], strict=False):
        opening = _FENCE.search(text, heading.end(), end)
        if opening and (closing := text.find("```", opening.end(), end)) >= 0:
            sections.append((heading[1], range(opening.end(), closing)))
    return sections
