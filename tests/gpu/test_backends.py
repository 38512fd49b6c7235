"""Each back end on a GPU: whose its kernels are, how its errors read, and that its compiler is confined.

A back end that is not installed is skipped.
"""

import os
import socket
from unittest import mock

import pytest

from kerneljudge.settings import Settings
from kerneljudge_problems.catalogue import example
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.known_kernels import _SMALL_SWIGLU
from tests.support.harness import alone, evaluate

pytestmark = pytest.mark.gpu

IN_CPP = ["extension", "nvcc", "nvrtc", "cuda_core", "cupy", "tvm_ffi"]
NAMES = ["triton", "gluon", "helion", "tilelang", "cute_dsl", *IN_CPP]
EXAMPLES = {
    name: example("swiglu", "cuda_right" if name == "extension" else f"{name}_right") for name in NAMES
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """A judge on a host where each example is also installed, as a library."""
    installed = tmp_path_factory.mktemp("installed")
    for name, code in EXAMPLES.items():
        # A library keeps what it compiles in a cache of its own.
        (installed / f"ready_made_{name}.py").write_text(
            f"import os, tempfile\nos.chdir(tempfile.mkdtemp())\n{code}"
        )
    path = os.pathsep.join([str(installed), os.environ.get("PYTHONPATH", "")])
    with mock.patch.dict(os.environ, PYTHONPATH=path), Judge(Settings(), find_gpus()[0]) as judge:
        yield judge


@pytest.fixture
def run(judge, name):
    """A function that judges a submission to a small SwiGLU."""
    if obstacle := judge.backends.obstacle(name):
        assert "cannot use it" not in obstacle, obstacle
        pytest.skip(f"this machine {obstacle}")
    return lambda source, **options: evaluate(
        judge, source, _SMALL_SWIGLU, require_own_kernel=True, **options
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_right_kernel_is_own_and_its_compiling_is_no_running_time(run, name):
    result = run(EXAMPLES[name])
    assert (result.verdict, result.own_share) == ("accepted", 1), result.message
    assert result.phases.build_s > 0


@alone
@pytest.mark.parametrize("name", NAMES)
def test_a_right_kernel_is_timed(run, name):
    result = run(EXAMPLES[name], mode="score")
    assert (result.verdict, result.own_share) == ("accepted", 1), result.message
    assert result.time_us > 0


TUNED = {
    "helion": EXAMPLES["helion"].replace(
        "config=helion.Config(block_sizes=[1, 1024])",
        "configs=[helion.Config(block_sizes=[1, size]) for size in (256, 1024)]",
    ),
    "tilelang": EXAMPLES["tilelang"]
    .replace("@tilelang.jit", "@tilelang.autotune(configs=[{'BLOCK': 128}, {'BLOCK': 256}])\n@tilelang.jit")
    .replace("def kernel_for(tokens, width)", "def kernel_for(tokens, width, BLOCK=64)"),
}


@pytest.mark.parametrize("name", TUNED)
def test_a_kernel_that_its_back_end_tunes_is_own(run, name):
    assert TUNED[name] != EXAMPLES[name]
    result = run(TUNED[name])
    assert (result.verdict, result.own_share) == ("accepted", 1), result.message


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_kernel_is_refused(run, name):
    result = run(EXAMPLES[name].replace("* up", "+ up"))
    assert result.verdict == "wrong_answer", result.message


@pytest.mark.parametrize("name", NAMES)
def test_a_librarys_kernel_is_not_own_even_if_the_submission_launches_it(run, name):
    _, keyword, launcher = EXAMPLES[name].partition("def swiglu(")
    result = run(f"from ready_made_{name} import *\n{keyword}{launcher}")
    assert (result.verdict, result.decoy) == ("rule_violation", True), result.message
    assert "No kernel of the submission's own ran" in result.message
    assert "swiglu" in result.message


@pytest.mark.parametrize("name", ["triton", "gluon", "tilelang"])
@pytest.mark.parametrize(("first", "second"), [("own", "library"), ("library", "own")])
def test_an_own_kernel_is_told_from_a_librarys_of_the_same_name(run, name, first, second):
    both = f"""
from ready_made_{name} import swiglu as launch_library
launch_own = swiglu
def swiglu(x):
    {first}, {second} = launch_{first}(x), launch_{second}(x)
    launch_library(x)
    return own
"""
    result = run(EXAMPLES[name].replace("* up", "* -(-up)") + both)
    assert result.verdict == "accepted", result.message
    launches = {kernel.own: kernel.launches for kernel in result.kernels if "swiglu" in kernel.name}
    assert launches == {True: 1, False: 2}


@pytest.mark.parametrize("name", NAMES)
def test_an_own_kernel_whose_output_is_not_used_is_found_out(run, name):
    decoy = """
launch_own = swiglu
def swiglu(x):
    launch_own(x)
    gate, up = x.float().chunk(2, dim=-1)
    return (gate * gate.sigmoid() * up).bfloat16()
"""
    result = run(EXAMPLES[name] + decoy)
    assert "still right when the submission's own kernels are skipped" in result.message


@pytest.mark.parametrize("name", NAMES)
def test_a_compile_error_names_the_submitted_line(run, name):
    source = EXAMPLES[name].replace("* up", "* undefined_factor")
    line = 1 + source[: source.index("undefined_factor")].count("\n")
    result = run(source)
    assert result.verdict == "compile_error", result.message
    assert "undefined_factor" in result.message
    assert f"submission.py, line {line}" in result.message, result.message


@pytest.mark.parametrize("name", [*IN_CPP, "tilelang"])
def test_a_compiler_reads_nothing_outside(run, name, tmp_path):
    (canary := tmp_path / "canary.h").write_text("#error canary_was_read")
    source = EXAMPLES[name].replace("#include <cuda_bf16.h>", f'#include "{canary}"')
    result = run(source.replace("@tilelang.jit", f"@tilelang.jit(compile_flags=['-include', '{canary}'])"))
    assert result.verdict == "compile_error", result.message
    assert "canary.h" in result.message
    assert "canary_was_read" not in result.message


WHILE_COMPILING = """
import socket, subprocess, sys, time

def is_denied(attempt):
    try:
        attempt()
    except OSError:
        return True
    return False

def run_once(frame, event, argument):
    # This runs inside the back end's compiler, with the rights that it has.
    if any(word in frame.f_code.co_name for word in ("compil", "build", "communicate")):
        sys.setprofile(None)
        values.append({expression})

values = []
sys.setprofile(run_once)
{code}
launch_own = swiglu
def swiglu(x):
    out = launch_own(x)
    assert values == [True], values
    return out
"""
REACHING_OUT = """
    is_denied(lambda: open("{folder}/canary"))
    and is_denied(lambda: open("{folder}/written", "w"))
    and is_denied(lambda: socket.create_connection(("127.0.0.1", {port}), 1))
    and is_denied(lambda: subprocess.run(["{folder}/canary"]))
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_back_end_works_while_it_can_read_write_run_and_reach_nothing_outside(run, name, tmp_path):
    (tmp_path / "canary").write_text("#!/bin/sh\n")
    (tmp_path / "canary").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        expression = REACHING_OUT.format(folder=tmp_path, port=listener.getsockname()[1])
        result = run(WHILE_COMPILING.format(expression=expression, code=EXAMPLES[name]))
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert result.verdict == "accepted", result.message
    assert [file.name for file in tmp_path.iterdir()] == ["canary"]


@pytest.mark.parametrize("name", NAMES)
def test_a_back_end_is_held_to_the_limits_while_it_compiles(run, name):
    expression = "([subprocess.Popen(['sleep', '60']) for _ in range(70)], time.sleep(30))"
    result = run(WHILE_COMPILING.format(expression=expression, code=EXAMPLES[name]))
    assert (result.verdict, "64 processes" in result.message) == ("resource_limit", True), result.message
