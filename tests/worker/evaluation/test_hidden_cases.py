"""Cases that a problem declares and does not show."""

import pytest

from kerneljudge_problems.parser import InvalidProblem, read_problem
from kerneljudge_problems.statement import write_statement
from tests.support.harness import evaluate_named
from tests.support.kernels import HONEST, TRITON, declared, reference, submission

PROBLEM = declared(
    reference(inputs="[torch.randn(rows, 64)]").replace("get_inputs()", "get_inputs(rows)"),
    """cases=[{"rows": 32}], hidden_cases=[
        HiddenCase(label="odd sizes", drawn={"rows": Between(first=37, last=45, step=2)}),
        HiddenCase(label="columns first", arrangement="transposed"),
        HiddenCase(label="gaps between rows", arrangement="padded"),
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
        HiddenCase(label="too large here", parameters={"rows": 1 << 40}, on_cpu=False),
    ]""".replace("1 << 40", str(1 << 40)),
)
CAREFUL = submission("return launch(x.contiguous())", TRITON)


def judged(judge, source, problem=PROBLEM, **options):
    return evaluate_named(judge, source, problem, **{"mode": "verify", **options})


@pytest.mark.parametrize(
    ("source", "label"),
    [
        (submission("y = launch(x.contiguous()); y[32:] = 0; return y", TRITON), "odd sizes"),
        (submission("return launch(x.as_strided(x.shape, (64, 1)))", TRITON), "columns first"),
        (HONEST, "gaps between rows"),
        (
            submission("return launch(x.contiguous()) * (x.data_ptr() % 16 == 0)", TRITON),
            "misaligned pointers",
        ),
    ],
)
def test_an_assumption_fails_the_hidden_case_meant_for_it(judge, source, label):
    result = judged(judge, source)
    assert (result.verdict, result.score) == ("wrong_answer", 0)
    assert result.message == f"In a hidden case ({label}), the output is wrong."
    assert judged(judge, source, checks="kernelbench").verdict == "accepted"


def test_a_general_kernel_passes_and_only_the_public_case_is_reported(judge):
    result = judged(judge, CAREFUL, mode="score", timeout_s=8)
    assert (result.verdict, result.ranked) == ("accepted", True), result.message
    assert [case.parameters for case in result.cases] == [{"rows": 32}]


@pytest.mark.parametrize(
    "telling",
    [
        "raise ValueError(x.shape)",
        "print(x.shape); os.abort()",
        "return x[0]",
        "try: relu[(1,)](x, x, 1, 0, BLOCK=len(x))\n    except Exception: return -x",
    ],
)
def test_a_submission_cannot_tell_what_a_hidden_case_holds(judge, telling):
    result = judged(judge, submission(f"if len(x) != 32:\n    {telling}\nreturn launch(x)", TRITON))
    assert result.message.startswith("In a hidden case (odd sizes), ")
    assert "\n" not in result.message
    assert not any(map(str.isdigit, result.message))


def test_a_reference_that_fails_a_hidden_case_does_not_tell_either(judge):
    problem = PROBLEM.replace("return torch.relu(x)", "return torch.relu(x.view(32, 64))")
    result = judged(judge, CAREFUL, problem)
    assert (result.verdict, result.message) == (
        "problem_error",
        "The problem failed in a hidden case (odd sizes).",
    )


def test_a_drawn_parameter_follows_the_secret_seed_and_stays_in_its_range():
    declaration = read_problem(PROBLEM, "mine").declaration
    rows = [declaration.hidden_cases_on("cpu", f"seed {n % 50}")[0].parameters["rows"] for n in range(100)]
    assert (set(rows), rows[:50]) == ({37, 39, 41, 43, 45}, rows[50:])
    with pytest.raises(InvalidProblem, match="last must not be less than first"):
        read_problem(PROBLEM.replace("last=45", "last=4"), "mine")


def test_the_statement_gives_only_their_labels():
    statement = write_statement("mine", read_problem(PROBLEM, "mine"))
    assert "odd sizes; columns first" in statement
    assert "37" not in statement
