"""The fork server's preloading of Triton, tested against a stub of CUDA's driver library."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import triton

pytestmark = pytest.mark.slow

CHILD = """
import os, subprocess, sys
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
preload._compile_a_kernel(90)
"""


def test_a_child_runs_no_program_for_its_first_kernel_but_the_assembler(tmp_path):
    used = set(
        re.findall(r"\bcu[A-Z]\w+", (Path(triton.__path__[0]) / "backends/nvidia/driver.c").read_text())
    )
    names = used | {f"{name}_v2" for name in used} | {"cuInit"}
    (tmp_path / "driver.c").write_text("".join(f"int {name}() {{ __builtin_trap(); }}\n" for name in names))
    subprocess.run(["gcc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    folders = dict.fromkeys(["LD_LIBRARY_PATH", "TRITON_LIBCUDA_PATH", "TRITON_CACHE_DIR"], str(tmp_path))
    command = [sys.executable, "-c", CHILD]
    ran = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    (program,) = ran.stdout.splitlines()
    assert re.match(r"\S*ptxas.*sm_90", program)
