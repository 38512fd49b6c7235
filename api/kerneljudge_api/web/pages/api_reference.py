"""The page that describes the HTTP API. It is made from the OpenAPI document, and needs no key."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from kerneljudge_api.web.dependencies import ServiceDep
from kerneljudge_api.web.pages.rendering import Frame, as_response, render
from kerneljudge_api.web.pages.viewers import AnyViewer

router = APIRouter(include_in_schema=False)

_Schema = Mapping[str, Any]
_SECTIONS = {
    "submissions": "Submissions",
    "batches": "Batches",
    "problems and leaderboards": "Problems and leaderboards",
    "maintainers": "For maintainers",
    "kernelgym": "KernelGYM's routes",
    "health": "Health",
}
"""The heading of each tag's routes. The workers' routes are internal, and are left out."""


class Field(NamedTuple):
    """A field of a JSON object, or a parameter of a route."""

    name: str
    kind: str
    model: str | None
    """The name of the object type that it holds, if any."""
    default: str
    description: str


class Route(NamedTuple):
    """What the page shows of one route."""

    method: str
    path: str
    description: str
    parameters: list[Field]
    body: list[Field]
    examples: list[tuple[str, str]]
    """The title and the shell command of each example."""
    response: str | None
    """The name of the response's type."""
    response_example: str | None


@router.get("/docs")
async def reference(request: Request, service: ServiceDep, _: AnyViewer) -> Response:
    frame = Frame.of(request)
    page = await service.response_cache.get(None, frame, lambda _: _render(request.app.openapi(), frame))
    return as_response(request, page)


def _render(document: _Schema, frame: Frame) -> str:
    reader = _DocumentReader(document["components"]["schemas"], frame.url)
    sections: dict[str, list[Route]] = {heading: [] for heading in _SECTIONS.values()}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if heading := _SECTIONS.get(operation["tags"][0]):
                sections[heading].append(reader.route(method.upper(), path, operation))
    return render("reference", frame, sections=sections, models=reader.models())


class _DocumentReader:
    """Reads an OpenAPI document's routes, and then the object types that they have referred to."""

    def __init__(self, schemas: Mapping[str, _Schema], url: str) -> None:
        self._schemas, self._url = schemas, url
        self._mentioned: list[str] = []

    def route(self, method: str, path: str, operation: _Schema) -> Route:
        body = _json_content(operation.get("requestBody", {}))
        answer = _json_content(min(operation["responses"].items())[1])
        parameters = [
            self._field(one["name"], {**one["schema"], **one}, is_required=one.get("required", False))
            for one in operation.get("parameters", [])
            if one["in"] != "path"
        ]
        examples = [
            (example["summary"], self._command(method, path, example["value"]))
            for example in body.get("examples", {}).values()
        ]
        return Route(
            method,
            path,
            operation.get("description", operation["summary"]),
            parameters,
            self._fields(body.get("schema", {})),
            examples or [("", self._command(method, path, None))],
            self._kind(answer.get("schema", {}))[1],
            json.dumps(answer["example"], indent=2) if "example" in answer else None,
        )

    def models(self) -> dict[str, tuple[str, list[Field]]]:
        """Returns the description and the fields of each type that was mentioned, by name."""
        found = {}
        for name in self._mentioned:  # The list grows as its types mention others.
            found[name] = self._schemas[name].get("description", ""), self._fields(self._schemas[name])
        return dict(sorted(found.items()))

    def _fields(self, schema: _Schema, prefix: str = "") -> list[Field]:
        """Returns an object's fields. Those of a list of unnamed objects follow the list's own."""
        schema = schema.get("anyOf", [schema])[0]
        schema = self._schemas[_name_of(schema)] if "$ref" in schema else schema
        fields = []
        for name, field in schema.get("properties", {}).items():
            fields.append(self._field(prefix + name, field, is_required=name in schema.get("required", ())))
            if "properties" in field.get("items", {}):
                fields += self._fields(field["items"], f"{name}[].")
        return fields

    def _field(self, name: str, schema: _Schema, *, is_required: bool) -> Field:
        default = json.dumps(schema["default"]) if schema.get("default") is not None else ""
        return Field(
            name, *self._kind(schema), "required" if is_required else default, schema.get("description", "")
        )

    def _kind(self, schema: _Schema) -> tuple[str, str | None]:
        """Returns a type in words, and the name of the object type in it, if any."""
        if "$ref" in schema:
            if "properties" not in self._schemas[name := _name_of(schema)]:
                return self._kind(self._schemas[name]) if "enum" in self._schemas[name] else ("any", None)
            self._mentioned += [name] * (name not in self._mentioned)
            return name, name
        if "anyOf" in schema:
            options = [self._kind(option) for option in schema["anyOf"] if option.get("type") != "null"]
            return " or ".join(dict.fromkeys(kind for kind, _ in options)), options[0][1]
        if "enum" in schema:
            return " | ".join(map(str, schema["enum"])), None
        if "items" in schema:
            kind, model = self._kind(schema["items"])
            return f"list of {kind}", model
        return schema.get("format") or schema.get("type", "any"), None

    def _command(self, method: str, path: str, body: object) -> str:
        filled = re.sub(r"{(\w+)}", lambda found: found[1].upper(), path)
        verb = "" if method == "GET" else f"-X {method} "
        lines = [
            f"curl {verb}{shlex.quote(self._url + filled)}",
            '-H "Authorization: Bearer $KERNELJUDGE_TOKEN"',
        ]
        if body is not None:
            lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(json.dumps(body, indent=2))}"]
        return " \\\n  ".join(lines)


def _json_content(message: _Schema) -> _Schema:
    content: _Schema = message.get("content", {}).get("application/json", {})
    return content


def _name_of(reference: _Schema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]
