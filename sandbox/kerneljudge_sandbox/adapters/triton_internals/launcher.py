"""One launcher for all kernels, in place of the C module that Triton 3.6 compiles for each signature.

Compiling such a module takes longer than compiling a small kernel. The shared launcher is Triton's own source
for a kernel without arguments, edited to take the arguments' types as data, so Triton's code still parses,
checks and launches. Later versions of Triton have one launcher already.
"""

import importlib
import re
from types import SimpleNamespace
from typing import Any

import triton

MAX_ARGUMENTS = 128
"""A kernel with more, counting constants and the items of tuples, gets a launcher of its own."""

_MODULE = "__triton_launcher"
_FORMAT = re.compile(r'PyArg_ParseTuple\(args, "([\w()]+)"')
_DEPENDS_ON_THE_SIGNATURE = re.compile(r"arg\d|_launch\(|params\[\]|ParseTuple\(args|&launch_exit_hook")

# Each kind of argument has a letter, and a text that marks it in Triton's source. The first match counts.
_KINDS = {
    "p": "getPointer(_arg{},",
    "t": "getTmaDesc(_arg{})",
    "h": "pack_fp16(_arg{})",
    "b": "pack_bf16(_arg{})",
    "f": "pack_fp32(_arg{})",
    "v": "&arg{},",  # Passed as it was parsed.
    "c": " _arg{};",  # A constant, which is not passed.
}

# `self` is a pair of byte strings: the format for PyArg_ParseTuple, and the arguments' kinds.
_DEFINITIONS = """
typedef union { PyObject *object; double real; uint16_t bits16; uint32_t bits32; CUdeviceptr address; } Value;

/* Fills `params` and returns the place after its last entry, or NULL after an error. The kinds are converted
   in Triton's order, so that the same error is raised when several arguments are bad. */
static void **convert(const char *kinds, Value *values, void **params) {
  for (int i = 0; kinds[i]; i++) {
    if (kinds[i] != 'p') continue;
    DevicePtrInfo pointer = getPointer(values[i].object, i);
    if (!pointer.valid) return NULL;
    values[i].address = pointer.dev_ptr;
  }
  for (int i = 0; kinds[i]; i++) {
    if (kinds[i] == 'c') continue;
    *params = kinds[i] == 't' ? (void *)getTmaDesc(values[i].object) : &values[i];
    if (!*params++) return NULL;
  }
  for (int i = 0; kinds[i]; i++) {
    if (kinds[i] == 'h') values[i].bits16 = pack_fp16(values[i].real);
    if (kinds[i] == 'b') values[i].bits16 = pack_bf16(values[i].real);
    if (kinds[i] == 'f') values[i].bits32 = pack_fp32(values[i].real);
  }
  return params;
}

static PyMethodDef ModuleMethods[];
static PyObject *bind_signature(PyObject *module, PyObject *pair) {
  return PyCFunction_New(&ModuleMethods[0], pair);
}
"""
_CONVERSION = f"""
  void *params[{MAX_ARGUMENTS} + 2];
  void **scratch = convert(PyBytes_AS_STRING(PyTuple_GET_ITEM(self, 1)), values, params);
  if (!scratch) return NULL;
  scratch[0] = &global_scratch;
  scratch[1] = &profile_scratch;
"""
# PyArg_ParseTuple ignores the addresses that its format does not call for.
_ADDRESSES = "".join(f", &values[{number}]" for number in range(MAX_ARGUMENTS))
# Each is a pattern that must occur once in Triton's source, and its replacement.
_EDITS = {
    r"\) \{\s*void \*params\[\] = .*": ", void **params) {",
    r"static PyObject\* launch\(.*": rf"{_DEFINITIONS}\g<0> Value values[{MAX_ARGUMENTS}];",
    _FORMAT.pattern: "PyArg_ParseTuple(args, PyBytes_AS_STRING(PyTuple_GET_ITEM(self, 0))",
    r"&launch_exit_hook": rf"\g<0>{_ADDRESSES}",
    r"(Py_BEGIN_ALLOW_THREADS;\s*_launch\(.*)\);": rf"{_CONVERSION}\1, params);",
    r"\{NULL, NULL, 0, NULL\}": r'{"bind_signature", bind_signature, METH_O, NULL}, \g<0>',
}


def share_one_launcher() -> None:
    """Build the shared launcher, and have Triton use it from now on. It does not start CUDA.

    Triton's module for the driver must have been built. If Triton's source is not as expected, this raises
    and changes nothing.
    """
    if not triton.__version__.startswith("3.6."):
        return
    driver = importlib.import_module("triton.backends.nvidia.driver")
    compile_module, template = driver.compile_module_from_src, driver.make_launcher({}, {}, None)
    shared = compile_module(
        _edit(template), _MODULE, driver.library_dirs(), driver.include_dirs, driver.libraries
    )
    expected_lines = _fixed_lines(template)

    def bind_or_compile(src: str, name: str, *args: Any, **kwargs: Any) -> Any:
        if name == _MODULE and _fixed_lines(src) == expected_lines and (signature := _read_signature(src)):
            return SimpleNamespace(launch=shared.bind_signature(signature))
        return compile_module(src, name, *args, **kwargs)

    vars(driver)["compile_module_from_src"] = bind_or_compile


def _edit(source: str) -> str:
    for pattern, replacement in _EDITS.items():
        source, count = re.subn(pattern, replacement, source)
        if count != 1:
            raise ValueError(f"Triton's launcher has {count} matches of {pattern}")
    return source


def _fixed_lines(source: str) -> list[str]:
    """The lines of a launcher's source that are the same for every signature."""
    return [
        line for line in source.split("\n") if line.strip() and not _DEPENDS_ON_THE_SIGNATURE.search(line)
    ]


def _read_signature(source: str) -> tuple[bytes, bytes] | None:
    """The format and the arguments' kinds in a launcher's source, or None if it has too many arguments.

    They are read from the source because Triton has expanded tuples and tensor descriptors there.
    """
    count, parsing = source.count(", &_arg"), _FORMAT.search(source)
    if count > MAX_ARGUMENTS or parsing is None:
        return None
    kinds = (next(kind for kind, text in _KINDS.items() if text.format(n) in source) for n in range(count))
    return parsing[1].encode(), "".join(kinds).encode()
