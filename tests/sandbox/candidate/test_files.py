"""Submissions of several files, entry points, and the CUDA-Agent form."""

import os
import types
from unittest import mock

import pytest

from kerneljudge import CompileOptions
from kerneljudge_sandbox.candidate.compilation.compiled_files import CompiledFiles
from kerneljudge_sandbox.candidate.extraction import extract
from kerneljudge_sandbox.ipc.extraction_messages import ExtractCode
from tests.support.harness import evaluate, evaluate_files
from tests.support.kernels import TRITON, cuda_agent_reply, fenced, submission

pytestmark = pytest.mark.slow

KERNELS = "import torch\n" + TRITON
HEADER = """\
#ifndef RELU_H
#define RELU_H
#include <torch/extension.h>
void relu(const float* x, float* y, long n);
#endif
"""
KERNEL = "void relu(const float* x, float* y, long n) {\n    while (n--) y[n] = x[n] > 0 ? x[n] : 0;\n}\n"
FORWARD = """\
torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty_like(x);
    relu(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
"""
MODULE = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }\n'
THREE_FILES = {
    "include/relu.h": HEADER,
    "kernel.cpp": KERNEL,
    "main.cpp": f'#include "relu.h"\n{FORWARD}{MODULE}',
}
LOADING = """
import shutil, tempfile
from torch.utils.cpp_extension import load
with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(os.path.dirname(__file__), folder, dirs_exist_ok=True)
    tempfile.tempdir = tempfile.mkdtemp()  # The sources are now outside the temporary folder.
    sources = [f"{folder}/main.cpp", f"{folder}/kernel.cpp"]
    ext = load("ext", sources, extra_include_paths=[f"{folder}/include"])
"""


def test_python_files_import_each_other_and_their_kernels_are_own(judge):
    files = {
        "triton/launching.py": "unused = 1",  # A folder that is named like a library hides nothing.
        "ops/kernels.py": KERNELS,
        "ops/main.py": "import json\nfrom .kernels import launch\ndef run(x):\n"
        "    return launch(x, block=json.load(open('tuned.json'))['block'])",
        "tuned.json": '\ufeff{"block": 4096}\r\n',
    }
    result = evaluate_files(judge, files, "ops/main.py::run", require_own_kernel=True)
    assert result.verdict == "accepted", result.message
    assert (result.code_is_source, result.extracted_code) == (False, None)


@pytest.mark.parametrize("moving", ["", "; import tempfile; tempfile.tempdir = tempfile.mkdtemp()"])
def test_an_error_names_the_file_and_the_line(judge, moving):
    source = fenced(submission("return broken.apply(x)", f"from ops import broken{moving}"))
    result = evaluate_files(judge, {"ops/broken.py": "def apply(x):\n    return x.reloo()"}, source=source)
    assert result.verdict == "runtime_error"
    assert "submission.py, line 7, in forward" in result.message
    assert "ops/broken.py, line 2, in apply: return x.reloo()" in result.message
    assert evaluate_files(judge, {"ops/broken.py": "def ("}, source=source).verdict == "compile_error"


def test_load_gets_thin_headers_and_the_cache_even_from_a_temporary_folder(judge):
    source = submission("return ext.forward(x)", LOADING)
    results = [evaluate_files(judge, THREE_FILES, source=source, require_own_kernel=True) for _ in range(2)]
    assert [result.verdict for result in results] == ["accepted"] * 2, results[0].message
    assert [(e.headers, e.cached) for result in results for e in result.extensions] == [
        ("thin", False),
        ("thin", True),
    ]


def test_load_still_takes_an_object_file_that_the_submission_has_compiled(judge):
    linking = """
from torch.utils.cpp_extension import load
assert os.system("cc -fPIC -c zero.c") == 0
library = load("ext", "floor.cpp", extra_ldflags=[os.path.abspath("zero.o")], is_python_module=False)
"""
    files = {
        "zero.c": "int zero(void) { return 0; }",
        "floor.cpp": 'extern "C" int zero(); extern "C" int lowest() { return zero(); }',
    }
    result = evaluate_files(
        judge, files, source=submission("return x.clamp(ctypes.CDLL(library).lowest())", linking)
    )
    assert result.verdict == "accepted", result.message


def test_a_cpp_file_is_bound_and_judged_from_its_entry_point(judge):
    result = evaluate(
        judge, f"//!POPCORN gpu H100\n{KERNEL}{FORWARD}", entry_point="kernel.cpp", require_own_kernel=True
    )
    assert result.verdict == "accepted", result.message
    assert (result.extensions[0].headers, result.code_is_source) == ("thin", True)


def test_a_source_is_compiled_unless_another_really_includes_it(judge):
    files = {
        "kernel.cpp": KERNEL,
        "forward.cpp": FORWARD,
        "main.cpp": f'{HEADER}/*\n#include "kernel.cpp"\n*/\n#include "forward.cpp"\n',
    }
    with mock.patch("torch.utils.cpp_extension.load") as load:
        CompiledFiles(files).exec_module(types.ModuleType("cuda_extension"))
    assert [os.path.basename(path) for path in load.call_args.args[1]] == ["kernel.cpp", "main.cpp"]


def test_an_error_in_a_header_names_that_header(judge):
    files = {"relu.h": HEADER.replace("long n);", "long n) }"), "main.cpp": f'#include "relu.h"\n{FORWARD}'}
    result = evaluate_files(judge, files, "main.cpp::forward")
    assert (result.verdict, result.extensions[0].headers) == ("compile_error", "thin")
    assert "\nrelu.h, line 4: error:" in result.message


def test_cpp_without_an_entry_point_or_without_its_function_is_told_so(judge):
    as_python = evaluate(judge, f"// A ReLU.\n#include <torch/extension.h>\n{KERNEL}{FORWARD}")
    unnamed = evaluate(judge, KERNEL, entry_point="kernel.cpp")
    assert (as_python.verdict, unnamed.verdict) == ("invalid_submission",) * 2
    assert "Send it with an entry_point" in as_python.message
    assert "kernel.cpp has no function forward or run" in unnamed.message


REGISTERING = f"""\
#include <torch/types.h>
#include <torch/csrc/utils/pybind.h>
#include "../binding_registry.h"
{KERNEL}{FORWARD}
void register_relu(pybind11::module& m) {{ m.def("forward", &forward, py::arg("x")); }}
REGISTER_BINDING(relu, register_relu);
"""
IMPORTING = submission("return forward(x=x)", "from cuda_extension import *")


def test_registered_bindings_are_imported_as_cuda_extension(judge):
    files = {"kernels/relu_binding.cpp": REGISTERING}
    result = evaluate_files(judge, files, source=IMPORTING, require_own_kernel=True)
    assert result.verdict == "accepted", result.message
    assert [(e.name, e.headers) for e in result.extensions] == [("cuda_extension", "thin")]


@pytest.mark.parametrize(
    "around",
    [
        "{}",
        "Here it is.\n\n{}That is all.<|im_end|>",
        f"<think>{cuda_agent_reply('draft', 'draft', 'class ModelNew: pass')}</think>\n{{}}",
        f"{cuda_agent_reply('draft', 'draft', 'class ModelNew: pass')}Or better:\n{{}}",
    ],
    ids=["alone", "among prose", "after reasoning", "after a draft"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_sections_of_a_cuda_agent_reply_become_files(around, newline):
    kernels = "template <class s> __global__ void k();\nauto launch = k<s>;\n"
    reply = cuda_agent_reply(kernels, REGISTERING, IMPORTING)
    extracted = extract(ExtractCode(source=around.format(reply).replace("\n", newline), entries=["ModelNew"]))
    assert {path: text.lstrip("\n") for path, text in extracted.code.files.items()} == {
        "kernels/generated.cu": kernels,
        "kernels/generated_binding.cpp": REGISTERING,
        "submission.py": IMPORTING,
    }
    assert extracted.part == reply.removesuffix("\n")


def test_a_request_gives_the_flags_and_the_files_may_name_their_module():
    files = {"main.cpp": 'PYBIND11_MODULE(mine, m) { m.def("run", &run); }'}
    options = CompileOptions(cflags=["-DFAST"], ld_flags=["-lm", "-lcuda"])
    with (
        mock.patch("torch.utils.cpp_extension.load") as load,
        mock.patch("os.path.isfile", return_value=False),
    ):
        CompiledFiles(files, options).function("main.cpp", ["run"])
    name, _, cflags, cuda_cflags = load.call_args.args
    assert (name, cflags, cuda_cflags) == ("mine", ["-DFAST"], ["-O3"])
    assert load.call_args.kwargs["extra_ldflags"] == ["-lm"]
