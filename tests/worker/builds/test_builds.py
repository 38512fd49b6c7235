"""`load_inline`, through real builders. The thin path has tests of its own."""

from unittest import mock

import pytest

from kerneljudge.settings import Settings
from kerneljudge_sandbox.runtime.compiler_log import describe_build_log, locate_in_submission
from tests.support.harness import evaluate, judge_beside
from tests.support.kernels import BARE, building, reference, submission

pytestmark = pytest.mark.slow

WITH_TORCH = '''
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", """
torch::Tensor own_relu(torch::Tensor x) {
    auto out = torch::empty_like(x);
    for (int64_t i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = std::max(x.data_ptr<float>()[i], 0.f);
    return out;
}
torch::Tensor wrapper(torch::Tensor x) { return x.clone().clamp_min(0); }
torch::Tensor in_place(torch::Tensor x) {
    auto out = x * 1;
    for (int64_t i = 0; i < x.numel(); ++i) if (out.data_ptr<float>()[i] < 0) out.data_ptr<float>()[i] = 0;
    return out;
}
""", functions=["own_relu", "wrapper", "in_place"], verbose=True, build_directory="/nowhere")
load_inline("operators", """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
at::Tensor own_relu(at::Tensor x) {
    auto out = x.new_empty(x.sizes());
    for (int64_t i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = std::max(x.data_ptr<float>()[i], 0.f);
    return out;
}
TORCH_LIBRARY(mine, m) { m.def("own_relu", &own_relu); }
""", is_python_module=False, no_implicit_headers=True)
'''


def test_cpp_is_a_kernel_if_it_writes_by_itself_and_its_build_is_not_charged_to_timeout_s(judge):
    calls = "ext.own_relu(x); ext.wrapper(x); torch.ops.mine.own_relu(x); return ext.in_place(x)"
    positive = reference(inputs="[torch.rand(33, 65)]")
    result = evaluate(judge, submission(calls, WITH_TORCH), positive, timeout_s=5, require_own_kernel=True)
    assert result.verdict == "accepted", result.message
    assert [built.headers for built in result.extensions] == ["thin", "real"]
    assert {kernel.name: kernel.own for kernel in result.kernels} == {
        "own_relu": True,
        "mine::own_relu": True,
        "in_place": True,
        "wrapper": False,
        "PyTorch and Python": False,
    }
    dropped = submission("ext.own_relu(x); return ext.wrapper(x)", WITH_TORCH)
    assert "kernels are skipped" in evaluate(judge, dropped, require_own_kernel=True).message


def test_extensions_of_one_name_do_not_mix(judge):
    assert evaluate(judge, building(0)).verdict == "accepted"
    assert evaluate(judge, building(1)).verdict == "wrong_answer"
    both = submission("return x.clamp(min=build(7).floor - build(3).floor - 4)", BARE)
    assert evaluate(judge, both).verdict == "accepted"


def test_an_extension_built_from_a_file_is_the_submissions_own_too(judge):
    loading = """
from torch.utils.cpp_extension import load
open("ext.cpp", "w").write('''#include <Python.h>
static PyObject* zero(PyObject*, PyObject*) { return PyLong_FromLong(0); }
static PyMethodDef methods[] = {{"floor", zero, METH_NOARGS}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_ext() { return PyModule_Create(&definition); }''')
ext = load("ext", ["ext.cpp"])
"""
    result = evaluate(judge, submission("return x.clamp(min=ext.floor())", loading), require_own_kernel=True)
    assert result.verdict == "accepted", result.message


def test_a_compile_error_quotes_the_compiler(judge):
    result = evaluate(judge, building("undeclared_name"))
    assert (result.verdict, result.score) == ("compile_error", 0)
    line = 1 + next(n for n, text in enumerate(building("x").split("\n")) if "AddIntConstant" in text)
    assert f"submission.py, line {line} (main.cpp:9:" in result.message
    assert "undeclared_name" in result.message
    assert "-isystem" not in result.message


def test_an_undefined_symbol_is_a_compile_error(judge):
    result = evaluate(judge, building("missing()", 'extern "C" int missing();'))
    assert result.verdict == "compile_error"
    assert "undefined symbol: missing" in result.message


def test_a_build_has_its_own_time_limit(judge):
    with judge_beside(judge, Settings(build_timeout_s=1, cache_mb=0, thin_headers=False)) as hasty:
        result = evaluate(hasty, submission("return ext.own_relu(x)", WITH_TORCH))
    assert (result.verdict, result.message) == ("timeout", "Compiling took more than 1 s.")


def test_a_swallowed_build_error_is_quoted_in_the_verdict_that_follows(judge):
    swallowing = BARE + "try:\n    ext = build('undeclared_name')\nexcept RuntimeError:\n    ext = None\n"
    for forward, verdict in (("return x.relu()", "rule_violation"), ("return ext.relu(x)", "runtime_error")):
        result = evaluate(judge, submission(forward, swallowing), require_own_kernel=True)
        assert result.verdict == verdict
        assert "the submission caught this error" in result.message
        assert "undeclared_name" in result.message


NVCC_LOG = """Error building extension 'e': [1/3] /opt/cuda/bin/nvcc -DERROR="error: none" -c cuda.cu
FAILED: cuda.cuda.o
/opt/cuda/bin/nvcc -DERROR="error: none" -c cuda.cu
cuda.cu(5): warning #177-D: variable "error" was declared but never referenced
      int error; // error: unused
cuda.cu(9): error: identifier "j" is undefined
      out[j] = 0;
ninja: build stopped: subcommand failed."""


@pytest.mark.parametrize("braces", ["{}", "{{}}"], ids=["a string", "an f-string"])
def test_the_first_real_error_is_found_in_an_embedded_string_among_equal_lines(braces):
    kernels = "__global__ void a(int j) {\n    out[j] = 0;\n}\n__global__ void b() {\n    out[j] = 0;\n}\n"
    embedded = kernels.replace("{", braces[: len(braces) // 2]).replace("}", braces[len(braces) // 2 :])
    compiled = {"cuda.cu": "#include <a>\n" * 4 + kernels}
    log = locate_in_submission(
        describe_build_log(NVCC_LOG),
        compiled.get,
        {"submission.py": f'import torch\nCUDA = """\n{embedded}"""'},
    )
    assert log == 'submission.py, line 7 (cuda.cu(9)): error: identifier "j" is undefined\n      out[j] = 0;'


def test_a_heading_that_only_announces_errors_is_not_the_first_of_them():
    log = 'Compilation error:\na.h(1): warning: it is deprecated\nk.cu(2): error: expected a ";"'
    assert describe_build_log(log) == 'k.cu(2): error: expected a ";"'


def test_a_build_that_fails_in_every_call_is_asked_for_once_and_reported_once(judge):
    with mock.patch.object(
        judge._processes, "start_builder", wraps=judge._processes.start_builder
    ) as builders:
        result = evaluate(judge, submission("try: build('undeclared_name')\nexcept: return x.relu()", BARE))
    assert (result.verdict, builders.call_count) == ("accepted", 1)
    assert "caught this error" not in evaluate(judge, building("undeclared_name")).message
