"""Compiling the files that torch has written for a `load_inline` call, with the facade for its headers."""

import re
import shlex
import subprocess
from pathlib import Path

from kerneljudge_sandbox.builder.thin.eligibility import Covered, Uncovered, check_flags, cover
from kerneljudge_sandbox.builder.thin.error_attribution import is_own_error
from kerneljudge_sandbox.builder.thin.index import LIBRARY_FILE, SYMBOLS_FILE, Index
from kerneljudge_sandbox.ipc.candidate_messages import Build
from kerneljudge_sandbox.runtime.compiler_log import COMPILED_FILES, first_error

_TORCH_LIBRARIES = re.compile(r" -l(?:c10|torch)\w*")
_OF_THE_FACADE = re.compile(r"\b_ZN[KRO]*(?:2at|3c10|5torch|6caffe2|6detail|11kerneljudge)\w*")
_NEVER_IN_A_HEADER = re.compile(r"_ZNK2at(?:10TensorBase\d+\w*data_ptr|6Tensor4item)I\d+__(?:half|nv_)")


class OwnError(Exception):
    """The real headers would have failed too. The message is the compiler's log."""


def compile_thin(build: Build, folder: Path, support: Path) -> None:
    """Leaves the library in the folder. If it raises, the folder is fit for a build with the real headers."""
    originals = {name: (folder / name).read_text() for name in COMPILED_FILES if (folder / name).exists()}
    files = {}
    for name, text in originals.items():
        index = Index.load(support, name)
        check_flags((build.extra_cuda_cflags if name == "cuda.cu" else build.extra_cflags) or [], index)
        files[name] = cover(text, f"{name}.facade.h", index)
    if not any(covered.facade for covered in files.values()):
        raise Uncovered("its choice of torch's headers")
    _write_rules(folder, support)
    try:
        _compile_or_blame(folder, files)
        _check_symbols(folder / f"{build.name}.so", support)
    except Exception:
        for made in (*folder.glob("*.o"), *folder.glob("*.so"), *folder.glob(".ninja_*")):
            made.unlink()
        raise
    finally:
        for name, source in originals.items():
            (folder / name).write_text(source)


def _compile_or_blame(folder: Path, files: dict[str, Covered]) -> None:
    """A second attempt, with all of the standard library, still takes a small part of a real build's time."""
    uses_std = any("std::" in covered.source for covered in files.values())
    for is_whole in (False, True):
        if (log := _compile(folder, files, whole_standard_library=is_whole)) is None:
            return
        if is_own_error(log, files, whole_standard_library=is_whole):
            raise OwnError(log)
        lines = first_error(log)
        if is_whole or not (uses_std or "std::" in "".join(lines)):
            raise Uncovered("".join(lines[:1]).partition("error")[2].strip(" :") or "its linking")


def _write_rules(folder: Path, support: Path) -> None:
    """The support library brings torch's, which take the linker longer to read than all the rest."""
    library = shlex.quote(str(support / LIBRARY_FILE)).replace("$", "$$")
    rules = [
        f"{_TORCH_LIBRARIES.sub('', line)} {library}" if line.startswith("ldflags = ") else line
        for line in (folder / "build.ninja").read_text().split("\n")
    ]
    (folder / "thin.ninja").write_text("\n".join(rules))


def _compile(folder: Path, files: dict[str, Covered], *, whole_standard_library: bool) -> str | None:
    """The log, if it fails."""
    for name, covered in files.items():
        (folder / name).write_text(covered.source)
        if covered.facade:
            header = covered.facade.write(covered.source, whole_standard_library=whole_standard_library)
            (folder / f"{name}.facade.h").write_text(header)
    command = ["ninja", "-v", "-j", "2", "-f", "thin.ninja"]
    ran = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return ran.stdout.decode(errors="replace") if ran.returncode else None


def _check_symbols(library: Path, support: Path) -> None:
    """A declaration may have no definition outside torch's headers, as with most templates."""
    command = ["nm", "--dynamic", "--undefined-only", "--format=posix", str(library)]
    listed = subprocess.run(command, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise Uncovered("a library that nm cannot read")
    defined = (support / SYMBOLS_FILE).read_text()
    for symbol in _OF_THE_FACADE.findall(listed.stdout):
        if f"\n{symbol}\n" not in defined and not _NEVER_IN_A_HEADER.match(symbol):
            raise Uncovered(f"the symbol {symbol}")
