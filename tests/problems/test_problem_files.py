"""Parsing a problem's file, and writing its statement."""

import re

import pytest

from kerneljudge_problems import Points, Problem, Tolerance
from kerneljudge_problems.catalogue import Catalogue, detail_of
from kerneljudge_problems.parser import InvalidProblem, read_problem
from tests.support.harness import ROOT, run_command
from tests.support.kernels import RELU


def test_mixed_gemm_is_declared_as_published():
    declared = Catalogue().get("mixed_gemm").declaration
    assert declared.cases == [{"M": m, "N": 4096, "K": 4096} for m in (512, 1024)]
    assert (declared.tolerance, declared.scoring) == (Tolerance(rtol=1e-2, atol=5e-3), Points(full_speedup=3))


def test_a_statement_has_the_reference_and_the_cases_but_not_the_declaration():
    statement = detail_of("conv_relu_bias", Catalogue().get("conv_relu_bias")).statement
    assert "class Model(nn.Module)" in statement
    assert "- batch=128, size=32" in statement
    assert "PROBLEM" not in statement
    assert "kerneljudge_problems" not in statement


def test_a_plain_kernelbench_file_is_read_as_a_problem_without_being_run(tmp_path):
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
def test_an_invalid_declaration_gets_an_error_that_names_the_field(declaration, words):
    with pytest.raises(InvalidProblem, match=words):
        read_problem(f"PROBLEM = {declaration}\n{RELU}", "mine")


def test_the_problem_in_the_docs_accepts_its_own_reference(tmp_path):
    path = tmp_path / "scaled_sum.py"
    path.write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/how-to/write-a-problem.md").read_text(), re.S)[1]
    )
    run = run_command("eval", path, path, "--device", "cpu", "--no-require-own-kernel")
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_statement_has_the_signature_and_the_hardware():
    function, module = (
        detail_of("mixed_gemm", Catalogue().get("mixed_gemm"), ["NVIDIA H100 80GB HBM3"]),
        detail_of("conv_relu_bias", Catalogue().get("conv_relu_bias")),
    )
    assert function.signature.startswith("def linear_gelu(X")
    assert function.signature in function.statement
    assert function.statement.endswith("It runs on one NVIDIA H100 80GB HBM3 (Hopper, sm_90).\n")
    assert module.signature.startswith("class ModelNew(torch.nn.Module):\n    def __init__(self, ")
