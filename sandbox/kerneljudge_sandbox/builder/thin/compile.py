"""A thin build: compiling an extension's files with the facade in place of torch's headers."""

import functools
import itertools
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
from kerneljudge_sandbox.builder.thin.facade import FACADE_FILE
from kerneljudge_sandbox.builder.thin.index import LIBRARY_FILE, SYMBOLS_FILE, HeaderIndex
from kerneljudge_sandbox.builder.thin.nvcc_steps import parallel_script
from kerneljudge_sandbox.ipc.builder_messages import INLINE_FILES, BuildExtension
from kerneljudge_sandbox.runtime.compiler_log import first_error

_TORCH_LIBRARIES = re.compile(r" -l(?:c10|torch)\w*")
_COMPILED_FILE = re.compile(r"build (?P<object>.+?): (?P<cuda>cuda_)?compile ")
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
    inline = {name: (folder / name).read_text() for name in INLINE_FILES if (folder / name).exists()}
    originals = build.files | inline
    sources = _thin_sources(build, build.sources or list(inline), originals, support)
    _write_rules(build, folder, support)
    try:
        _compile_and_attribute(folder, sources)
        _check_symbols(folder / f"{build.name}.so", support)
    except Exception:
        for made in (*folder.glob("*.o"), *folder.glob("*.so"), *folder.glob(".ninja_*")):
            made.unlink()
        raise
    finally:
        for name, source in originals.items():
            (folder / name).write_text(source)


def _thin_sources(
    build: BuildExtension, paths: list[str], files: dict[str, str], support: Path
) -> list[ThinSource]:
    """The rewritten form of each file that is compiled, in the order in which torch lists them."""
    load_index, sources = functools.cache(HeaderIndex.load), []
    for path in paths:
        if path not in files:
            raise NeedsRealHeaders("an installed source file")
        is_cuda = path.endswith(".cu")
        index = load_index(support, "cu" if is_cuda else "cpp")
        check_flags((build.extra_cuda_cflags if is_cuda else build.extra_cflags) or [], index)
        sources.append(substitute_facade(path, files, index))
    if not any(source.facade for source in sources):
        raise NeedsRealHeaders("its choice of torch's headers")
    return sources


def _compile_and_attribute(folder: Path, sources: list[ThinSource]) -> None:
    """Compile, and on failure raise `SourceError` or `NeedsRealHeaders` according to whose fault it is.

    It may try again with the whole standard library, which still takes a small part of a real build's time.
    """
    uses_std = any("std::" in thin_source.source for thin_source in sources)
    for is_whole in (False, True):
        if (log := _compile(folder, sources, whole_standard_library=is_whole)) is None:
            return
        if is_own_error(log, sources, whole_standard_library=is_whole):
            raise SourceError(log)
        lines = first_error(log)
        if is_whole or not (uses_std or "std::" in "".join(lines)):
            raise NeedsRealHeaders("".join(lines[:1]).partition("error")[2].strip(" :") or "its linking")


def _write_rules(build: BuildExtension, folder: Path, support: Path) -> None:
    """Write a copy of torch's ninja file that finds the facades, and runs nvcc's steps in parallel.

    It links to the support library instead of torch's libraries. The support library loads those itself, and
    the linker takes longer to read them than all the rest.
    """
    library = shlex.quote(str(support / LIBRARY_FILE)).replace("$", "$$")
    # gold takes under half of the default linker's time, but may not know a submission's flags.
    linker = " -fuse-ld=gold" if shutil.which("ld.gold") and not build.extra_ldflags else ""
    rules, numbers = [], itertools.count()
    for line in (folder / "build.ninja").read_text().split("\n"):
        is_for_linking = line.startswith("ldflags = ")
        rules.append(f"{_TORCH_LIBRARIES.sub('', line)} {library}{linker}" if is_for_linking else line)
        if compiled := _COMPILED_FILE.match(line):
            (own_folder := _folder_of_source(folder, next(numbers))).mkdir(parents=True)
            rules += _rules_for_source(compiled["object"], own_folder, folder, is_cuda=bool(compiled["cuda"]))
    (folder / "thin.ninja").write_text("\n".join(rules))


def _folder_of_source(folder: Path, number: int) -> Path:
    """The folder for one source's facade and temporary files."""
    return folder / "thin" / str(number)


def _rules_for_source(target: str, own_folder: Path, folder: Path, *, is_cuda: bool) -> list[str]:
    """The variables that change how ninja compiles one source."""
    relative = own_folder.relative_to(folder)
    command = _command_for(target, folder) if is_cuda else ""
    if command and (script := parallel_script(f"{command} -I{relative}", folder, own_folder)):
        (own_folder / "nvcc.sh").write_text(script)
        # The description is what marks ninja's own line in the log.
        return [f"  command = sh {relative}/nvcc.sh", "  description = $nvcc"]
    flags = "cuda_post_cflags" if is_cuda else "post_cflags"
    return [f"  {flags} = ${flags} -I{relative}"]


def _command_for(target: str, folder: Path) -> str:
    """The shell command with which torch's ninja file makes an object file. Empty if ninja cannot tell."""
    command = ["ninja", "-t", "commands", target]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()


def _compile(folder: Path, sources: list[ThinSource], *, whole_standard_library: bool) -> str | None:
    """Write the sources and their facades, and run ninja. Returns its log if it fails, and otherwise None."""
    for number, thin_source in enumerate(sources):
        for name, text in thin_source.files.items():
            (folder / name).write_text(text)
        if thin_source.facade:
            header = thin_source.facade.write(
                thin_source.source, whole_standard_library=whole_standard_library
            )
            (_folder_of_source(folder, number) / FACADE_FILE).write_text(header)
    command = ["ninja", "-j", "2", "-f", "thin.ninja"]
    ran = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return ran.stdout.decode(errors="replace").replace(f"{folder}/", "") if ran.returncode else None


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
