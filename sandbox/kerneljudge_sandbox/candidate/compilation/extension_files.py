"""Turning a call of `load` or `load_inline` into a request that a builder can serve.

A builder cannot see the candidate's scratch folder, so the request carries the files from there.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge.models.files import COMPILED_SUFFIXES
from kerneljudge_sandbox.ipc.builder_messages import FILES_FOLDER, BuildExtension
from kerneljudge_sandbox.runtime.importing import scratch_folder

_MAX_FILES_BYTES = 4 << 20
# Any quoted name counts, so that a header is found even if a macro names it.
_FILE_NAME = re.compile(r'[<"]([\w./+-]{1,300})(?=\\?[>"])')
_INCLUDE_FLAG = re.compile(r"(?:^|\s)-(?:I|isystem)\s*(/\S+)")


@dataclass(frozen=True)
class PortableBuild:
    """A request for a builder, and the folder here that its `FILES_FOLDER` stands for."""

    build: BuildExtension
    root: str

    def with_local_paths(self, log: str) -> str:
        return re.sub(rf"(?<![\w./-]){FILES_FOLDER}/", lambda _: f"{self.root}/", log)


def portable_build(arguments: Mapping[str, Any]) -> PortableBuild | None:
    """The request for a call with these arguments.

    None if it must be built here, because it needs more than text from the scratch folder or makes a program.
    """
    scratch = str(scratch_folder())
    sources = list(map(os.path.abspath, _listed(arguments.get("sources"))))
    folders = list(map(os.path.abspath, _listed(arguments.get("extra_include_paths"))))
    flags = {name: _listed(arguments.get(name)) for name in ("extra_cflags", "extra_cuda_cflags")}
    all_flags = " ".join(flag for listed in flags.values() for flag in listed)
    searched = [path for path in (*folders, *_INCLUDE_FLAG.findall(all_flags)) if _is_in(path, scratch)]
    others = " ".join([_INCLUDE_FLAG.sub("", all_flags), *_listed(arguments.get("extra_ldflags"))])
    is_text = all(path.endswith(COMPILED_SUFFIXES) for path in sources)
    has_odd_name = bool(sources) and not str(arguments["name"]).isidentifier()
    if arguments.get("is_standalone") or not is_text or has_odd_name or scratch in others:
        return None
    inline = [*_listed(arguments.get("cpp_sources")), *_listed(arguments.get("cuda_sources"))]
    if (files := _needed_files(sources, inline, searched, scratch)) is None:
        return None
    # The root leaves out the names of temporary folders, which would keep a build from being reused.
    root = os.path.commonpath([*map(os.path.dirname, files), *searched] or [scratch])

    def moved(texts: Iterable[str]) -> list[str]:
        return [text.replace(root, FILES_FOLDER) for text in texts]

    changed = flags | {"sources": sources, "extra_include_paths": folders}
    fields = {**arguments, **{name: moved(listed) for name, listed in changed.items() if listed}}
    fields["files"] = dict(zip(moved(files), files.values(), strict=True))
    return PortableBuild(BuildExtension.model_validate(fields), root)


def _needed_files(
    sources: list[str], inline: list[str], searched: list[str], scratch: str
) -> dict[str, str] | None:
    """The text of the sources and of all that they may include, if those are in the scratch folder.

    None if they are too large for a request, or one is not text.
    """
    waiting = [*sources, *(path for text in inline for path in _named_in(text, searched))]
    files, size_bytes = {}, 0
    while waiting:
        if (path := waiting.pop()) in files or not _is_in(path, scratch):
            continue
        if (size_bytes := size_bytes + os.path.getsize(path)) > _MAX_FILES_BYTES:
            return None
        try:
            files[path] = Path(path).read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            return None
        waiting += _named_in(files[path], [os.path.dirname(path), *searched])
    return dict(sorted(files.items()))


def _named_in(text: str, folders: list[str]) -> list[str]:
    """The files in those folders that the text names."""
    names = set(_FILE_NAME.findall(text)) if folders else set()  # A `forward` may ask in every call.
    paths = (os.path.normpath(os.path.join(folder, name)) for folder in folders for name in names)
    return list(filter(os.path.isfile, paths))


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _listed(value: Any) -> list[str]:
    """An argument that may be left out, or be one text or path in place of a list."""
    return list(map(str, [value] if isinstance(value, str | os.PathLike) else value or []))
