"""Which headers a build uses, and whose fault an error is. Most tests stop before the slow, real build."""

import importlib.metadata
import re
import subprocess
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge.settings import Settings
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.builder.thin.compile import SourceError, compile_thin
from kerneljudge_sandbox.builder.thin.eligibility import NeedsRealHeaders, substitute_facade
from kerneljudge_sandbox.builder.thin.error_attribution import is_own_error
from kerneljudge_sandbox.builder.thin.index import HeaderIndex
from kerneljudge_sandbox.builder.thin.torch_build_files import build_without_loading
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.runtime.cpp_scanner import only_code
from kerneljudge_worker.builds.support_library import SupportLibrary
from tests.support.extensions import build, source
from tests.support.harness import evaluate, judge_beside, run_command
from tests.support.kernels import relu_in_cpp

pytestmark = pytest.mark.slow

needs_nvcc = pytest.mark.skipif(
    torch.version.cuda is None or toolchain.cuda_home() is None, reason="needs nvcc and a CUDA build of torch"
)


@pytest.fixture(scope="module")
def support():
    return SupportLibrary(Settings()).await_folder(lambda: None)


@pytest.fixture(scope="module")
def index(support):
    return HeaderIndex.load(support, "cpp")


@pytest.fixture
def try_thin(support, tmp_path, monkeypatch):
    """A function that tries a thin build, and returns "thin", "real" or "own error"."""
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")

    def try_thin(cpp="", **arguments):
        build_request = BuildExtension(name=tmp_path.name, cpp_sources=cpp, **arguments)
        try:
            build_without_loading(
                build_request, tmp_path, lambda *_, **__: compile_thin(build_request, tmp_path, support)
            )
        except SourceError:
            return "own error"
        except NeedsRealHeaders:
            assert not any("facade" in file.read_text() for file in tmp_path.rglob("*.cpp"))
            assert not list(tmp_path.glob("*.*o"))
            return "real"
        return "thin"

    return try_thin


def with_facade(source, index):
    return substitute_facade("cuda.cu", {"cuda.cu": source}, index)


def f(body, before=""):
    return f"{before}\ntorch::Tensor f(torch::Tensor x) {{ {body}; return x; }}"


THIN = {
    "a name in a comment or a string": f('/* torch::nn::Linear */ puts("#include <ATen/TensorIterator.h>")'),
    "a header that came with extension.h": f("", "#include <pybind11/stl.h>\n#include <c10/util/Optional.h>"),
    "a standard type where it makes a syntax error": f("", "struct S { S(std::function<int()> g); };"),
    "a function that is declared and never defined": f("g(x)", "void g(torch::Tensor);"),
    "a member with a parameter named like another": f("x.view({1})"),
    "an open namespace": f("Tensor y = relu(x).to(kFloat)", "using namespace torch;"),
    "a standard header that it never included": f("std::unordered_map<int, int> m; std::cout << m.size()"),
    "an aligned variable": f("alignas(16) float v[4] = {}"),
    "an 8-bit float": f("x.data_ptr<at::Float8_e4m3fn>()"),
    "a macro of its own that torch has too": f("CHECK(x)", "#define CHECK(x) x.dim()"),
    "a device function named like one of torch's": f(
        "index(1)", "#define __device__\n__device__ void index(int) {}"
    ),
}
REAL = {
    "a class that the facade lacks": f("torch::NoGradGuard guard"),
    "a member that it lacks": f("x.storage()"),
    "a header that it lacks": f("", "#include <ATen/native/Resize.h>"),
    "a registration": f("", "TORCH_LIBRARY(mine, m) {}"),
    "Python's own API": f("Py_IsInitialized()"),
    "a type of Python's that makes a syntax error": f("", "struct S { S(PyObject* o); };"),
    "a type of Python's that makes another error": f("", "void g(PyObject* o);"),
    "a class inside torch's namespace": f("", "namespace at { void g() { NoGradGuard guard; } }"),
    "a macro that needs more than the facade": f('AT_DISPATCH_QINT_TYPES(x.scalar_type(), "f", [&] {})'),
    "a test for one of Python's macros": f("", "#ifdef PY_MAJOR_VERSION\n#endif"),
    "an include of a macro": f("", "#define HEADER <vector>\n#include HEADER"),
    "a template with no symbol": f("x.options().dtype<float>()"),
    "a caught exception": f("try { x.dim(); } catch (const c10::ValueError&) {}"),
    "a function found by its arguments": f("sum_to(x, {1})"),
    "a base class": f("", "struct Mine : torch::autograd::Function<Mine> {};"),
    "an inherited member": f("Mine().storage()", "struct Mine : torch::Tensor {};"),
    "a class in an open namespace": f("NoGradGuard guard", "using namespace at;"),
    "a name made by pasting": f("CALL(num, el)", "#define CALL(a, b) x.a##b()"),
    "a type that cannot be printed": f("TORCH_CHECK(false, x.options())"),
}
OWN_ERRORS = {
    "a missing semicolon": f("auto y = torch::empty_like(x) y.dim()"),
    "one beside a standard type": f("std::vector<int> v v.clear()"),
    "an unclosed brace": f("if (true) {"),
    "an undefined variable": f("x.size(idx)"),
    "an undeclared function": f("launch_my_kernel(x.data_ptr<float>())"),
    "an invented operator": f("torch::fused_gelu_thing(x)"),
    "an invented member": f("x.num_elements_of_it()"),
    "a member that a system's class lacks": f("tm now; now.size"),
    "too few arguments": f("g(x.dim())", "void g(int, int);"),
    "a missing file": f("", "#include <no_such_header.h>"),
    "a dispatch on type()": f('AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {})'),
    "a kernel in the C++ file": f("", "__global__ void k() {}"),
    "a second module": f("", "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}"),
    "a stream without its header": f("at::cuda::getCurrentCUDAStream()"),
}


@pytest.mark.parametrize(
    ("cpp", "expected"),
    [
        pytest.param(cpp, expected, id=name)
        for expected, cases in (("thin", THIN), ("real", REAL), ("own error", OWN_ERRORS))
        for name, cpp in cases.items()
    ],
)
def test_only_what_the_facade_lacks_takes_the_real_headers(try_thin, cpp, expected):
    assert try_thin(cpp, functions=["f"]) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-O3", "-ffast-math", "-std=c++20", "-DMY_TILE_WIDTH=3"], "thin"),
        (["-std=c++14"], "real"),
        (["-D_GLIBCXX_USE_CXX11_ABI=0"], "real"),
        (["-O2 -fpack-struct"], "real"),
        (["-include", "vector"], "real"),
        (["-DN=4"], "real"),
    ],
)
def test_a_flag_that_could_change_the_headers_takes_the_real_ones(try_thin, flags, expected):
    assert try_thin(f(""), extra_cflags=flags) == expected


def test_the_facade_brings_no_header_that_the_real_ones_would_not(try_thin, index, tmp_path):
    assert (
        try_thin(f("std::vector<at::Half> v; x.accessor<float, 1>(); std::cout << std::string()")) == "thin"
    )
    folders = [f"-I{folder}" for folder in index.include_folders]
    listed = subprocess.check_output(
        ["c++", f"-std=c++{index.min_standard}", "-M", *folders, "thin/0/kerneljudge.facade.h"], cwd=tmp_path
    )
    found = re.findall(r"/c\+\+/[\w.]+/(\w+)\s|/include/(\w+\.h)\s", listed.decode())
    brought = set(map("".join, found))
    assert {"vector", "math.h"} <= brought <= set(index.files)


def test_a_source_that_uses_no_string_is_spared_its_header(index):
    def header_for(body):
        thin = with_facade(f(body, "#include <torch/extension.h>"), index)
        return thin.facade.write(thin.source, whole_standard_library=False)

    assert "#include <string>" not in header_for("torch::empty_like(x)")
    assert "#include <string>" in header_for('x.to(torch::Device("cpu"))')


def test_an_argument_that_the_binding_lacks_takes_the_real_headers(try_thin):
    assert try_thin("void f(std::vector<std::string>) {}", functions="f") == "real"


def test_a_macro_that_would_rewrite_a_later_header_takes_the_real_ones(index):
    after, before = "#include <torch/extension.h>\n#define N 8", "#define N 8\n#include <torch/extension.h>"
    assert with_facade(f"#include <torch/types.h>\n{after}", index).source.split("\n")[2] == "#define N 8"
    with pytest.raises(NeedsRealHeaders, match="macro N"):
        with_facade(f"#include <torch/types.h>\n{before}", index)


NO_OVERLOAD = """cuda.cu(9): error: no instance of overloaded function "{}" matches the argument list
    argument types are: ({})"""
AMBIGUOUS = """\
cuda.cu(9): error: more than one instance of overloaded function "tanh" matches the argument list:
    function "std::tanh(float)" (declared at line 501 of cmath)
    function "tanh(float)" (declared at line 5)
    argument types are: ({})"""


@pytest.mark.parametrize(
    ("error", "is_own"),
    [
        ('cuda.cu(9): error: expected a ";"\n    auto y = torch::empty_like(x)', True),
        ('cuda.cu(9): error: identifier "idx" is undefined', True),
        ('cuda.cu(9): error: identifier "PyObject" is undefined', False),
        ('cuda.cu(9): error: class "at::Tensor" has no member "storage"', False),
        ('cuda.cu(9): error: no suitable conversion function from "at::Tensor" to "int" exists', False),
        ("cuda.cu(9): error: incomplete type is not allowed", False),
        ('thin/1/kerneljudge.facade.h(9): error: expected a ";"', False),
        ("ptxas error   : Entry function 'k' uses too much shared data", True),
        (NO_OVERLOAD.format("atomicMax", "float *, float"), True),
        (NO_OVERLOAD.format("atomicAdd", "c10::Half *, c10::Half"), False),
        (NO_OVERLOAD.format("max", "float *, float"), False),
        (AMBIGUOUS.format("float"), True),
        (AMBIGUOUS.format("int"), False),
        ("Killed", False),
    ],
)
def test_errors_from_nvcc_are_attributed_too(index, error, is_own):
    assert is_own_error(error, [with_facade("#include <torch/types.h>", index)]) == is_own


@needs_nvcc
@pytest.mark.parametrize(
    ("cuda", "expected"),
    [
        (source("common_api.cu"), "thin"),
        ("__global__ void k(float* x) { x[0] = 1 }", "own error"),
        ("__global__ void k(float* x) { __shared__ float s[99999]; x[0] = s[(int)x[1]]++; }", "own error"),
        ("__global__ void k(int* x) { x[0] = blockIdx.w; }", "own error"),
        ("#include <ATen/cuda/Atomic.cuh>", "real"),
        (f("x = at::detail::empty_cuda({1}, x.options())", "#include <ATen/cuda/EmptyTensor.h>"), "thin"),
        ("__global__ void k(thrust::complex<float>* x) {}", "real"),
    ],
    ids=["common", "syntax", "ptxas", "member", "header", "empty_cuda", "only under nvcc"],
)
def test_cuda_sources_choose_their_headers_in_the_same_way(try_thin, cuda, expected):
    assert try_thin("", cuda_sources=cuda) == expected


GUARDED = "#ifndef H\n#define H\n#include <torch/extension.h>\n{}\n#endif\n"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (GUARDED.format("inline auto g(torch::Tensor x) { return x.relu(); }"), "thin"),
        (GUARDED.format("inline void g() { torch::NoGradGuard guard; }"), "real"),
        (GUARDED.format("inline int g() { return 1 }"), "own error"),
        ("#ifdef FAST\n#include <torch/extension.h>\n#endif\n", "real"),
    ],
    ids=["guarded", "with more of torch", "with an error", "conditional"],
)
def test_a_header_of_the_builds_own_counts_as_part_of_each_file_that_includes_it(try_thin, header, expected):
    files = {
        "files/include/g.h": header,
        "files/a.cpp": '#include "g.h"\n#include "include/g.h"\nint a() { return 1; }',
        "files/src/b.cpp": '#include "../include/g.h"\nint b() { return 2; }',
    }
    sources = ["files/a.cpp", "files/src/b.cpp"]
    assert try_thin(sources=sources, files=files, extra_include_paths=["files/include"]) == expected


@given(
    st.lists(st.sampled_from(['"', "'", "//", "/*", "*/", "\\", "\n", 'R"(', ')"', "x", " "]), max_size=30)
)
def test_blanking_comments_and_literals_moves_nothing(pieces):
    text = "".join(pieces)
    assert [len(line) for line in only_code(text).split("\n")] == [len(line) for line in text.split("\n")]


def test_an_unmodified_submission_is_built_thin_and_the_result_says_so(judge):
    result = evaluate(judge, relu_in_cpp("thin"), require_own_kernel=True)
    assert result.verdict == "accepted", result.message
    assert [(e.name, e.headers, e.reason, e.cached) for e in result.extensions] == [
        ("thin", "thin", None, False)
    ]


def test_a_submissions_own_error_is_reported_from_the_thin_build_with_its_line(judge):
    broken = relu_in_cpp("broken").replace("return out;", "return out")
    result = evaluate(judge, broken)
    line = 1 + broken.split("\n").index("    return out")
    assert (result.verdict, result.extensions[0].headers) == ("compile_error", "thin")
    assert f"submission.py, line {line} (main.cpp" in result.message


def test_a_host_whose_support_library_cannot_be_built_says_why_and_goes_on(judge, tmp_path, caplog):
    (tmp_path / "file").touch()
    with judge_beside(judge, Settings(support_dir=tmp_path / "file" / "support")) as without:
        built = build(without, "// torch/\nint one() { return 1; }", no_implicit_headers=True)
    assert (built.report.headers, built.report.error) == ("real", None)
    assert "cannot be written to" in caplog.text


def test_a_failed_or_killed_build_of_the_support_library_leaves_none(tmp_path):
    library, started = SupportLibrary(Settings(support_dir=tmp_path)), threading.Event()

    def kill_once():
        if library.folder.with_suffix(".partial").exists() and not started.is_set():
            started.set()
            library.close()

    assert library.await_folder(kill_once) is None
    assert library.failure
    assert not library.folder.exists()


def test_the_support_library_is_for_one_toolchain(monkeypatch):
    before = SupportLibrary(Settings()).folder
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "99")
    assert SupportLibrary(Settings()).folder != before


def test_doctor_has_the_support_library_ready(support):
    assert Path(support).name in "".join(run_command("doctor", "--json", "--device", "cpu").stdout.split())
