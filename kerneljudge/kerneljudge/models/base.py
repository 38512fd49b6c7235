"""The base class of all data models."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """An immutable pydantic model whose numbers are finite and whose field docstrings enter its schema."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
