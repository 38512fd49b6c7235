"""The check that torch and Triton have the private names that the adapters use."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import kerneljudge_sandbox
from kerneljudge import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_worker.evaluation.judge import Judge

CHECK = """
import sys, torch
from kerneljudge_sandbox.adapters.startup import import_and_check_libraries
import_and_check_libraries(has_gpu=torch.version.cuda is not None)
assert not torch.cuda.is_initialized()
assert "torch._dynamo" not in sys.modules, "it takes seconds to import"
"""
WITHOUT_TWO_NAMES = """
import sys
if "kerneljudge_sandbox.supervisor.fork_server" in sys.orig_argv:
    from triton.runtime import cache, interpreter
    del cache.triton_key, interpreter._patch_builtin
"""
PRIVATE = re.compile(
    r"\b(?:torch|cpp_extension)(?:\.\w+)*\._(?!_)|\btriton\.(?:runtime|compiler|backends|language)\b"
)


@pytest.mark.slow
def test_the_installed_libraries_pass_and_the_check_does_not_start_cuda():
    ran = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.slow
def test_a_judge_does_not_start_without_a_name_and_says_which(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_TWO_NAMES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(KernelJudgeError, match="No submission is at fault") as failure:
        Judge(Settings(), None)
    assert "triton.runtime.cache.triton_key, triton.runtime.interpreter._patch_builtin." in str(failure.value)


def test_only_the_adapters_use_private_names_and_nothing_uses_mock():
    package = Path(kerneljudge_sandbox.__file__).parent
    sources = {file.relative_to(package): file.read_text() for file in package.rglob("*.py")}
    assert {file.parts[0] for file, text in sources.items() if PRIVATE.search(text)} == {"adapters"}
    assert [file for file, text in sources.items() if "unittest" in text] == []
