"""What a confined process may do, and how its end is reported."""

import signal
from pathlib import Path
from typing import Literal

from kerneljudge.models.base import Model
from kerneljudge.settings import Layer

KILLING_SIGNALS = (signal.SIGKILL, signal.SIGTERM)
"""The seccomp layer lets no confined process send these, so one that arrives came from the host."""


class Limits(Model):
    """For a process and all of its descendants together."""

    memory_mb: int
    scratch_mb: int
    processes: int
    output_mb: int


class Policy(Model):
    layers: frozenset[Layer]
    limits: Limits
    readable: list[Path]
    gpu_files: list[Path]
    """The driver's device files, and that of one card. Empty for a process without a GPU."""


class Launch(Model):
    """An order to the warm parent. Every later child inherits its memory, so it holds no secret."""

    module: str
    """Its `main(channel)` is what the process runs."""
    policy: Policy
    scratch: Path


class Started(Model):
    kind: Literal["started"] = "started"
    pid: int


class Unstarted(Model):
    kind: Literal["unstarted"] = "unstarted"
    reason: str


class ProcessEnded(Model):
    kind: Literal["ending"] = "ending"
    status: int
    """The exit code, or minus the signal that ended it."""
    exceeded: str | None
    """The limit for which it was killed, if it was."""
    output: str
    """The end of what it printed."""

    def describe(self) -> str:
        """Completes a sentence whose subject is the process."""
        if self.exceeded:
            return f"went over its limit of {self.exceeded}."
        if self.status >= 0:
            how = f"exited with code {self.status} before it had finished."
        else:
            how = f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})."
        return f"{how} Its last output:\n{self.output}" if self.output else how
