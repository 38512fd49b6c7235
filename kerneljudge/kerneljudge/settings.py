"""The settings. Each is read from the environment variable `KERNELJUDGE_` plus its name in capitals."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

Layer = Literal["rlimits", "landlock", "seccomp", "namespaces"]
"""A layer of the sandbox's confinement."""


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "kerneljudge"


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerneljudge"


class ClientSettings(BaseSettings):
    """The settings that a client reads.

    They are separate so that an invalid server setting cannot stop it.
    """

    model_config = SettingsConfigDict(
        env_prefix="KERNELJUDGE_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    url: str = "http://127.0.0.1:8000"
    """The address of the API, for clients and workers."""
    token: SecretStr | None = None
    """For a client, the key or token that it sends. For the API, a token that all users may send."""
    maintainer_token: SecretStr | None = None
    """The token that maintainers' commands send, and that the API accepts from maintainers."""


class Settings(ClientSettings):
    """The settings of the API and the workers, in addition to the client's."""

    submitter_tokens: Annotated[dict[str, SecretStr], NoDecode] = {}
    """The tokens of submitters who have their own, written as `NAME:TOKEN,NAME:TOKEN`."""
    worker_token: SecretStr | None = None
    """For a worker, the key or token that it sends. For the API, a token that all workers may send.

    It can write verdicts, so keep it from users. `serve` makes a random one if none is set.
    """
    source_visibility: Literal["maintainers", "submitter", "everyone"] = "submitter"
    """Who may see source code: only maintainers, also its submitter, or everyone who can read verdicts."""
    public_boards: bool = False
    """Whether the problems' statements and the leaderboards can be read without a key."""
    public_reads_per_minute: NonNegativeInt = 6000
    """The quota on such reading, for each client's address. With 0 there is none."""
    contact: str | None = None
    """What the web pages tell a visitor about how to get a key, in Markdown."""
    redis_url: str | None = Field(default=None, repr=False)
    """The address of the Redis or Valkey server for the queue.

    If unset, `serve` starts its own where it can.
    """
    log_format: Literal["text", "json"] = "text"
    """Whether the log is plain text, or one JSON object per line."""

    data_dir: Path = Field(default_factory=_default_data_dir)
    """The folder that holds the SQLite database and the imported problems."""
    database_url: str | None = Field(default=None, repr=False)
    """The address of a PostgreSQL database to use in place of SQLite. It needs the `postgres` extra."""
    problems_dir: Path | None = None
    """A folder of more problems, in addition to the bundled and the imported ones."""
    lease_s: PositiveFloat = 10
    """The seconds that a worker may go without a heartbeat before its jobs are given to another."""
    hardware_patience_s: NonNegativeFloat = 600
    """The seconds that jobs wait for hardware whose workers have gone, before they become `unsupported`."""
    prune_after_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    """The age at which the API deletes finished submissions that nothing needs. By default it never does."""
    min_free_mb: NonNegativeInt = 128
    """The free disk space, in MiB, below which no new work is taken.

    The API checks beside its SQLite file, and a worker where its scratch folders go.
    """

    device: Literal["auto", "cuda", "cpu"] = "auto"
    """The device that workers use. `auto` is a GPU if there is one, and otherwise the CPU."""
    shared_gpu: bool = False
    """Whether a worker takes jobs even while a foreign process uses its GPU, which disturbs the times."""
    drain_s: NonNegativeFloat | None = None
    """The seconds that a stopping worker goes on with its jobs before it hands them back.

    By default there is no limit, except under `serve`, where it is 10.
    """
    concurrency: PositiveInt | None = None
    """The number of evaluations that a worker runs at once.

    By default it is 1 on the CPU. On a GPU it is 16, but at most one per core and per 2 GiB of the worker's
    share of the host, and one per 4 GiB of GPU memory.
    """
    max_builds: PositiveInt | None = None
    """The number of builds that run at once, over all workers that share a cache folder.

    By default it is three for every four cores, but at most one per 4 GiB of memory.
    """
    thin_headers: bool = True
    """Whether extensions are compiled against the thin headers. If false, all use torch's real headers."""
    cache_dir: Path = Field(default_factory=_default_cache_dir)
    """The folder of the build cache. It must be on a local disk.

    It may be deleted while no worker runs.
    """
    cache_mb: NonNegativeInt = 2048
    """The size limit of the build cache, in MiB. With 0 it is off, and no result of this worker is reused."""
    support_dir: Path | None = None
    """The folder of the support library, by default `support` in `cache_dir`. Submissions can read it."""
    build_timeout_s: PositiveFloat = 600
    """The limit on all of one submission's compiling, in seconds."""
    reference_timeout_s: PositiveFloat = 600
    """The limit on the problem's own code and the checks in one evaluation, in seconds."""
    memory_mb: PositiveInt = 16384
    """The limit on the host memory of a submission or a build, in MiB.

    The referee gets three times as much.
    """
    scratch_mb: PositiveInt = 2048
    """The limit on the files that a submission or a build writes, in MiB."""
    output_mb: PositiveInt = 16
    """The limit on what a submission or a build prints, in MiB."""
    max_processes: PositiveInt = 64
    """The limit on the number of processes of a submission or a build."""
    scratch_dir: Path | None = None
    """Where scratch folders are made, by default in the temporary folder. It must not be mounted `noexec`."""
    health_file: Path | None = None
    """A file that a running worker touches every 2 seconds, for a liveness probe to watch."""
    namespaces: bool = True
    """Whether the sandbox uses Linux namespaces where the host allows them."""
    min_sandbox: Annotated[frozenset[Layer], NoDecode] = frozenset({"rlimits", "landlock", "seccomp"})
    """The layers of confinement without which a worker refuses to run, separated by commas."""

    @property
    def imports_dir(self) -> Path:
        """The folder that problems are imported to unless `problems_dir` is set.

        It is always in the catalogue.
        """
        return self.data_dir / "problems"

    @field_validator("submitter_tokens", mode="before")
    @classmethod
    def _split_pairs(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        pairs = [pair.partition(":")[::2] for pair in value.split(",") if pair.strip()]
        tokens = {name.strip(): token.strip() for name, token in pairs if name.strip() and token.strip()}
        if len(tokens) < len(pairs):
            raise ValueError("write it as NAME:TOKEN,NAME:TOKEN, with each name once")
        return tokens

    @field_validator("min_sandbox", mode="before")
    @classmethod
    def _split_commas(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value
