"""A compiler's errors, with the submission's files and lines in place of those that it compiled."""

import contextlib
import os
import re
from collections.abc import Mapping

from kerneljudge_sandbox.runtime.compiler_log import describe_build_log, first_error, locate_in_submission
from kerneljudge_sandbox.runtime.importing import scratch_folder, submission_folder


class BuildError(RuntimeError):
    """A failure to build or load an extension.

    It is a RuntimeError, like torch's own, because submissions catch that.
    """


class ErrorLocator:
    """The rewriter of compilers' logs for one submission."""

    def __init__(self) -> None:
        self._folder = submission_folder()
        self._scratch = scratch_folder()
        self.files: Mapping[str, str] = {}
        """The text of each of the submission's files, by its path."""

    def locate(
        self, log: str, *, compiled: Mapping[str, str] | None = None, source: str | None = None
    ) -> str:
        """The log from its first error on, with the submission's lines.

        The compiled text is looked for among `compiled`, then on the disk. Failing that, it is `source`.
        """

        def text_of(path: str) -> str | None:
            if compiled and path in compiled:
                return compiled[path]
            with contextlib.suppress(OSError):
                return (self._folder / path).read_text(errors="replace")
            return source if os.path.splitext(path)[1] in (".cu", "") else None

        relative = log.replace(f"{self._folder}/", "").replace(f"{self._scratch}/", "../")
        return locate_in_submission(describe_build_log(relative), text_of, self.files)

    def locate_function(self, function: str, number: int) -> str | None:
        """The file and the line that a line of a Python function's text has, if it is the submission's."""
        wanted = [line.strip() for line in function.split("\n")[:number]]
        for path, text in self.files.items():
            lines = [line.strip() for line in text.split("\n")]
            for start, line in enumerate(lines):
                if line == wanted[0] and lines[start : start + number] == wanted:
                    return f"{path}, line {start + number}"
        return None

    def shorten_paths(self, message: str) -> str:
        """The message with each of the submission's files named as it was sent."""
        folder = re.escape(f"{self._folder}/")
        return re.sub(folder, "", re.sub(rf'File "{folder}([^"]+)", line', r"\1, line", message))

    def locate_exception(self, error: Exception, source: str | None) -> str | None:
        """The located log in an exception's text, or None if that has no compiler's error."""
        return self.locate(str(error), source=source) if first_error(str(error)) else None
