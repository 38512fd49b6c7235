"""The entry point that builds the support library and the header index. It runs no submission's code.

Usage: python -m kerneljudge_sandbox.builder.thin.prepare.main NEW_FOLDER
"""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils import cpp_extension

from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.builder.thin.index import (
    CUDA_LAYERS,
    CXX,
    LAYER_HEADERS,
    LIBRARY_FILE,
    SYMBOLS_FILE,
    HeaderIndex,
)
from kerneljudge_sandbox.builder.thin.prepare.check_declarations import add_macros, keep_compilable
from kerneljudge_sandbox.builder.thin.prepare.extract_declarations import (
    CLASSES,
    LAYER_MARK,
    NAMESPACES,
    ParsedHeaders,
)
from kerneljudge_sandbox.builder.thin.torch_build_files import build_without_loading
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension

_TORCH = Path(torch.__file__).parent


def main(folder: Path) -> None:
    """Build everything under a temporary name, so that `folder` appears complete or not at all."""
    unfinished = folder.with_suffix(".partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    (scratch := unfinished / "scratch").mkdir(parents=True)
    os.environ["TMPDIR"] = str(scratch)
    _build(unfinished, scratch)
    shutil.rmtree(scratch)
    unfinished.rename(folder)


def _build(folder: Path, scratch: Path) -> None:
    has_cuda = torch.version.cuda is not None and toolchain.cuda_home() is not None
    commands = _commands_of_load_inline(scratch, with_cuda=has_cuda)
    compiler = shlex.split(f"{commands['cxx']} {commands['cflags']}")
    preprocess = partial(_preprocess, compiler, scratch / "main.cpp")
    layers, headers = _parse_headers(
        [layer for layer in LAYER_HEADERS if has_cuda or layer not in CUDA_LAYERS], preprocess
    )
    defining = [*compiler, *(f"-DKERNELJUDGE_HAS_{layer}" for layer in layers)]
    with ThreadPoolExecutor() as pool:
        objects = [pool.submit(_compile, defining, name, scratch) for name in ("tensors", "python")]
        index = headers.fill_index(_blank_index(layers))
        keep_compilable(headers, index, compiler)
        add_macros(headers, index, preprocess)
        index.save(folder, "cpp")
        if has_cuda:
            nvcc = shlex.split(f"{commands['nvcc']} {commands['cuda_cflags']} -Xcompiler")
            preprocess = partial(_preprocess, nvcc, scratch / "cuda.cu")
            layers, headers = _parse_headers(layers, preprocess)
            for_nvcc = headers.fill_index(replace(index, layers=layers))
            add_macros(headers, for_nvcc, preprocess)
            for_nvcc.save(folder, "cu")
        compiled = [future.result() for future in objects]
    _link(compiled, shlex.split(commands["ldflags"]), index, folder / LIBRARY_FILE)
    ctypes.CDLL(str(folder / LIBRARY_FILE), os.RTLD_NOW)
    providers = [
        folder / LIBRARY_FILE,
        *_TORCH.glob("lib/libc10*.so"),
        *_TORCH.glob("lib/libtorch_c[pu][ud]*.so"),
    ]
    symbols = _run(["nm", "--dynamic", "--defined-only", "--format=posix", *map(str, providers)])
    (folder / SYMBOLS_FILE).write_text("\n".join(["", *re.findall(r"^_ZN\w+", symbols, re.MULTILINE), ""]))


def _commands_of_load_inline(scratch: Path, *, with_cuda: bool) -> dict[str, str]:
    """The compilers and flags that torch would use, by their names in its ninja file."""
    build = BuildExtension(name="support", with_cuda=with_cuda)
    with torch_internals.building_without_a_gpu(toolchain.cuda_home()):
        build_without_loading(build, scratch, lambda *_args, **_kwargs: None)
    return dict(re.findall(r"^(\w+) = (.*)", (scratch / "build.ninja").read_text(), re.MULTILINE))


def _preprocess(compiler: list[str], file: Path, source: str) -> str:
    file.write_text(source)
    return _run([*compiler, "-dD", "-E", str(file)])


def _parse_headers(layers: list[str], preprocess: Callable[[str], str]) -> tuple[list[str], ParsedHeaders]:
    """Parse as many of the layers as this host can read, and return those layers with the result.

    The last layers need the headers of CUDA's libraries, which may not be installed.
    """
    source = "".join(f"{LAYER_MARK}{layer}\n#include <{LAYER_HEADERS[layer]}>\n" for layer in layers)
    try:
        preprocessed = preprocess(source)
    except RuntimeError:
        if layers[-1] not in CUDA_LAYERS:
            raise
        return _parse_headers(layers[:-1], preprocess)
    return layers, ParsedHeaders(preprocessed.splitlines(keepends=True), _include_folders(), _TORCH)


def _include_folders() -> list[Path]:
    return [*map(Path, cpp_extension.include_paths()), Path(sysconfig.get_path("include", "posix_prefix"))]


def _blank_index(layers: list[str]) -> HeaderIndex:
    demanded = re.findall(r"#error C\+\+(\d+)", (_TORCH / "include/ATen/ATen.h").read_text())
    folders = list(map(str, _include_folders()))
    return HeaderIndex(layers=layers, include_folders=folders, min_standard=max(map(int, [17, *demanded])))


def _compile(compiler: list[str], name: str, scratch: Path) -> Path:
    # Without optimisation a call would take longer than in an extension that asks for some.
    flags = ["-O1", "-fkeep-inline-functions"] if name == "tensors" else ["-O1"]
    target = scratch / f"{name}.o"
    _run(
        [
            *compiler,
            *flags,
            "-ffunction-sections",
            "-fdata-sections",
            "-c",
            f"{CXX}/{name}.cpp",
            "-o",
            str(target),
        ]
    )
    return target


def _link(objects: list[Path], libraries: list[str], index: HeaderIndex, library: Path) -> None:
    """Link the support library, exporting only what a facade can declare.

    Other inline functions need symbols that torch hides.
    """
    names = {f"{found.scope}::{found.name}" for found in index.declarations if found.kind == "late"}
    listing = ["nm", "--defined-only", "--extern-only", "--no-sort", "--format=posix", *map(str, objects)]
    exported = [
        plain.partition(" ")[0]
        for plain, readable in zip(
            _run(listing).splitlines(), _run([*listing, "-C"]).splitlines(), strict=True
        )
        if plain.startswith("_ZN") and _is_declared(readable, names)
    ]
    script = objects[0].with_name("exports.map")
    script.write_text(f"{{ global: {'; '.join(exported)}; local: *; }};")
    # The library's own calls must reach the real classes' members, and not those that an extension has
    # compiled from the facade.
    flags = f"-Wl,--gc-sections,-Bsymbolic,--no-as-needed,--version-script={script},-rpath,{_TORCH / 'lib'}"
    _run([cpp_extension.get_cxx_compiler(), *map(str, objects), flags, *libraries, "-o", str(library)])


def _is_declared(readable: str, names: set[str]) -> bool:
    """Whether a facade can declare the symbol whose demangled name is `readable`."""
    name, is_operator, _ = re.sub(r"\[abi:\w+\]", "", readable).partition("::operator")
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    name = name.partition("(")[0].split()[-1]
    scope = name if is_operator else name.rpartition("::")[0]
    return (
        name in names
        or scope in (*CLASSES, "c10::ArrayRef")
        or scope.startswith("kerneljudge")
        or bool(
            is_operator and scope in NAMESPACES and re.search(r"Tensor\b|Type(Meta)?\b|Scalar\b", readable)
        )
    )


def _run(command: list[str]) -> str:
    ran = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ran.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{ran.stderr[:3000]}")
    return ran.stdout


if __name__ == "__main__":
    main(Path(sys.argv[1]))
