"""`load_inline`, through real builders. All but one leave out torch's headers, which take half a minute."""

from harness import evaluate
from kerneljudge.settings import Settings
from kerneljudge_worker.judge import Judge
from kernels import submission

WITH_TORCH = '''
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", """
torch::Tensor relu(torch::Tensor x) {
    auto out = torch::empty_like(x);
    for (int64_t i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = std::max(x.data_ptr<float>()[i], 0.f);
    return out;
}""".replace("relu", "own_relu"), functions=["own_relu"], verbose=True, build_directory="/nowhere")
'''

BARE = '''
from torch.utils.cpp_extension import load_inline
def build(value, before="", **options):
    return load_inline("ext", before + """
#include <Python.h>
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", nullptr, -1};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "floor", %s);
    return module;
}""" % value, no_implicit_headers=True, **options)
'''


def building(*arguments):
    return submission(f"return x.clamp(min=build({', '.join(map(repr, arguments))}).floor)", BARE)


def test_a_cpp_extension_is_accepted_and_its_build_is_not_charged_to_timeout_s(judge):
    result = evaluate(judge, submission("return ext.own_relu(x)", WITH_TORCH), timeout_s=5)
    assert result.verdict == "accepted", result.message


def test_extensions_of_one_name_do_not_mix(judge):
    assert evaluate(judge, building(0)).verdict == "accepted"
    assert evaluate(judge, building(1)).verdict == "wrong_answer"
    both = submission("return x.clamp(min=build(7).floor - build(3).floor - 4)", BARE)
    assert evaluate(judge, both).verdict == "accepted"


def test_a_compile_error_quotes_the_compiler(judge):
    result = evaluate(judge, building("undeclared_name"))
    assert (result.verdict, result.score) == ("compile_error", 0)
    assert "main.cpp:8" in result.message
    assert "-isystem" not in result.message


def test_an_undefined_symbol_is_a_compile_error(judge):
    result = evaluate(judge, building("missing()", 'extern "C" int missing();'))
    assert result.verdict == "compile_error"
    assert "undefined symbol: missing" in result.message


def test_a_compiler_reads_nothing_outside(judge, tmp_path):
    (tmp_path / "canary.h").write_text("#error canary_was_read")
    result = evaluate(judge, building(0, f'#include "{tmp_path}/canary.h"'))
    assert result.verdict == "compile_error"
    assert "Permission denied" in result.message
    assert "canary_was_read" not in result.message


def test_a_build_has_its_own_time_limit():
    with Judge(Settings(build_timeout_s=1), None) as judge:
        result = evaluate(judge, submission("return ext.own_relu(x)", WITH_TORCH))
    assert (result.verdict, result.message) == ("timeout", "Compiling took more than 1 s.")
