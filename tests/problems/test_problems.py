import re

import pytest

from kerneljudge import KernelJudgeError
from kerneljudge._shared.files import read_source
from kerneljudge._shared.hardware import find_hardware
from kerneljudge_problems import Points, Problem, Tolerance
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_problems.parser import InvalidProblem, read_problem
from tests.support.harness import ROOT
from tests.support.kernels import RELU
from tests.support.shortcuts import run_forked


def test_mixed_gemm_is_declared_as_published():
    declared = Catalogue().get("mixed_gemm").declaration
    assert declared.cases == [{"M": m, "N": 4096, "K": 4096} for m in (512, 1024)]
    assert (declared.tolerance, declared.scoring) == (Tolerance(rtol=1e-2, atol=5e-3), Points(full_speedup=3))


def test_a_statement_has_the_reference_and_the_cases_but_not_the_declaration():
    statement = Catalogue().detail("conv_relu_bias").statement
    assert "class Model(nn.Module)" in statement
    assert "- batch=128, size=32" in statement
    assert "PROBLEM" not in statement
    assert "kerneljudge_problems" not in statement


def test_a_plain_kernelbench_file_is_a_problem_and_is_not_run_to_be_read(tmp_path):
    (tmp_path / "relu.py").write_text("raise SystemExit\n" + RELU)
    assert Catalogue(tmp_path).get("relu").declaration == Problem()


def test_the_version_follows_the_content():
    assert read_problem(RELU, "a").version == read_problem(RELU, "b").version
    assert read_problem(RELU, "a").version != read_problem(RELU.replace("33", "34"), "a").version


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("Problem(cases=[])", "Problem.cases"),
        ("Problem(case=[{}])", "Problem.case"),
        ("Problem(tolerance=Tolerance(rtol=-1, atol=0))", "Tolerance.rtol"),
        ("Problem(cases=print('run'))", "line 1: PROBLEM takes only literals"),
        ("Problem(entry='absent')", "does not define absent"),
        ("3", "must be a Problem"),
        ("Problem(", "line 1"),
    ],
)
def test_a_faulty_declaration_is_named(declaration, words):
    with pytest.raises(InvalidProblem, match=words):
        read_problem(f"PROBLEM = {declaration}\n{RELU}", "mine")


def test_the_problem_in_the_docs_accepts_its_own_reference(tmp_path):
    path = tmp_path / "scaled_sum.py"
    path.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/problems.md").read_text(), re.S)[1])
    run = run_forked("eval", path, path, "--device", "cpu", "--no-require-own-kernel")
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "f.py").write_bytes(f"# µs{line_end}x = 1{line_end}".encode(encoding))
    assert read_source(tmp_path / "f.py") == "# µs\nx = 1\n"


def test_another_encoding_is_refused_unless_the_file_declares_it(tmp_path):
    (tmp_path / "f.py").write_bytes("\n\n# µs".encode("cp1252"))
    with pytest.raises(KernelJudgeError, match="save it as UTF-8"):
        read_source(tmp_path / "f.py")
    (tmp_path / "f.py").write_bytes("# coding: cp1252\n# µs".encode("cp1252"))
    assert read_source(tmp_path / "f.py").endswith("µs")


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("h100", "NVIDIA H100 PCIe"),
        ("nvidia h100", "NVIDIA H100"),
        ("A10", None),
        ("CPU", "cpu"),
        ("-", None),
    ],
)
def test_hardware_is_matched_by_whole_words(wanted, found):
    assert find_hardware(wanted, ["NVIDIA H100 PCIe", "NVIDIA H100", "NVIDIA A100-SXM4-80GB", "cpu"]) == found


def test_a_statement_has_the_signature_and_the_hardware():
    function, module = (
        Catalogue().detail("mixed_gemm", ["NVIDIA H100 80GB HBM3"]),
        Catalogue().detail("conv_relu_bias"),
    )
    assert function.signature.startswith("def linear_gelu(X")
    assert function.signature in function.statement
    assert function.statement.endswith("It runs on one NVIDIA H100 80GB HBM3 (Hopper, sm_90).\n")
    assert module.signature.startswith("class ModelNew(torch.nn.Module):\n    def __init__(self, ")
