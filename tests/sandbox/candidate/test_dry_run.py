"""The dry run's process: what it refuses, what it leaves to the GPU, and the kernels that it hands on."""

import os
import subprocess
import sys
import sysconfig
import textwrap
import zipfile
from unittest import mock

import pytest

from kerneljudge_problems import Problem
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.candidate.compilation.triton_cache import unpack_triton_cache
from kerneljudge_sandbox.ipc.builder_messages import ExtensionBuilt
from kerneljudge_sandbox.ipc.candidate_messages import Done
from kerneljudge_sandbox.ipc.channel import close_files
from kerneljudge_sandbox.supervisor.launcher import Launcher
from tests.support import dry_runs
from tests.support.harness import evaluate
from tests.support.kernels import BARE, building, submission

pytestmark = pytest.mark.slow

ENTRY = "tests.support.dry_run_entry"
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, width)
    def forward(self, x):
        return self.layer(x)
def get_init_inputs():
    return [8]
def get_inputs(rows=4):
    return [torch.rand(rows, 8)]
"""
SUBMISSION = """
import torch, triton, triton.language as tl
from torch.utils.cpp_extension import load_inline
@triton.jit
def copy(x, y, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 2)
    tl.store(y + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)))
def tuned(*blocks):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    return triton.autotune(configs, key=["x"], cache_results=True)(copy)
class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, width)
    def forward(self, x):
"""
EXTENSION = """
#include <Python.h>
static PyObject *run(PyObject *self, PyObject *args) { abort(); }
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""


def forward(body):
    return SUBMISSION + textwrap.indent(body, " " * 8)


@pytest.fixture(scope="module")
def launcher():
    environment = toolchain.base_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
    launcher = Launcher([ENTRY], environment, None)
    yield launcher
    launcher.close()


@pytest.fixture
def dry_run(launcher):
    files = []

    def run(source, problem_code=PROBLEM, archives=(), **options):
        with launcher.launch(ENTRY, dry_runs.policy()) as process:
            process.channel.send(Done(), *archives)
            outcome = dry_runs.dry_run(process, source, problem_code, **options)
        files.extend(outcome.files)
        return outcome

    yield run
    close_files(files)


@pytest.mark.parametrize(
    ("source", "fault", "is_loaded", "ending"),
    [
        (forward("return (x"), "compile_error", False, "SyntaxError: '(' was never closed"),
        ("import torch\nx = 1", "invalid_submission", False, "does not define ModelNew or Model."),
        (forward("copy[(1,)](x, x, 3)"), "compile_error", True, "arange's range must be a power of 2"),
        (forward("tuned(3, 4)[(1,)](x, x)"), "compile_error", True, "arange's range must be a power of 2"),
        (forward("copy[(1,)](x, x)"), "runtime_error", True, "required positional argument: 'BLOCK'"),
        (forward("self.layer(x).size_"), "runtime_error", True, "'Tensor' object has no attribute 'size_'"),
    ],
    ids=["syntax", "no entry", "kernel", "tuned kernel", "launch", "attribute"],
)
def test_a_failure_that_needs_no_gpu_is_reported(dry_run, source, fault, is_loaded, ending):
    finished = dry_run(source).finished
    assert finished.doubt is None
    assert (finished.failure.fault, finished.failure.cause, finished.is_loaded) == (fault, "code", is_loaded)
    assert finished.failure.message.endswith(ending)


def test_a_compile_error_has_the_line_in_the_kernel(dry_run):
    message = dry_run(forward("copy[(1,)](x, x, 3)")).finished.failure.message
    line = 1 + SUBMISSION[: SUBMISSION.index("tl.store")].count("\n")
    assert f"submission.py, line {line}, in a kernel:" in message


def test_the_submission_sees_what_a_candidate_would(dry_run):
    source = forward(
        "torch.manual_seed(0)\n"
        "with torch.cuda.device(x.device):\n"
        "    new = torch.empty(2, device='cuda') * 2\n"
        "seen = [type(x).__name__, tuple(x.shape), x.dtype, x.is_cuda, self.layer.weight.dtype]\n"
        "seen += [str(t.device) for t in (self.layer.bias, new, new.cpu(), torch.ones(1))]\n"
        "seen += [torch.cuda.is_available(), torch.cuda.get_device_capability(), hasattr(torch, 'mark')]\n"
        "raise ValueError(seen)"
    )
    problem = PROBLEM + "torch.mark = 1"
    finished = dry_run(source, problem, parameters={"rows": 5}, precision="fp16").finished
    assert finished.failure.message == (
        "submission.py, line 22, in forward: raise ValueError(seen)\n"
        "ValueError: ['Tensor', (5, 8), torch.float16, True, torch.float16, "
        "'cuda:0', 'cuda:0', 'cpu', 'cpu', True, (9, 0), False]"
    )
    assert (finished.call_bytes, finished.weight_bytes) == (2 * 5 * 8 * 2, (8 * 8 + 8) * 2)


def test_a_function_gets_its_destinations_and_inputs_that_require_a_gradient(dry_run):
    problem = "import torch\ndef f(x): return x.sum(0)\ndef get_inputs(): return [torch.rand(3, 2)]"
    problem = problem.replace("2)]", "2, requires_grad=True)]")
    source = "def f(x, out): raise ValueError(x.requires_grad, list(out.shape))"
    finished = dry_run(source, problem, problem=Problem(entry="f"), destination_passing=True).finished
    assert finished.failure.message.endswith("ValueError: (True, [2])")


def test_large_inputs_are_reported_even_if_the_reference_needs_their_values(dry_run):
    problem = "import torch\ndef f(x): return x.nonzero()\ndef get_inputs(): return [torch.rand(1 << 30)]"
    assert dry_run("def f(x): pass", problem, problem=Problem(entry="f")).finished.call_bytes == 4 << 30


def test_a_function_is_called_without_a_constructor(dry_run):
    problem = "import torch\ndef double(x): return 2 * x\ndef get_inputs(): return [torch.rand(3)]"
    finished = dry_run("def double(x): return x.shape[1]", problem, problem=Problem(entry="double")).finished
    assert finished.failure.message.endswith("IndexError: tuple index out of range")


@pytest.mark.parametrize(
    ("earlier", "doubt"),
    [
        ("copy[(1,)](x, x, 4)", "a launch"),
        ("tuned(2, 3)[(1,)](x, x)", "an error that the autotuner tolerates"),
        ("x.sum().item()", "an error in item"),
        ("try: x.view(5)\nexcept RuntimeError: pass", "an error in view"),
        ("try: open('missing')\nexcept OSError: pass", "a FileNotFoundError"),
        ("try: torch.cuda.get_device_properties(0)\nexcept: pass", "torch.cuda.get_device_properties"),
        ("torch.cuda.Stream()", "torch.cuda.Stream"),
        ("torch.cuda.default_generators[0]", "the GPU's random generator"),
        ("triton.runtime.driver.active.utils", "the driver's utils"),
        ("x.data_ptr()", "an address"),
        ("x + torch.ones(8)", "tensors on two devices"),
        ("x[[9]]", "a call of __getitem__"),
        ("x @ x.t().half()", "matmul"),
        ("torch.nn.functional.linear(x, self.layer.weight, x)", "a call of linear"),
        ("with torch.autocast('cpu'): x + x", "autocast"),
        ("torch.empty(1 << 40, device='cuda')", "memory that the GPU may lack"),
        ("torch.compile(self.layer)", "torch.compile"),
        ("import ctypes", "an import of ctypes"),
        ("import os; os.system('true')", "another process"),
        ("import random; random.random()", "a random number"),
    ],
)
def test_an_error_is_not_reported_after_anything_that_a_gpu_could_do_otherwise(dry_run, earlier, doubt):
    finished = dry_run(forward(f"{earlier}\nundefined")).finished
    assert finished.failure is None
    assert finished.doubt.endswith(doubt)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.layer(x)", "x * x.sum().item()"),
        ("import torch", "import missing"),
        ("torch.rand(rows, 8)", "torch.rand(__import__('random').randint(1, 9), 8)"),
    ],
)
def test_nothing_is_reported_if_the_problem_is_in_doubt(dry_run, old, new):
    assert dry_run(forward("undefined"), PROBLEM.replace(old, new)).finished.failure is None


def test_a_failed_build_is_reported(dry_run):
    outcome = dry_run(forward("load_inline('fast', '')"), build=lambda _: [ExtensionBuilt(error="no good")])
    failure = outcome.finished.failure
    assert (failure.fault, failure.cause) == ("compile_error", "unknown")
    assert failure.message.endswith("BuildError: Error building extension 'fast':\nno good")
    assert [report.kind for report in outcome.reports] == ["build_extension", "error_raised"]


@pytest.mark.parametrize(
    ("name", "doubt"), [("fast", "a call of an extension"), ("other", "an extension that does not load")]
)
def test_a_built_extension_is_left_to_the_gpu(dry_run, tmp_path, name, doubt):
    command = ["gcc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", "fast.so"]
    subprocess.run(command, input=EXTENSION, text=True, cwd=tmp_path, check=True)
    with open(tmp_path / "fast.so", "rb") as library:
        source = forward(f"load_inline({name!r}, '').run(x)")
        finished = dry_run(source, build=lambda _: [ExtensionBuilt(), library.fileno()]).finished
    assert (finished.failure, finished.doubt) == (None, doubt)


def test_every_configuration_is_handed_on_without_a_tuning_result(dry_run):
    source = forward("tuned(4, 8)[(1,)](x, x[0, 1:])")
    (file,) = dry_run(source).files
    with open(file, "rb", closefd=False) as stream, zipfile.ZipFile(stream) as archive:
        assert not [name for name in archive.namelist() if "autotune" in name]
        kernels = [archive.read(name).decode() for name in archive.namelist() if name.endswith(".ttir")]
    assert [kernel.count("tt.divisibility = 16") for kernel in kernels] == [1, 1]  # Only `x` is aligned.
    assert dry_run(source, archives=[file]).finished.doubt == "a launch"


@pytest.mark.parametrize("name", ["../escaped", "KEY/../../escaped", "KEY/__grp__copy.json"])
def test_a_damaged_archive_leaves_the_cache_empty(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("KEY/copy.cubin", "code")
        archive.writestr(name, "not JSON")
    with open(tmp_path / "archive", "rb") as file:
        unpack_triton_cache(file.fileno())
    assert os.listdir(tmp_path) == ["archive"]


@pytest.fixture
def busy_judge(judge, launcher, monkeypatch):
    """The judge, with a dry run before each evaluation. Its `candidates` counts the real runs."""

    def start_dry_run():
        process = launcher.launch(ENTRY, dry_runs.policy())
        process.channel.send(Done())
        return process

    monkeypatch.setattr(judge, "_is_worth_a_dry_run", lambda _: True)
    monkeypatch.setattr(judge._processes, "start_dry_run", start_dry_run)
    monkeypatch.setattr(
        judge._processes, "start_candidate", mock.Mock(wraps=judge._processes.start_candidate)
    )
    return judge


@pytest.mark.parametrize(
    "source",
    ["I give up.", submission("return x +"), submission("return y"), building("?")],
    ids=["no code", "syntax", "a name", "a build"],
)
def test_a_dry_runs_refusal_needs_no_candidate_and_is_the_real_runs(busy_judge, source):
    source = source.replace("import ctypes, os, sys, time", "")  # Those would leave it in doubt.
    early = evaluate(busy_judge, source)
    assert not busy_judge._processes.start_candidate.called
    with mock.patch.object(busy_judge, "_is_worth_a_dry_run", return_value=False):
        real = evaluate(busy_judge, source)
    assert (early.score, dict(early) | {"phases": None}) == (0, dict(real) | {"phases": None})


@pytest.mark.parametrize(
    "top", ["if IS_DRY: os._exit(1)", "while IS_DRY: pass", f"{BARE}build(0)"], ids=["crash", "hang", "build"]
)
def test_the_real_run_decides_all_else_and_builds_nothing_twice(busy_judge, monkeypatch, top):
    monkeypatch.setattr("kerneljudge_worker.evaluation.dry_run._PATIENCE_S", 0.5)
    monkeypatch.setattr(
        busy_judge._processes.builds, "build", mock.Mock(wraps=busy_judge._processes.builds.build)
    )
    result = evaluate(busy_judge, submission(top=f"IS_DRY = torch.cuda.is_available()\n{top}"))
    assert result.verdict == "accepted", result.message
    assert busy_judge._processes.builds.build.call_count == len(result.extensions) == ("build" in top)
