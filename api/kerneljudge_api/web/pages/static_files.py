"""The pages' style sheet, script and icon. They need no key."""

from functools import cache
from importlib import resources
from typing import Literal

from fastapi import APIRouter, Request, Response

from kerneljudge_api.boards.response_cache import Document
from kerneljudge_api.web.pages.rendering import as_response

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@router.get("/static/{name}")
async def static(request: Request, name: Literal["style.css", "live.js", "copy.js", "icon.svg"]) -> Response:
    return as_response(request, _read(name), _MEDIA_TYPES[name.rpartition(".")[2]])


@cache
def _read(name: str) -> Document:
    return Document.of((resources.files(__package__) / "static" / name).read_text("utf-8"))
