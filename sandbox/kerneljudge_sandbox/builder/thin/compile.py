"""A thin build: compiling the files of a `load_inline` call with the facade in place of torch's headers."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from kerneljudge_sandbox.builder.thin.eligibility import (
    NeedsRealHeaders,
    ThinSource,
    check_flags,
    substitute_facade,
)
from kerneljudge_sandbox.builder.thin.error_attribution import is_own_error
from kerneljudge_sandbox.builder.thin.index import LIBRARY_FILE, SYMBOLS_FILE, HeaderIndex
from kerneljudge_sandbox.builder.thin.nvcc_steps import parallel_script
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.runtime.compiler_log import COMPILED_FILES, first_error

_TORCH_LIBRARIES = re.compile(r" -l(?:c10|torch)\w*")
_NVCC_RULE = re.compile(r"^  command = \$nvcc .* -c \$in .*")
_FACADE_SYMBOL = re.compile(r"\b_ZN[KRO]*(?:2at|3c10|5torch|6caffe2|6detail|11kerneljudge)\w*")
_NEVER_IN_A_HEADER = re.compile(r"_ZNK2at(?:10TensorBase\d+\w*data_ptr|6Tensor4item)I\d+__(?:half|nv_)")


class SourceError(Exception):
    """An error in the submission's own code, which the real headers would give too.

    The message is the compiler's log.
    """


def compile_thin(build: BuildExtension, folder: Path, support: Path) -> None:
    """Compile the extension, and leave its library in `folder`.

    Raises `SourceError` if the source is at fault, and `NeedsRealHeaders` if the real headers are needed.
    After any exception the folder is ready for a build with the real headers.
    """
    originals = {name: (folder / name).read_text() for name in COMPILED_FILES if (folder / name).exists()}
    files = {}
    for name, text in originals.items():
        index = HeaderIndex.load(support, name)
        check_flags((build.extra_cuda_cflags if name == "cuda.cu" else build.extra_cflags) or [], index)
        files[name] = substitute_facade(text, f"{name}.facade.h", index)
    if not any(thin_source.facade for thin_source in files.values()):
        raise NeedsRealHeaders("its choice of torch's headers")
    _write_rules(build, folder, support)
    try:
        _compile_and_attribute(folder, files)
        _check_symbols(folder / f"{build.name}.so", support)
    except Exception:
        for made in (*folder.glob("*.o"), *folder.glob("*.so"), *folder.glob(".ninja_*")):
            made.unlink()
        raise
    finally:
        for name, source in originals.items():
            (folder / name).write_text(source)


def _compile_and_attribute(folder: Path, files: dict[str, ThinSource]) -> None:
    """Compile, and on failure raise `SourceError` or `NeedsRealHeaders` according to whose fault it is.

    It may try again with the whole standard library, which still takes a small part of a real build's time.
    """
    uses_std = any("std::" in thin_source.source for thin_source in files.values())
    for is_whole in (False, True):
        if (log := _compile(folder, files, whole_standard_library=is_whole)) is None:
            return
        if is_own_error(log, files, whole_standard_library=is_whole):
            raise SourceError(log)
        lines = first_error(log)
        if is_whole or not (uses_std or "std::" in "".join(lines)):
            raise NeedsRealHeaders("".join(lines[:1]).partition("error")[2].strip(" :") or "its linking")


def _write_rules(build: BuildExtension, folder: Path, support: Path) -> None:
    """Write a copy of torch's ninja file that runs nvcc's steps in parallel, and links faster.

    It links to the support library instead of torch's libraries. The support library loads those itself, and
    the linker takes longer to read them than all the rest.
    """
    library = shlex.quote(str(support / LIBRARY_FILE)).replace("$", "$$")
    # gold takes under half of the default linker's time, but may not know a submission's flags.
    linker = " -fuse-ld=gold" if shutil.which("ld.gold") and not build.extra_ldflags else ""
    rules = [
        f"{_TORCH_LIBRARIES.sub('', line)} {library}{linker}" if line.startswith("ldflags = ") else line
        for line in (folder / "build.ninja").read_text().split("\n")
    ]
    if (folder / "cuda.cu").exists() and (script := parallel_script(_nvcc_command(folder), folder)):
        (folder / "nvcc.sh").write_text(script)
        # The description is what marks ninja's own line in the log.
        rules = [_NVCC_RULE.sub("  command = sh nvcc.sh\n  description = $nvcc", line) for line in rules]
    (folder / "thin.ninja").write_text("\n".join(rules))


def _nvcc_command(folder: Path) -> str:
    """The shell command with which torch's ninja file compiles cuda.cu. Empty if ninja cannot tell."""
    command = ["ninja", "-t", "commands", "cuda.cuda.o"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()


def _compile(folder: Path, files: dict[str, ThinSource], *, whole_standard_library: bool) -> str | None:
    """Write the sources and their facades, and run ninja. Returns its log if it fails, and otherwise None."""
    for name, thin_source in files.items():
        (folder / name).write_text(thin_source.source)
        if thin_source.facade:
            header = thin_source.facade.write(
                thin_source.source, whole_standard_library=whole_standard_library
            )
            (folder / f"{name}.facade.h").write_text(header)
    command = ["ninja", "-j", "2", "-f", "thin.ninja"]
    ran = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return ran.stdout.decode(errors="replace") if ran.returncode else None


def _check_symbols(library: Path, support: Path) -> None:
    """Raise `NeedsRealHeaders` if the library needs a symbol that torch and the support library lack.

    A declaration may have no definition outside torch's headers, as with most templates.
    """
    command = ["nm", "--dynamic", "--undefined-only", "--format=posix", str(library)]
    listed = subprocess.run(command, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise NeedsRealHeaders("a library that nm cannot read")
    defined = (support / SYMBOLS_FILE).read_bytes()
    for symbol in _FACADE_SYMBOL.findall(listed.stdout):
        if f"\n{symbol}\n".encode() not in defined and not _NEVER_IN_A_HEADER.match(symbol):
            raise NeedsRealHeaders(f"the symbol {symbol}")
