"""A KernelBench run folder: its sample files, and their results."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import yaml

from kerneljudge import KernelJudgeError, Result
from kerneljudge._shared.files import read_source
from kerneljudge.models.results import Precision
from kerneljudge_cli.commands.batch.journal import JournalEntry
from kerneljudge_cli.display import note_skipped
from kerneljudge_problems.formats.kernelbench import name_of

_SAMPLE_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
_OTHER_RUN_FILES = re.compile(
    r"\..*|__pycache__|.*_prompt\.txt|.*_config\.yaml|.*_results(\.earlier\d*)?\.jsonl?"
)
"""The files that belong in a run folder without being samples, and so are skipped silently."""


@dataclass(frozen=True, order=True)
class Sample:
    """One generated kernel in a run folder."""

    level: int
    problem_id: int
    sample_id: int
    path: Path

    @property
    def problem(self) -> str:
        """The name under which the sample's problem is imported."""
        return name_of(self.level, self.problem_id)

    def key(self, *conditions: object) -> str:
        """Returns the sample's key in the journal: a hash of its file's name and content, and of
        `conditions`.
        """
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise KernelJudgeError(f"Cannot read {self.path}: {error.strerror}.") from error
        return hashlib.sha256(repr((self.path.name, content, conditions)).encode()).hexdigest()


class JudgedSample(JournalEntry):
    """A sample's results under both rules, as one entry of the journal."""

    kernelbench: Result
    """The result under KernelBench's rule."""
    strict: Result
    """The result under all of our checks."""

    @property
    def is_final(self) -> bool:
        return all(result.verdict.judges_submission for result in (self.kernelbench, self.strict))


def is_kernelbench_run(path: Path) -> bool:
    """Returns whether `path` is a folder with files named as KernelBench names its samples."""
    return any(_SAMPLE_NAME.fullmatch(file.name) for file in path.glob("level_*"))


def find_samples(folder: Path, level: int | None) -> list[Sample]:
    """Returns the folder's samples of that level.

    Raises if there are none, or if they span several levels.
    """
    if not folder.is_dir():
        raise KernelJudgeError(f"{folder} is not a folder.")
    matches = [(_SAMPLE_NAME.fullmatch(path.name), path) for path in sorted(folder.iterdir())]
    others = [
        Path(path.name) for match, path in matches if not match and not _OTHER_RUN_FILES.fullmatch(path.name)
    ]
    note_skipped(others, "not named like level_1_problem_19_sample_0_kernel.py")
    samples = sorted(
        Sample(int(match[1]), int(match[2]), int(match[3]), path) for match, path in matches if match
    )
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
    """Returns the precision that the samples were generated for, if the run's configuration gives one."""
    if not (file := folder / "generation_config.yaml").exists():
        return None
    try:
        config = yaml.load(
            read_source(file), yaml.BaseLoader
        )  # This loader ignores tags like !!python/tuple.
    except yaml.YAMLError as error:
        raise KernelJudgeError(f"{file} is not valid YAML. Fix it, or give --precision.\n{error}") from error
    precision = str(config.get("precision", "")).lower() if isinstance(config, dict) else ""
    if precision in ("", "null", "none", "~"):
        return None
    if precision not in get_args(Precision):
        raise KernelJudgeError(
            f"{file} has the precision {precision[:40]!r}. Give --precision fp32, fp16 or bf16."
        )
    return precision
