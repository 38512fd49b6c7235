"""Importing the problems of SOL-ExecBench and flashinfer-bench."""

import codecs
import sys
import types

import pytest
import torch

from kerneljudge import KernelJudgeError
from kerneljudge_problems import WorkloadTolerance
from kerneljudge_problems.catalogue import detail_of
from kerneljudge_problems.formats import ImportOptions, convert
from kerneljudge_problems.formats.sol.solutions import read_solution
from kerneljudge_problems.parser import public_code, read_problem
from tests.support.datasets import BLOB, solution, tensor, workload, write, write_flashinfer, write_sol

PLAIN_WORKLOAD = {"uuid": "a", "axes": {"n": 64}, "inputs": {}}


@pytest.fixture
def load(monkeypatch):
    """A function that imports the one problem at a path, and runs its file."""

    def load(path, **options):
        (text,) = convert(path, ImportOptions(**options)).values()
        reference, names = types.ModuleType("reference"), {}
        exec(read_problem(text, "").declaration.modules["reference"], vars(reference))
        monkeypatch.setitem(sys.modules, "reference", reference)
        exec(text, names)
        torch.manual_seed(0)
        return types.SimpleNamespace(
            **names, draw=lambda n=0: names["get_inputs"](**names["PROBLEM"].cases[n])
        )

    return load


def test_each_workload_is_a_case_with_its_own_inputs_and_tolerance(tmp_path, load):
    tolerance = {"max_atol": 0.5, "max_error_cap": 2, "required_match_ratio": 0.5}
    drawn = workload(7, inputs={"rows": workload(7)["inputs"]["rows"]})
    problem = load(write_sol(tmp_path, [workload(4, tolerance=tolerance), drawn]))
    assert problem.PROBLEM.cases == [{"workload": 0, "n": 4, "scale": 0.5}, {"workload": 1, "n": 7}]
    assert problem.PROBLEM.workload_tolerances == [
        WorkloadTolerance(atol=0.5, max_error=2),
        WorkloadTolerance(),
    ]
    x, rows, scale = problem.draw()
    assert (x.shape, rows.tolist(), rows.dtype, scale) == ((4, 200), [2, 0, 1], torch.int32, 0.5)
    assert isinstance(problem.draw(1)[2], float)
    assert problem.draw(1)[2] != 0.5
    assert problem.PROBLEM.unvaried_arguments == [1, 2]


def test_the_statement_shows_the_reference_and_not_the_stored_tensors(tmp_path):
    sources = convert(write_flashinfer(tmp_path))
    problems = {name: read_problem(source, name) for name, source in sources.items()}
    detail = detail_of("flashinfer/gather", problems["flashinfer/gather"])
    assert (detail.summary, detail.signature) == (
        'Rows of x, "rectified" \\ scaled.',
        "def run(x, rows, scale): ...",
    )
    assert "x[rows.long()].relu()" in detail.statement
    stored = problems["flashinfer/gather"].declaration.stored_tensors["0/rows"]
    assert stored not in detail.statement + public_code(sources["flashinfer/gather"])


def is_causal(mask):
    return torch.equal(mask != 0, torch.ones_like(mask).triu(1).bool()) and mask.min() < -1e38


@pytest.mark.parametrize(
    ("name", "more", "holds"),
    [
        ("q_norm2_weight", {}, lambda t: (t == 1).all()),
        ("norm_bias", {}, lambda t: not t.any()),
        ("attention_mask", {}, is_causal),
        ("bias", {"description": "A Causal attention mask"}, is_causal),
        ("attention_mask", {"shape": ["n", "3"]}, lambda t: t.unique().tolist() == [0, 1]),
        ("keep_mask", {"description": "Binary"}, lambda t: t.unique().tolist() == [0, 1]),
        ("rope_cos", {}, lambda t: t.max() <= 1 and t.mean() > 0.5),
        ("sin", {}, lambda t: t.abs().max() <= 1 and t.mean().abs() < 0.1),
        ("q_rstd2", {}, lambda t: t.min() >= 0.1),
        ("q_variance2", {}, lambda t: t.min() < -2),
        ("A_log", {}, lambda t: t.min() >= -5 and t.max() <= -1),
        ("A_cumsum", {}, lambda t: (t.diff() <= 0).all()),
        ("p", {"description": "The softmax's output"}, lambda t: t.sum(-1).allclose(torch.tensor(1.0))),
        ("up_proj1", {}, lambda t: 0.12 < t.std() < 0.13),
        ("weight", {"shape": ["n"]}, lambda t: t.std() > 0.7),
        ("x", {"dtype": "float8_e4m3fn"}, lambda t: t.float().abs().max() == 2),
        ("x", {"dtype": "int8"}, lambda t: (t.min(), t.max()) == (-128, 127)),
        ("x", {"dtype": "bool"}, lambda t: 0.45 < t.float().mean() < 0.55),
        ("x", {"dtype": "float4_e2m1"}, lambda t: (t.shape, t.dtype) == ((64, 32), torch.float4_e2m1fn_x2)),
    ],
)
def test_a_random_input_follows_the_rule_for_its_name_and_type(tmp_path, load, name, more, holds):
    problem = load(write_sol(tmp_path, [PLAIN_WORKLOAD], inputs={name: tensor("n", "n") | more}))
    assert holds(*problem.draw())


def test_flashinfer_has_no_rules_by_name_and_its_own_tolerance(tmp_path, load):
    inputs = {"norm_weight": tensor("n", "width")}
    problem = load(write_flashinfer(tmp_path, inputs=inputs, op_type="moe"))
    assert problem.draw()[0].min() < 0
    assert problem.PROBLEM.workload_tolerances[0] == WorkloadTolerance(rule="flashinfer", matched_share=0.95)
    assert not problem.PROBLEM.zeroed_destinations


def test_custom_inputs_get_every_axis_and_an_output_may_be_a_number(tmp_path, load):
    reference = (
        "def get_inputs(values, device):\n    return {'x': values}\ndef run(x):\n    return x['half']\n"
    )
    axes = {"n": {"type": "var"}, "half": {"type": "expr", "expression": "(n + 2) / 2"}}
    changes = {"axes": axes, "reference": reference, "custom_inputs_entrypoint": "get_inputs"}
    changes |= {"inputs": {"x": tensor("half")}, "outputs": {"y": {"shape": None, "dtype": "int32"}}}
    problem = load(write_sol(tmp_path, [PLAIN_WORKLOAD | {"inputs": {"x": {"type": "custom"}}}], **changes))
    assert problem.draw() == [{"n": 64, "half": 33}]
    (output,) = problem.run(*problem.draw())
    assert (output.item(), output.dtype) == (33, torch.int32)


def axis(expression):
    return {"axes": {"n": {"type": "var"}, "picks": {"type": "expr", "expression": expression}}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (axis("n / 3"), "line 1: the axis picks is 1.33333, which is no size"),
        (axis("9 ** 9 ** 9"), "picks is not arithmetic"),
        (axis("__import__('os').getpid()"), "picks is not arithmetic"),
        (axis("3"), "the shape of x has 'width', which is no axis"),
        ({"inputs": {"x); print(": tensor()}}, "must be a Python name"),
        ({"inputs": {"x": tensor(dtype="half")}}, "definition.json, inputs.x.dtype"),
        ({"inputs": {"rows": tensor("n", dtype="int32")}}, r"is int32 \[3\], not int32 \[4\]"),
        ({"reference": "def run(rows, scale, x): pass"}, "order of run's parameters: rows, scale, x"),
        ({"reference": "def run("}, "definition.json: the reference is not Python"),
        ({"name": "../up"}, "Rename 'sol/../up'"),
        ({"workloads": [workload(4, axes={})]}, "the axis n has no value"),
        ({"workloads": [workload(4, path="workload.jsonl")]}, "is not a safetensors file"),
    ],
)
def test_a_faulty_problem_is_refused_with_its_cause(tmp_path, changes, words):
    with pytest.raises(KernelJudgeError, match=words):
        convert(write_sol(tmp_path, **changes))


@pytest.mark.parametrize("way", ["absolute", "parent", "link", "linked folder"])
def test_a_path_cannot_leave_its_data_set(tmp_path, way):
    outside, inside = write_sol(tmp_path / "outside"), tmp_path / "inside"
    paths = {"absolute": str(outside / BLOB), "parent": f"../outside/{BLOB}", "link": "link"}
    write_sol(inside, [workload(4, path=paths.get(way, f"folder/{BLOB}"))])
    (inside / "link").symlink_to(outside / BLOB)
    (inside / "folder").symlink_to(outside)
    with pytest.raises(KernelJudgeError, match="leaves the data set"):
        convert(inside)


def test_missing_tensors_are_reported_and_can_come_from_another_folder(tmp_path, load):
    folder, notes = write_sol(tmp_path / "sol", [workload(4, path=f"data/trace/{BLOB}")]), []
    (folder / BLOB).unlink()
    with pytest.raises(FileNotFoundError, match="for rows was missing"):
        load(folder, note=notes.append).draw()
    assert notes[0].startswith("sol/gather lacks 1 safetensors files")
    assert load(folder, tensors=write_flashinfer(tmp_path / "trace")).draw()[1].tolist() == [2, 0, 1]


def test_files_as_editors_save_them_give_the_same_problem(tmp_path):
    clean = convert(write_sol(tmp_path))
    for file in (tmp_path / "definition.json", tmp_path / "workload.jsonl"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert convert(tmp_path) == convert(tmp_path / "definition.json") == clean


def test_a_problem_that_needs_its_benchmarks_own_checker_is_skipped(tmp_path):
    write_sol(tmp_path / "a")
    write_sol(tmp_path / "b", name="top_p", op_type="sampling")
    notes = []
    assert list(convert(tmp_path, ImportOptions(note=notes.append))) == ["sol/gather"]
    assert notes[0].startswith("Skipped sol/top_p: many answers are right")


def test_a_solution_has_its_benchmarks_defaults(tmp_path):
    given = solution("") | {"spec": {"entry_point": "main.py", "compile_options": {"cflags": ["-O2"]}}}
    (tmp_path / "main.py").write_text("beside")
    assert read_solution(write(tmp_path / "solution.json", given)).request_fields(tmp_path) == {
        "files": {"main.py": "beside"},
        "entry_point": "main.py::run",
        "destination_passing": True,
        "compile_options": {
            "cflags": ["-O2"],
            "cuda_cflags": ["-O3", "--use_fast_math"],
            "ld_flags": ["-lcuda"],
        },
    }
    with pytest.raises(KernelJudgeError, match="languages: SOL-ExecBench refuses"):
        read_solution(write(tmp_path / "mixed.json", solution(languages=["pytorch", "cuda_cpp"])))
    given["sources"][0]["path"] = "../main.py"
    with pytest.raises(KernelJudgeError, match="is not a file inside"):
        read_solution(write(tmp_path / "in/solution.json", given)).request_fields(tmp_path / "in")
