"""The script that runs nvcc's steps in parallel, compared with nvcc itself. It needs no GPU and no torch."""

import re
import subprocess

import pytest

from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.builder.thin.nvcc_steps import parallel_script

pytestmark = [pytest.mark.slow, pytest.mark.skipif(toolchain.cuda_home() is None, reason="needs nvcc")]

KERNEL = """
__global__ void kernel(float* x) { int unused; x[0] = sizeof(TEXT); }
void launch(float* x) { kernel<<<1, 1>>>(x); }
"""


def nvcc(flags=""):
    return f"""{toolchain.cuda_home()}/bin/nvcc -arch=sm_80 '-DTEXT="a b"' {flags} -c cuda.cu -o cuda.o"""


def run(command, folder):
    """Whether the command succeeds, its log, and the device code that it made."""
    ran = subprocess.run(command, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if not ran.returncode:
        extract = ["objcopy", "-O", "binary", "-j", ".nv_fatbin", "cuda.o", "device_code"]
        subprocess.run(extract, cwd=folder, check=True)
        (folder / "cuda.o").unlink()
    return (
        not ran.returncode,
        ran.stdout.decode(),
        ran.returncode == 0 and (folder / "device_code").read_bytes(),
    )


@pytest.mark.parametrize(
    ("source", "succeeds", "message"),
    [
        (KERNEL, True, "unused"),
        (KERNEL.replace("TEXT);", "TEXT)"), False, 'expected a ";"'),
        (f"{KERNEL}#ifdef __CUDA_ARCH__\nint i = missing;\n#endif", False, "unused.*missing"),
    ],
    ids=["a warning", "an error in both passes", "an error for the device only"],
)
def test_the_script_gives_nvccs_messages_and_device_code(tmp_path, source, succeeds, message):
    (tmp_path / "cuda.cu").write_text(source)
    outcome = run(parallel_script(nvcc(), tmp_path, tmp_path), tmp_path)
    assert outcome == run(nvcc(), tmp_path)
    assert outcome[0] == succeeds
    assert re.search(message, outcome[1], re.DOTALL)
    assert not list(tmp_path.glob("tmpxft*"))


def test_nvcc_runs_after_all_if_a_step_fails_without_an_error(tmp_path):
    (tmp_path / "cuda.cu").write_text(KERNEL)
    script = parallel_script(nvcc(), tmp_path, tmp_path)
    assert "'cudafe++ " in script
    assert run(script.replace("'cudafe++ ", "'false "), tmp_path)[0]


@pytest.mark.parametrize("flags", ["--no-such-flag", "-O2 -O3", "--dryrun", "-E"])
def test_an_unusual_command_is_left_to_nvcc(tmp_path, flags):
    (tmp_path / "cuda.cu").write_text(KERNEL)
    assert parallel_script(nvcc(flags), tmp_path, tmp_path) is None
