"""The journal of a run that judges each file under two rules."""

import abc
import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from kerneljudge import KernelJudgeError
from kerneljudge._client.progress import progress_bar
from kerneljudge.models.base import Model
from kerneljudge_cli.connection import Connection

JOURNAL = "kerneljudge_results.jsonl"


class JournalEntry(Model):
    """The results of one file."""

    file: str
    key: str
    """A hash of all that decides the results."""

    @property
    @abc.abstractmethod
    def is_final(self) -> bool:
        """Whether all results judge the submission itself. If not, the next run tries it again."""


E = TypeVar("E", bound=JournalEntry)
T = TypeVar("T")


class Journal(Generic[E]):
    """An append-only file of the judged files, from which an interrupted run resumes without loss."""

    def __init__(self, folder: Path, entry_type: type[E]) -> None:
        self._path = folder / JOURNAL
        self.entries: dict[str, E] = {}
        if self._path.is_file():
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValidationError):  # A line that an interruption cut off.
                    entry = entry_type.model_validate_json(line)
                    self.entries[entry.key] = entry
        self._append("")  # If the file is not writable, fail before anything is judged.

    def final_keys(self) -> set[str]:
        """Returns the keys of the entries that need not be judged again."""
        return {key for key, entry in self.entries.items() if entry.is_final}

    def add_each(
        self, service: Connection, judge: Callable[[T], E], remaining: Sequence[T], *, total: int, jobs: int
    ) -> None:
        """Judges the remaining files of a run of `total`, `jobs` at once, and adds each entry as it comes."""
        done = total - len(remaining)
        counted = itertools.count(done + 1)
        with progress_bar(total, done) as show:

            def add(_file: T, entry: E) -> None:
                self._append(entry.model_dump_json() + "\n")
                self.entries[entry.key] = entry
                show(next(counted))

            service.each(judge, remaining, jobs, add)

    def _append(self, text: str) -> None:
        """Appends text, on a new line if the file's last line was cut off."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab+") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + text.encode())
        except OSError as error:
            raise KernelJudgeError(
                f"Cannot write {self._path}: {error.strerror}. Choose a folder with --out."
            ) from error
