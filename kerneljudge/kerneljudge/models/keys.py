"""Keys, their quotas, and the log of what maintainers have done."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from kerneljudge.models.base import Model
from kerneljudge.models.submissions import Label

PREFIX = "kj_"
SECRET = re.compile(PREFIX + "[0-9a-f]{48}")
"""The form of every key's, so that a scanner or a log's filter can tell one."""

_Amount = Annotated[int, Field(ge=1, le=10**9)] | None


class Role(StrEnum):
    SUBMITTER = "submitter"
    MAINTAINER = "maintainer"
    WORKER = "worker"


class Quota(Model):
    """Null is no limit."""

    model_config = ConfigDict(extra="forbid")

    per_minute: _Amount = None
    """Submissions. Each item of a batch is one."""
    max_queued: _Amount = None
    """Submissions that may wait at once."""
    gpu_s_per_day: _Amount = None
    """Seconds of verifying and timing."""


class KeyRequest(Quota):
    name: Label
    """The submitter's name on all that is sent with it."""
    role: Role = Role.SUBMITTER
    team: Label | None = None
    """The keys of a team have one share of the workers between them. By default it is the name."""


class Key(KeyRequest):
    model_config = ConfigDict(extra="ignore")

    id: str
    created_at: datetime
    revoked_at: datetime | None
    gpu_s_used: float
    """Since it was created."""


class NewKey(Key):
    secret: str = Field(repr=False)
    """It is shown this once. The service keeps only its hash."""


class KeyList(Model):
    items: list[Key]


class Action(Model):
    at: datetime
    by: str
    """The key's name and id, or else the kind of access."""
    action: str
    target: str
    """The id of what it was done to."""
    detail: str


class ActionPage(Model):
    items: list[Action]
    """The newest first."""
    next: int | None
    """The `cursor` of the next page, or null if this is the last."""
