"""The fork server's preloading of Triton, tested against a mock of CUDA's driver library."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import triton

pytestmark = pytest.mark.slow

CHILD = """
import os, subprocess, sys
from types import SimpleNamespace
import torch, triton
from triton.backends.nvidia import driver
from triton.runtime import driver as drivers
from kerneljudge_sandbox.adapters.triton_internals import preload

threads = len(os.listdir("/proc/self/task"))
preload.preload_triton("9.0a")
assert len(os.listdir("/proc/self/task")) == threads, "a thread would be missing from every child"
assert not torch.cuda.is_initialized()
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and print(*arguments[1]))
assert driver.CudaUtils().load_binary
kernel = preload._compile_a_kernel(90)
drivers.set_active(SimpleNamespace(utils=driver.CudaUtils()))
assert driver.CudaLauncher(kernel.src, kernel.metadata).launch
"""


@pytest.fixture
def run_python(tmp_path):
    """A function that runs Python with the mock driver, and returns what it prints."""
    nvidia, mock = Path(triton.__path__[0]) / "backends/nvidia", Path(__file__).with_name("mock_driver.c")
    used = set(re.findall(r"\bcu[A-Z]\w+", (nvidia / "driver.c").read_text())) | {"cuFuncSetAttribute"}
    names = used | {f"{name}_v2" for name in used} | {"cuInit"}
    traps = (f"__attribute__((weak)) int {name}() {{ __builtin_trap(); }}\n" for name in names)
    (tmp_path / "traps.c").write_text("".join(traps))
    command = ["gcc", "-shared", "-fPIC", f"-I{nvidia}/include", "traps.c", mock, "-o", "libcuda.so.1"]
    subprocess.run(command, cwd=tmp_path, check=True)
    folders = dict.fromkeys(["LD_LIBRARY_PATH", "TRITON_LIBCUDA_PATH"], str(tmp_path))

    def run_python(*arguments):
        command = [sys.executable, *arguments]
        environment = os.environ | folders | {"TRITON_CACHE_DIR": tempfile.mkdtemp(dir=tmp_path)}
        ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run_python


def test_a_child_runs_no_program_for_its_first_kernel_but_the_assembler(run_python):
    (program,) = run_python("-c", CHILD).splitlines()
    assert re.match(r"\S*ptxas.*sm_90", program)


@pytest.mark.skipif(not triton.__version__.startswith("3.6."), reason="later ones have one launcher")
def test_the_shared_launcher_does_what_tritons_own_launchers_do(run_python):
    script = Path(__file__).with_name("record_launches.py")
    own, shared = (json.loads(run_python(script, launcher)) for launcher in ("own", "shared"))
    assert shared["launches"] == own["launches"]
    assert sum(bool(launch["received"]) and not launch["error"] for launch in own["launches"]) == 7
    # Only the kernel with too many arguments needs the compiler.
    assert (own["compilations"], shared["compilations"]) == (6, 1)
