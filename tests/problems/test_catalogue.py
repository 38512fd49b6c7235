"""The catalogue: the bundled problems, and problems that are read from folders."""

import json

import pytest

from kerneljudge import Client, KernelJudgeError
from kerneljudge_problems.catalogue import Catalogue, detail_of, example
from tests.support.api_harness import started
from tests.support.harness import evaluate_bundled
from tests.support.kernels import HONEST, RELU, declared, reference, without_mask_on_k

NAMES = Catalogue().names()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_bundled_problem_passes_its_check_and_accepts_its_example(judge, name):
    found = judge.check(name, Catalogue().get(name))
    assert (found.faults, found.warnings) == ([], [])
    result = evaluate_bundled(judge, name, example(name, "triton_right"), mode="verify")
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize("name", ["dual_gemm", "matmul_square", "matmul_transformer"])
@pytest.mark.slow
def test_a_product_that_assumes_whole_tiles_of_k_fails_that_hidden_case(judge, name):
    source = without_mask_on_k(example(name, "triton_right"))
    result = evaluate_bundled(judge, name, source, mode="verify", cases=[0])
    assert result.message.startswith("In a hidden case (a K that is no multiple of 32)")


def test_the_sweeps_have_the_published_sizes():
    square, transformer = (
        detail_of(name, Catalogue().get(name)) for name in ("matmul_square", "matmul_transformer")
    )
    assert [series.label for series in square.sweep] == ["nn", "nt", "tn", "tt"]
    sizes = [case["K"] for case in square.sweep[2].cases]
    assert (len(sizes), sizes[:6], sizes[-2:]) == (17, [512, 1024, 1536, 2048, 2432, 2944], [7808, 8192])
    assert square.sweep[2].cases[1] == {"M": 1024, "N": 1024, "K": 1024, "layout": "tn"}
    assert [series.cases[1] for series in transformer.sweep] == [
        {"M": 2048, "N": 768, "K": 8192},
        {"M": 2048, "N": 8192, "K": 768},
    ]
    assert len(Catalogue().get("matmul_transformer").declaration.sweep_on("cuda")) == 2 * 33 - 1
    for problem in (square, transformer):
        assert len(problem.cases) == 8
        assert all(any(case in series.cases for series in problem.sweep) for case in problem.cases)


def test_a_subfolder_gives_names_with_slashes_and_may_hold_other_files(tmp_path):
    files = {"set/10": RELU, "set/9": RELU, "set/solution": HONEST, ".venv/x": RELU, "set/_x": RELU}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(text)
    assert [name for name in Catalogue(tmp_path).names() if name not in NAMES] == ["set/9", "set/10"]
    (tmp_path / "set/broken.py").write_text(declared(RELU, "cases=[]"))
    (tmp_path / "typo.py").write_text("def (")
    notes = []
    assert len(Catalogue(tmp_path).read_all(notes.append)) == len(NAMES) + 2
    assert [note.split(",")[0] for note in notes] == ["Problem set/broken", "Problem typo"]
    with pytest.raises(KernelJudgeError, match="Problem set/broken"):
        Catalogue(tmp_path).get("set/broken")


def test_no_public_route_reveals_a_hidden_case(tmp_path):
    hidden = 'hidden_cases=[HiddenCase(label="odd", parameters={"rows": 7919})],  # 7919 is prime\n'
    (tmp_path / "problems/my").mkdir(parents=True)
    problem = reference(inputs="[torch.randn(rows)]").replace("get_inputs()", "get_inputs(rows)")
    (tmp_path / "problems/my/own.py").write_text(declared(problem, f'cases=[{{"rows": 8}}], {hidden}'))
    with started(tmp_path) as api, Client(str(api.base_url)) as client:
        assert "odd" in client.problem("my/own").statement
        assert client.leaderboard("my/own").entries == []
        submission = api.submit(problem="my/own")
        paths = ["problems", "problems/my/own", "leaderboards/my/own", f"submissions/{submission}"]
        answers = [api.get(f"/v1/{path}").raise_for_status().json() for path in paths]
        answers[1]["versions"] = []
        answers[-1] |= {"id": "", "created_at": ""}
        assert "7919" not in json.dumps(answers)
        assert api.post("/v1/jobs/next").status_code == 401
        assert "7919" in api.take(submission).problem_source
