"""Building a submission's C++ and CUDA files, when it does not say how.

That is so if its entry point is in one of them, or if it imports them under one of `MODULE_NAMES`.
"""

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

from torch.utils import cpp_extension

from kerneljudge.models.files import COMPILED_SUFFIXES, CompileOptions
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.adapters.backends.tvm_ffi import EXPORT_MACRO
from kerneljudge_sandbox.runtime.calls import SubmissionFault
from kerneljudge_sandbox.runtime.cpp_scanner import includes_in, only_code
from kerneljudge_sandbox.runtime.importing import submission_folder

MODULE_NAMES = ("cuda_extension", "tvm_ffi_extension")

_REGISTRY_FILE = "binding_registry.h"
_REGISTRY = """\
#pragma once
#include <torch/extension.h>

struct KernelJudgeBinding {
  using Define = void (*)(pybind11::module&);
  static inline KernelJudgeBinding* last = nullptr;
  Define define;
  KernelJudgeBinding* earlier;
  explicit KernelJudgeBinding(Define define) : define(define), earlier(last) { last = this; }
};

#define REGISTER_BINDING(name, function) static KernelJudgeBinding kerneljudge_binding_##name(function)
"""
_DEFINE_REGISTERED = (
    "for (auto* one = KernelJudgeBinding::last; one; one = one->earlier) one->define(module);"
)
_BINDING = """\
#include <torch/extension.h>
#include "{file}"
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {{ {body} }}
"""
_CUDA_AGENT_OPTIONS = CompileOptions(cuda_cflags=["-O3", "--use_fast_math"])
_MODULE_NAME = re.compile(r"\bPYBIND11_MODULE\s*\(\s*(?!TORCH_EXTENSION_NAME)([A-Za-z_]\w{0,99})\s*,")
_DRIVER_CALL = re.compile(r"\bcu[A-Z]\w+\s*\(")


class CompiledFiles:
    """The builder of a submission's files. It is also the finder that `sys.meta_path` asks for them."""

    def __init__(self, files: Mapping[str, str], options: CompileOptions | None = None) -> None:
        self._options = options
        self._folder = submission_folder()
        self._files = {path: text for path, text in files.items() if not path.endswith(".py")}
        included = {
            os.path.basename(name) for text in self._files.values() for name, _, _ in includes_in(text)
        }
        self._sources = [
            path
            for path in self._files
            if path.endswith(COMPILED_SUFFIXES) and os.path.basename(path) not in included
        ]

    def install(self) -> None:
        if self._sources:
            sys.meta_path.append(self)

    def function(self, path: str, names: Sequence[str]) -> object:
        """Build the files, and return the first of the named functions that they have."""
        code = only_code(self._files[path])
        defined = next((name for name in names if re.search(rf"\b{name}\s*\(", code)), None)
        has_module = self._first_with("PYBIND11_MODULE", "REGISTER_BINDING", EXPORT_MACRO)
        if has_module or defined:
            binding = None if has_module else (path, f'module.def("{defined}", &{defined});')
            module = self._build(self._module_name(), CompileOptions(), binding)
            if name := next((name for name in names if hasattr(module, name)), None):
                return getattr(module, name)
        raise SubmissionFault(
            "invalid_submission",
            f"{path} has no function {' or '.join(names)}. Name its function in the entry point, as in "
            f"{path}::name.",
        )

    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in MODULE_NAMES else None  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        """Leave it to Python to make an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        built = self._build(module.__name__, _CUDA_AGENT_OPTIONS)
        names = getattr(built, "__dict__", {})
        vars(module).update({name: names[name] for name in names if not name.startswith("_")})
        vars(module)["__getattr__"] = partial(getattr, built)

    def _build(self, name: str, defaults: CompileOptions, binding: tuple[str, str] | None = None) -> object:
        """Build and load the files. `binding` is a file, and the code that binds its function."""
        flags = self._options or defaults
        ld_flags, headers = self._libraries(flags.ld_flags)
        options = {"extra_include_paths": [str(self._folder), *headers], "extra_ldflags": ld_flags or None}
        if self._first_with(EXPORT_MACRO):
            sources = [str(self._folder / path) for path in self._sources]
            load = importlib.import_module("tvm_ffi.cpp").load
            cuda_flags = [flag for flag in flags.cuda_cflags if not flag.startswith("-O")]  # It sets its own.
            return load(
                name,
                sources=sources,
                extra_cflags=flags.cflags,
                extra_cuda_cflags=cuda_flags,
                **options,
            )
        if registering := self._first_with("REGISTER_BINDING"):
            if _REGISTRY_FILE not in self._files:
                (self._folder / _REGISTRY_FILE).write_text(_REGISTRY, encoding="utf-8")
            binding = None if self._first_with("PYBIND11_MODULE") else (registering, _DEFINE_REGISTERED)
        paths = self._sources if binding is None else self._with_binding(*binding)
        sources = [str(self._folder / path) for path in paths]
        return cpp_extension.load(name, sources, flags.cflags, flags.cuda_cflags, **options)  # type: ignore[arg-type]

    def _module_name(self) -> str:
        """The name that the files give their module, without which Python could not import it."""
        found = (_MODULE_NAME.search(only_code(text)) for text in self._files.values())
        return next((match[1] for match in found if match), "submission")

    def _with_binding(self, path: str, body: str) -> list[str]:
        """The sources, with one of them replaced by a file that includes it and then defines the module."""
        binding = "kerneljudge_binding" + (".cu" if path.endswith(".cu") else ".cpp")
        (self._folder / binding).write_text(_BINDING.format(file=path, body=body), encoding="utf-8")
        return [binding, *(source for source in self._sources if source != path)]

    def _first_with(self, *macros: str) -> str | None:
        """The first of the compiled files that uses one of the macros."""
        used = re.compile(rf"\b(?:{'|'.join(macros)})\s*\(")
        compiled = (path for path in self._files if path.endswith(COMPILED_SUFFIXES))
        return next((path for path in compiled if used.search(only_code(self._files[path]))), None)

    def _libraries(self, given: list[str]) -> tuple[list[str], list[str]]:
        """The linker's flags, with the places of the libraries that they name, and the folders of headers.

        CUDA's driver is linked if the files call it, as they must to make a TMA descriptor. Some flags ask
        for it by habit, so that fails no build where it is missing.
        """
        flags, headers = [flag for flag in given if flag != "-lcuda"], []
        if "-lcudnn" in flags and (library := toolchain.cudnn_library()):
            flags = [str(library) if flag == "-lcudnn" else flag for flag in flags]
            headers = [str(library.parent.parent / "include")]
        calls_driver = any(_DRIVER_CALL.search(only_code(text)) for text in self._files.values())
        stubs = f"{toolchain.cuda_home()}/lib64/stubs"
        if calls_driver or ("-lcuda" in given and os.path.isfile(f"{stubs}/libcuda.so")):
            flags += [f"-L{stubs}", "-lcuda"]
        return flags, headers
