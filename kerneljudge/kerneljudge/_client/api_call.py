"""`ApiCall`, which describes one request to the API, and the helpers that build one."""

import functools
import inspect
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, get_args
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from kerneljudge.errors import RequestRefused
from kerneljudge.models.submissions import describe_invalid

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class ApiCall(Generic[T]):
    """A description of one HTTP request, and of how to parse its answer into a `T`.

    The clients send a call again if its answer is lost, so it must be safe to repeat: either it changes
    nothing the second time, or it has an idempotency key. `create_key` states its one caveat.
    """

    method: str
    path: str
    parse: Callable[[bytes], T]
    """Turns the body of a successful answer into the method's return value."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The query parameters. Those that are None are left out."""
    body: bytes | None = None
    media_type: str = "application/json"
    key: str | None = None
    """The value of the `Idempotency-Key` header, which stays the same in every retry."""
    wait_s: float = 0
    """The seconds for which the service may hold the request open before it answers (a long poll)."""
    is_slow: bool = False
    """Whether the call needs a long timeout, because its work grows with the body or with the stored data."""


def describe_as(method: Callable[..., object], build: Callable[..., ApiCall[Any]]) -> None:
    """Makes a client's generated method look like the function `build`.

    `help` then shows that function's docstring and parameters, with `self` added and `Call[T]` replaced by
    `T`, and `inspect.getsource` shows its code.
    """
    signature = inspect.signature(build)
    (answer,) = get_args(signature.return_annotation)
    parameters = [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
        *signature.parameters.values(),
    ]
    functools.update_wrapper(method, build)
    method.__annotations__ = {**build.__annotations__, "return": answer}
    vars(method)["__signature__"] = signature.replace(parameters=parameters, return_annotation=answer)


def validated(model: type[M], fields: object) -> M:
    """Validates `fields` as `model`.

    If they are invalid, raises the 422 that the service would answer with.
    """
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestRefused(422, describe_invalid(error.errors(), model.model_fields)) from None


def json_body(model: BaseModel) -> bytes:
    return json.dumps(model.model_dump(mode="json", exclude_unset=True)).encode()


def new_idempotency_key() -> str:
    return secrets.token_hex(16)


def path_of(collection: str, name: str, action: str = "") -> str:
    """Returns the URL path of a named object.

    An empty name becomes "-", or it would address the collection.
    """
    path = f"/v1/{collection}/{quote(name, safe='', errors='replace') or '-'}"
    return f"{path}/{action}" if action else path
