"""Configuration, from `KERNELJUDGE_*` environment variables."""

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


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "kerneljudge"


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerneljudge"


class ClientSettings(BaseSettings):
    """All that a client reads, so that a mistake in a server's settings cannot stop it."""

    model_config = SettingsConfigDict(env_prefix="KERNELJUDGE_", env_ignore_empty=True, frozen=True)

    url: str = "http://127.0.0.1:8000"
    token: SecretStr | None = None
    maintainer_token: SecretStr | None = None


class Settings(ClientSettings):
    """docs/running.md describes each field."""

    submitter_tokens: Annotated[dict[str, SecretStr], NoDecode] = {}
    worker_token: SecretStr | None = None
    source_visibility: Literal["maintainers", "submitter", "everyone"] = "submitter"
    redis_url: str | None = Field(default=None, repr=False)
    log_format: Literal["text", "json"] = "text"

    data_dir: Path = Field(default_factory=_default_data_dir)
    database_url: str | None = Field(default=None, repr=False)
    problems_dir: Path | None = None
    lease_s: PositiveFloat = 10
    hardware_patience_s: NonNegativeFloat = 600
    min_free_mb: NonNegativeInt = 128

    device: Literal["auto", "cuda", "cpu"] = "auto"
    shared_gpu: bool = False
    drain_s: NonNegativeFloat | None = None
    concurrency: PositiveInt | None = None
    max_builds: PositiveInt | None = None
    thin_headers: bool = True
    cache_dir: Path = Field(default_factory=_default_cache_dir)
    cache_mb: NonNegativeInt = 2048
    support_dir: Path | None = None
    build_timeout_s: PositiveFloat = 600
    reference_timeout_s: PositiveFloat = 600
    memory_mb: PositiveInt = 16384
    scratch_mb: PositiveInt = 2048
    output_mb: PositiveInt = 16
    max_processes: PositiveInt = 64
    scratch_dir: Path | None = None
    health_file: Path | None = None
    namespaces: bool = True
    min_sandbox: Annotated[frozenset[Layer], NoDecode] = frozenset({"rlimits", "landlock", "seccomp"})

    @property
    def imports_dir(self) -> Path:
        """Where problems are imported to, unless `problems_dir` is set. It is always in the catalogue."""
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
