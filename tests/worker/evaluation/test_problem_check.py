"""The `problems check` command, and the judge's check behind it."""

import json

import pytest

from kerneljudge_problems.parser import read_problem
from tests.support.harness import run_command
from tests.support.kernels import RELU, declared, reference

POSITIVE = "[torch.rand(33, 65)]"


def checked(judge, problem):
    return judge.check("mine", read_problem(problem, "mine"))


@pytest.mark.parametrize(
    ("problem", "fates"),
    [
        (RELU, {}),
        (reference(inputs=POSITIVE), {"identity": "needs_variants"}),
        (reference("return x.clone()"), {"identity": "passes"}),
        (reference("return x * 0"), {"zeros": "passes", "constant": "passes"}),
        (reference("return x.softmax(1).sum(1)"), {"constant": "passes"}),
        (reference("return x * 0 + torch.arange(65)"), {"constant": "passes"}),
        (
            reference("return (x - 2).relu()", POSITIVE),
            {"zeros": "needs_variants", "constant": "needs_variants"},
        ),
        (
            declared(reference("return x.relu() / 1e6"), "tolerance=Tolerance(rtol=0, atol=1)"),
            {"zeros": "passes", "constant": "passes"},
        ),
    ],
)
def test_it_says_which_shortcuts_would_pass(judge, problem, fates):
    found = checked(judge, problem)
    (case,) = found.cases
    assert case.findings.shortcuts == {"zeros": "fails", "constant": "fails", "identity": "fails", **fates}
    assert len(found.faults) == [*fates.values()].count("passes")


@pytest.mark.parametrize(
    ("forward", "agrees"),
    [
        ("return torch.nn.functional.dropout(x)", True),
        ("self.calls = getattr(self, 'calls', 0) + 1; return x * self.calls", True),
        ("return x * __import__('time').time_ns().__mod__(99991)", False),
    ],
)
def test_a_reference_must_agree_with_itself_from_the_same_seed_and_state(judge, forward, agrees):
    assert any("disagrees" in fault for fault in checked(judge, reference(forward)).faults) != agrees


def test_it_measures_the_room_that_the_tolerance_leaves(judge):
    def found_with(rtol):
        return checked(
            judge, declared(reference("return x / 3"), f"tolerance=Tolerance(rtol={rtol}, atol=0)")
        )

    usual, tight, loose = map(found_with, (3e-3, 1e-8, 0.3))
    assert (usual.cases[0].findings.error_allowed, usual.warnings) == (2e-3, [])
    assert tight.cases[0].findings.rounding_used == pytest.approx(2**-24 * 2 / 3 / 1e-8, rel=0.5)
    assert tight.warnings == ["The case: the reference's own rounding error exceeds the tolerance."]
    assert loose.warnings == ["The case: an error of 20% would pass."]


def test_it_warns_of_what_an_author_may_not_intend(judge):
    problem = reference(
        "x += y; return self.norm(x), x.argmax(1)",
        "[torch.randn(9, 65, generator=torch.Generator()), torch.ones(65)]",
        "x, y",
    ).replace(
        "    def forward",
        "    def __init__(self): super().__init__(); self.norm = torch.nn.LayerNorm(65)\n    def forward",
    )
    found = checked(judge, declared(problem, "tolerance=Tolerance(rtol=1e-3, atol=1)"))
    assert [warning.removeprefix("The case: ") for warning in found.warnings[:5]] == [
        "the reference changes input tensor 0, so a submission must do the same.",
        "these weights start as constants, so they are varied: norm.weight, norm.bias.",
        "input tensor 1 is the same in every call, so a kernel need not read it.",
        "the one tolerance for all outputs lets the integers of output 1 differ.",
        "get_inputs sets its own seed, which the secret seed overrides.",
    ]


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("y = x.new_empty(2, 65); y[0] = x[0]; return y", "uninitialised memory in 65 elements of output 0"),
        ("return x, torch.empty(3, dtype=torch.int32)", "uninitialised memory in 3 elements of output 1"),
        ("return (x - x.mean(1, True)).mean(1)", "only rounding error"),
    ],
)
def test_a_reference_whose_output_means_nothing_is_a_fault(judge, forward, words):
    assert words in checked(judge, reference(forward)).faults[0]


def test_a_hidden_case_or_a_baseline_that_cannot_run_is_a_fault(judge):
    hidden = declared(
        reference("return x.view(-1).relu()"),
        'hidden_cases=[HiddenCase(label="t", arrangement="transposed")]',
    )
    assert checked(judge, hidden).faults[0].startswith("Hidden (t): The problem failed in its reference")
    (fault,) = checked(judge, RELU + "def bad(x): 1 / 0\nBASELINES = [bad]").faults
    assert fault.splitlines() == [
        "The case: The problem failed in its baseline bad:",
        "reference.py, line 12, in bad: def bad(x): 1 / 0",
        "ZeroDivisionError: division by zero",
    ]


def test_the_command_takes_files_and_prefixes_and_exits_by_the_faults(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/relu.py").write_text(RELU)
    (tmp_path / "_zero.py").write_text(reference("return x * 0"))
    options = ["--problems", tmp_path, "--device", "cpu"]
    good = run_command("problems", "check", "set", "--json", *options)
    assert (good.returncode, json.loads(good.stdout)["checks"][0]["problem"]) == (0, "set/relu"), good.stderr
    bad = run_command("problems", "check", tmp_path / "_zero.py", *options)
    assert (bad.returncode, "fault: The case: zeros would pass." in bad.stdout) == (1, True)


def test_a_broken_file_fails_the_command_only_if_it_is_among_those_to_check(tmp_path):
    for folder in ("set", "other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "relu.py").write_text(RELU)
    (tmp_path / "set/broken.py").write_text(RELU + "def (")
    options = ["--problems", tmp_path, "--device", "cpu"]
    bad = run_command("problems", "check", "set", *options)
    assert (bad.returncode, "set/broken" in bad.stderr, "set/relu passes" in bad.stdout) == (1, True, True)
    good = run_command("problems", "check", "other", *options)
    assert (good.returncode, "broken" in good.stderr) == (0, False)
