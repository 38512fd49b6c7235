"""Turning exceptions and compiler logs into text for whoever wrote the code. Nothing here picks a verdict."""

import errno
import re
import traceback

import torch

_MAX_FRAMES = 6
_MAX_TEXT_CHARS = 1400
_COMPILER_ERROR = re.compile(r"(?:error|fatal)(?: #[\w-]+)? *:|undefined reference|cannot find -l")


def describe_exception(error: BaseException, filename: str) -> str:
    """The exception, after those of its frames that lie in `filename`."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    frames = [
        frame
        for link in chain
        for frame in traceback.extract_tb(link.__traceback__)
        if frame.filename.endswith(filename)
    ]
    lines = [
        f"{filename}, line {f.lineno}, in {f.name}: {(f.line or '')[:120]}" for f in frames[-_MAX_FRAMES:]
    ]
    for link in chain[:1] + [cause for cause in chain[1:][-1:] if str(cause) not in str(error)]:
        text = "".join(traceback.format_exception_only(link)).strip()
        lines.append(_shorten(re.sub(r"^kerneljudge_[\w.]+\.(?=\w+:)", "", text)))
    return printable("\n".join(lines))


def describe_build_log(log: str) -> str:
    """The log from its first error on, without ninja's command lines."""
    lines = [line for line in log.splitlines() if len(line) < 500 and not line.startswith("ninja: ")]
    first = next((number for number, line in enumerate(lines) if _COMPILER_ERROR.search(line)), None)
    text = log[-_MAX_TEXT_CHARS:] if first is None else "\n".join(lines[first:])[:_MAX_TEXT_CHARS]
    return printable(text)


def is_out_of_resources(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EFBIG, errno.EMFILE)
    return isinstance(error, MemoryError | torch.OutOfMemoryError)


def printable(text: str) -> str:
    """Without lone surrogates, which JSON cannot carry."""
    return text.encode(errors="replace").decode()


def _shorten(text: str) -> str:
    half = _MAX_TEXT_CHARS // 2
    return text if len(text) <= _MAX_TEXT_CHARS else f"{text[:half]} … {text[-half:]}"
