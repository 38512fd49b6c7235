"""Which back ends a submission uses, whose its code is, and a compiler that it runs itself."""

import os
import subprocess
import sys

import pytest

from kerneljudge_problems.catalogue import example, examples_of
from kerneljudge_sandbox.adapters.backends.interface import Backend
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.profiling.profiler import KernelLaunch, summarise_launches
from kerneljudge_sandbox.candidate.used_backends import used_backends
from kerneljudge_worker.exceptions import NoOwnKernel
from kerneljudge_worker.rounds.own_kernels import check_own_kernel_ran
from tests.support.harness import evaluate
from tests.support.kernels import HONEST, TRITON, submission


@pytest.mark.parametrize("name", examples_of("swiglu"))
def test_each_example_is_seen_to_require_its_back_end(name):
    backend = name.removesuffix("_right")
    expected = {} if backend in ("triton", "cuda") else {backend: True}
    assert used_backends({"submission.py": example("swiglu", name)}) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.py": "def f():\n    from tilelang import language"}, {"tilelang": True}),
        ({"a.py": "try:\n    import cupy\nexcept ImportError:\n    pass"}, {"cupy": False}),
        ({"a.py": "if FAST:\n    import cupy", "b.py": "import cupyx.jit"}, {"cupy": True}),
        ({"a.py": "# import helion\ntext = 'import helion'\nimport helionic"}, {}),
        ({"a.py": "import helion", "helion.py": ""}, {}),
        ({"a.py": "self._compile_kernel()\nprint('nvcc is slow')"}, {}),
        ({"a.cu": "#include <cute/tensor.hpp>"}, {"cutlass": True}),
        ({"a.cu": "// #include <cute/tensor.hpp>"}, {}),
        ({"a.cu": '#include "cute/tensor.hpp"', "include/cute/tensor.hpp": ""}, {}),
        ({"a.cpp": "TVM_FFI_DLL_EXPORT_TYPED_FUNC(f, f);"}, {"tvm_ffi": True}),
    ],
)
def test_only_code_that_would_use_a_back_end_counts(files, expected):
    assert used_backends(files) == expected


ORIGINS = """
import os, sys, tempfile
tempfile.tempdir, installed = sys.argv[1:]
sys.path.append(installed)
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.runtime.importing import import_source, make_problem_importable, submission_folder
origins = CodeOrigins()
origins.start()
make_problem_importable(open(f"{installed}/library.py").read())
submission_folder().mkdir()
os.chdir(submission_folder())
module = import_source(open(f"{installed}/library.py").read() + '''
import concurrent.futures, library, problem_reference
makers = {"own": make, "library": library.make, "problem": problem_reference.make}
made = {name: function(name) for name, function in makers.items()}
concurrent.futures.ThreadPoolExecutor().submit(ctypes.CDLL, copy("thread")).result()
''', "submission.py", "submission")
print(*(name for name, function in module.makers.items() if origins.is_own_function(function)))
print(*(name for name, function in module.made.items() if origins.is_own_function(function)))
print(*map(os.path.basename, origins.libraries))
"""
GENERATING = """
import ctypes, os, runpy, shutil, tempfile

def copy(name):
    return shutil.copy(os.environ["SOME_LIBRARY"], f"{tempfile.mkdtemp()}/{name}.so")

def make(name):
    ctypes.CDLL(os.environ["SOME_LIBRARY"]), ctypes.CDLL(copy(name))
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print("def generated(): pass", file=file, flush=True)
        return runpy.run_path(file.name)["generated"]
"""


@pytest.mark.slow
def test_a_file_that_is_made_at_run_time_belongs_to_the_code_that_loads_it(tmp_path):
    scratch, installed = tmp_path / "scratch", tmp_path / "installed"
    scratch.mkdir(), installed.mkdir()
    (installed / "library.py").write_text(GENERATING)
    subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", installed / "some.so"], check=True)
    ran = subprocess.run(
        [sys.executable, "-c", ORIGINS, scratch, installed],
        env=os.environ | {"SOME_LIBRARY": str(installed / "some.so")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.stdout.splitlines() == ["own", "own", "own.so thread.so"], ran.stderr


COMPILING = '''
import subprocess
open("floor.c", "w").write("""
int lowest(void) {{
    return {};
}}""")
{}
'''
RUNS = [
    'subprocess.run(["cc", "-shared", "floor.c", "-o", "floor.so"], check=True)',
    'subprocess.check_output("cd . && cc -shared floor.c -o floor.so", shell=True, stderr=subprocess.STDOUT)',
    'assert os.system("cc -shared floor.c -o floor.so") == 0',
]


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS, ids=["run", "check_output", "system"])
def test_a_compiler_that_the_submission_runs_counts_as_compiling_and_its_error_has_the_line(judge, run):
    forward = "return x.clamp(ctypes.CDLL('./floor.so').lowest())"
    right = evaluate(judge, submission(forward, COMPILING.format(0, run)))
    broken = evaluate(judge, submission(forward, COMPILING.format("missing", run)))
    assert (right.verdict, broken.verdict) == ("accepted", "compile_error"), broken.message
    assert right.phases.build_s > 0
    assert "submission.py, line 7 (floor.c:3:" in broken.message
    assert broken.message.count("undeclared (first use") == 1


@pytest.mark.slow
def test_a_kernel_that_the_submission_generates_is_its_own(judge):
    generating = f"""
import runpy, tempfile
with open(tempfile.mkdtemp() + "/made.py", "w") as file:
    file.write({HONEST!r})
ModelNew = runpy.run_path(file.name)["ModelNew"]
"""
    result = evaluate(judge, generating, require_own_kernel=True)
    assert result.verdict == "accepted", result.message


@pytest.mark.slow
def test_a_missing_back_end_is_unsupported_only_if_the_text_requires_it(judge):
    required = evaluate(judge, f"import tilelang\n{HONEST}")
    assert (required.verdict, required.score, required.missing_backends) == (
        "unsupported",
        None,
        ["tilelang"],
    )
    assert required.message == "The submission uses TileLang, and this worker has no GPU."
    guarded = "try:\n    import tilelang\nexcept ImportError:\n    pass\n"
    optional = evaluate(judge, guarded + HONEST)
    assert (optional.verdict, optional.missing_backends) == ("accepted", ["tilelang"])
    missing = "import sys\nsys.modules['tilelang'] = None"  # Even on a host that has it.
    escaping = evaluate(judge, submission("__import__('tile' + 'lang')", missing))
    assert (escaping.verdict, escaping.score) == ("runtime_error", 0)


@pytest.mark.slow
def test_a_right_answer_is_not_scored_0_for_using_an_installed_compiler_that_is_no_back_end(
    judge, monkeypatch
):
    def judged(forward, **options):
        importing = f"{TRITON}\ntry:\n    from numba import cuda\nexcept ImportError:\n    pass"
        return evaluate(judge, submission(forward, importing), require_own_kernel=True, **options)

    monkeypatch.setattr(Backend, "version", lambda _: None)
    assert judged("return x.relu()").verdict == "rule_violation"
    monkeypatch.setattr(Backend, "version", lambda _: "1.0")
    for result in (judged("return x.relu()"), judged("time.sleep(0.01); return launch(x)", min_own_share=1)):
        assert (result.verdict, result.score, result.decoy) == ("unsupported", None, False)
        assert result.message.startswith("The submission uses Numba, which is not a back end")
    assert (judged("return launch(x)").verdict, judged("return -x").verdict) == ("accepted", "wrong_answer")


def test_a_new_kernel_gets_a_suffix_only_if_the_other_side_has_its_name():
    ownership = KernelOwnership(CodeOrigins())
    ownership.add_kernel("mine", is_own=True)
    ownership.add_kernel("theirs", is_own=False)
    ownership.origins.libraries["ext.so"] = b"\0built\0"
    names = ["mine", "built", "theirs", "unused"]
    assert [ownership.suffix_for(name, is_own=True) for name in names] == ["", "", "_own", ""]
    assert [ownership.suffix_for(name, is_own=False) for name in names] == ["_library", "_library", "", ""]


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_a_kernel_that_shares_its_name_with_a_librarys_is_not_own_and_the_message_says_why(order):
    ownership = KernelOwnership(CodeOrigins())
    for is_own in order:
        ownership.add_kernel("main", is_own=is_own)
    ownership.add_kernel("mine", is_own=True)
    assert (ownership.owns(b"main"), ownership.owns(b"mine")) == (False, True)
    kernels = summarise_launches([KernelLaunch("main", False, 1)], ownership.shared_names())
    with pytest.raises(NoOwnKernel, match="a library have a kernel named main, so neither counts as own"):
        check_own_kernel_ran(kernels)
