"""The Python client's reference page is complete."""

import inspect
import re

import pytest

import kerneljudge
from tests.support.harness import ROOT

PAGE = (ROOT / "docs/reference/python-client.md").read_text()


def as_documented(name, function):
    """Its signature, without `self` and the types."""
    _, *parameters = inspect.signature(function).parameters.values()
    untyped = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]
    return f"`{name}{inspect.Signature(untyped)}`"


@pytest.mark.parametrize("client", [kerneljudge.Client, kerneljudge.AsyncClient])
def test_every_public_method_is_listed_with_its_arguments(client):
    public = {name: method for name, method in inspect.getmembers(client) if not name.startswith("_")}
    signatures = [as_documented(name, method) for name, method in public.items()]
    signatures.append(as_documented("Client", client.__init__))
    assert [signature for signature in signatures if signature not in PAGE] == []


def test_every_listed_method_exists():
    listed = re.findall(r"^\| `(\w+)\(", PAGE, re.M)
    assert listed
    assert [name for name in listed if not hasattr(kerneljudge.Client, name)] == []


def test_every_exported_name_is_listed():
    assert [name for name in kerneljudge.__all__ if not re.search(rf"`{name}[`(]", PAGE)] == []
