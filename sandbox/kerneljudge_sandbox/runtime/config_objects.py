"""Taking a dataclass or a simple configuration object apart, and rebuilding it in another process.

The copy has the original's class if that can be imported by name, as the problem's global classes can.
Otherwise it has a stand-in class, with the same data and no methods.
"""

import collections
import contextlib
import dataclasses
import operator
import pkgutil
import sys
from typing import Any, Literal, NamedTuple

import torch


class ObjectParts(NamedTuple):
    """All that is needed to rebuild an object."""

    path: str | None
    """Where its class is imported from, as `module:name`. None if it cannot be."""
    name: str
    base: Literal["object", "dict", "tuple"]
    attributes: dict[str, Any]
    items: dict[Any, Any]
    """A dictionary's items, or a named tuple's fields."""


def path_of(definition: object) -> str | None:
    """The `module:name` under which a class or a function can be imported, or None."""
    module = getattr(definition, "__module__", None)
    for name in ("__qualname__", "__name__") if module in sys.modules else ():
        with contextlib.suppress(AttributeError, ValueError):
            if pkgutil.resolve_name(path := f"{module}:{getattr(definition, name)}") is definition:
                return path
    return None


def is_configuration(value: object) -> bool:
    """Whether the value is an object that only holds data, and is of no built-in type."""
    if callable(value) or isinstance(value, torch.Tensor | list | type(sys)):
        return False
    if isinstance(value, tuple):
        return hasattr(type(value), "_fields")
    if isinstance(value, dict):
        return type(value).__module__ not in ("builtins", "collections")
    return dataclasses.is_dataclass(value) or hasattr(value, "__dict__")


def parts_of(value: Any) -> ObjectParts:
    kind = type(value)
    path, attributes = path_of(kind), dict[str, Any]()
    for inherited in [] if path else reversed(kind.__mro__):
        attributes |= {name: data for name, data in vars(inherited).items() if _is_data(name, data)}
    if dataclasses.is_dataclass(value):
        attributes |= {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    attributes |= getattr(value, "__dict__", {})
    if isinstance(value, tuple):
        return ObjectParts(path, kind.__name__, "tuple", {}, dict(zip(kind._fields, value, strict=True)))
    if isinstance(value, dict):
        return ObjectParts(path, kind.__name__, "dict", attributes, dict(value))
    return ObjectParts(path, kind.__name__, "object", attributes, {})


def rebuild(parts: ObjectParts) -> object:
    """A copy of the object. Its constructor does not run, since its attributes are complete."""
    kind: Any = pkgutil.resolve_name(parts.path) if parts.path else _stand_in(parts)
    if parts.base == "tuple":
        return tuple.__new__(kind, parts.items.values())
    copy = kind.__new__(kind)
    for key, item in parts.items.items():
        (collections.OrderedDict if isinstance(copy, collections.OrderedDict) else dict).__setitem__(
            copy, key, item
        )
    for name, value in parts.attributes.items():
        object.__setattr__(copy, name, value)  # This works for a frozen dataclass too.
    return copy


def _stand_in(parts: ObjectParts) -> type:
    if parts.base == "tuple":
        return collections.namedtuple(parts.name, list(parts.items))
    if parts.base == "dict":  # The purpose of such a class is that its items can be read as attributes.
        names = (key for key in parts.items if isinstance(key, str) and not hasattr(dict, key))
        return type(
            parts.name,
            (dict,),
            {name: property(operator.itemgetter(name)) for name in names if name not in parts.attributes},
        )
    return type(parts.name, (), {})


def _is_data(name: str, value: object) -> bool:
    """Whether a class's attribute is a public value, and not a method or a property."""
    return not name.startswith("_") and not hasattr(value, "__get__")
