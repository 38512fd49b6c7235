"""The base of every message and record."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """Immutable, with finite numbers, and with field docstrings that become the JSON schema."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
