"""A run's samples, and the journal of those that have been judged."""

import contextlib
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import yaml
from pydantic import ValidationError

from kerneljudge import KernelJudgeError, Result
from kerneljudge._shared.files import read_source
from kerneljudge.models.base import Model
from kerneljudge.models.results import Precision
from kerneljudge_cli.display import note_skipped
from kerneljudge_problems.formats.kernelbench import name_of

JOURNAL = "kerneljudge_results.jsonl"
_SAMPLE = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
_COMPANION = re.compile(r"\..*|__pycache__|.*_prompt\.txt|.*_config\.yaml|.*_results(\.earlier\d*)?\.jsonl?")


@dataclass(frozen=True, order=True)
class Sample:
    level: int
    problem_id: int
    sample_id: int
    path: Path

    @property
    def problem(self) -> str:
        return name_of(self.level, self.problem_id)

    def key(self, *terms: object) -> str:
        """Changes with the file's content and with the terms that it is judged under."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise KernelJudgeError(f"Cannot read {self.path}: {error.strerror}.") from error
        return hashlib.sha256(repr((self.path.name, content, terms)).encode()).hexdigest()


class Judged(Model):
    file: str
    key: str
    kernelbench: Result
    """Under that benchmark's rule."""
    strict: Result

    @property
    def is_settled(self) -> bool:
        """If not, the fault is not the sample's, and the next run tries again."""
        return all(result.verdict.judges_submission for result in (self.kernelbench, self.strict))


def is_run(path: Path) -> bool:
    return any(_SAMPLE.fullmatch(file.name) for file in path.glob("level_*"))


def find_samples(folder: Path, level: int | None) -> list[Sample]:
    if not folder.is_dir():
        raise KernelJudgeError(f"{folder} is not a folder.")
    matches = [(_SAMPLE.fullmatch(path.name), path) for path in sorted(folder.iterdir())]
    others = [Path(path.name) for m, path in matches if not m and not _COMPANION.fullmatch(path.name)]
    note_skipped(others, "not named like level_1_problem_19_sample_0_kernel.py")
    samples = sorted(Sample(int(m[1]), int(m[2]), int(m[3]), path) for m, path in matches if m)
    samples = [sample for sample in samples if level in (None, sample.level)]
    if not samples:
        raise KernelJudgeError(
            f"{folder} has no file named like level_{level or 1}_problem_19_sample_0_kernel.py."
        )
    if len(levels := sorted({sample.level for sample in samples})) > 1:
        raise KernelJudgeError(
            f"{folder} has the levels {', '.join(map(str, levels))}, and eval_results.json holds only one. "
            "Choose it with --level, and give each its own --out."
        )
    return samples


def precision_of_run(folder: Path) -> str | None:
    """The one that the samples were generated for, if the run says."""
    if not (file := folder / "generation_config.yaml").exists():
        return None
    try:
        config = yaml.load(read_source(file), yaml.BaseLoader)  # It ignores tags, such as a Python tuple's.
    except yaml.YAMLError as error:
        raise KernelJudgeError(f"{file} is not valid YAML. Mend it, or give --precision.\n{error}") from error
    precision = str(config.get("precision", "")).lower() if isinstance(config, dict) else ""
    if precision in ("", "null", "none", "~"):
        return None
    if precision not in get_args(Precision):
        raise KernelJudgeError(
            f"{file} has the precision {precision[:40]!r}. Give --precision fp32, fp16 or bf16."
        )
    return precision


class Journal:
    """Only ever added to, so an interrupted run loses nothing that it had finished."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL
        self.entries: dict[str, Judged] = {}
        if self._path.is_file():
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValidationError):  # One that was cut off.
                    entry = Judged.model_validate_json(line)
                    self.entries[entry.key] = entry
        self._append("")  # Better to fail now than after the first verdict.

    def add(self, entry: Judged) -> None:
        self._append(entry.model_dump_json() + "\n")
        self.entries[entry.key] = entry

    def _append(self, text: str) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab+") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + text.encode())
        except OSError as error:
            raise KernelJudgeError(
                f"Cannot write {self._path}: {error.strerror}. Choose a folder with --out."
            ) from error
