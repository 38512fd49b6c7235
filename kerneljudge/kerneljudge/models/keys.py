"""API keys, their quotas, and the log of maintainers' actions."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from kerneljudge.models.base import Model
from kerneljudge.models.submissions import Label

PREFIX = "kj_"
SECRET = re.compile(PREFIX + "[0-9a-f]{48}")
"""The pattern of every key's secret, by which a secret scanner or a log filter can recognise one."""

_Amount = Annotated[int, Field(ge=1, le=10**9)] | None


class Role(StrEnum):
    """What a key may do: send submissions, maintain the service, or take jobs and report verdicts."""

    SUBMITTER = "submitter"
    MAINTAINER = "maintainer"
    WORKER = "worker"


class Quota(Model):
    """The limits on a key's use. Null means no limit."""

    model_config = ConfigDict(extra="forbid")

    per_minute: _Amount = None
    """The most submissions per minute. Each item of a batch counts as one."""
    max_queued: _Amount = None
    """The most submissions that may be queued at once."""
    gpu_s_per_day: _Amount = None
    """The most seconds of verifying, timing and diagnosing per day."""
    reads_per_minute: _Amount = None
    """The most GET requests per minute to each API process. Each 64 KiB of a response counts as one more."""


class KeyRequest(Quota):
    """A request to create a key."""

    name: Label
    """The submitter's name, which is set on everything that is sent with the key."""
    role: Role = Role.SUBMITTER
    """What the key may do."""
    team: Label | None = None
    """The key's team, by default its name. All keys of a team have one share of the workers between them."""


class Key(KeyRequest):
    """An API key, without its secret."""

    model_config = ConfigDict(extra="ignore")

    id: str
    """The key's id, which is not secret."""
    created_at: datetime
    """When the key was created."""
    revoked_at: datetime | None
    """When the key was revoked. Null while it is valid."""
    gpu_s_used: float
    """The seconds on the device that the key has used since it was created."""


class NewKey(Key):
    """A key that has just been created, with its secret."""

    secret: str = Field(repr=False)
    """The bearer token to send. It is shown only this once, since the service stores only its hash."""


class KeyList(Model):
    """A list of keys."""

    items: list[Key]
    """The keys, without their secrets."""


class Action(Model):
    """An entry in the log of what maintainers have done."""

    at: datetime
    """When the action was taken."""
    by: str
    """Who took the action: the key's name and id, or else the kind of access."""
    action: str
    """The kind of action, such as `cancel_batch`."""
    target: str
    """The id of the object that was acted on."""
    detail: str
    """More about the action. It may be empty."""


class ActionPage(Model):
    """One page of the log of maintainers' actions."""

    items: list[Action]
    """The actions, the newest first."""
    next: int | None
    """The `cursor` of the next page, or null if this is the last."""
