"""Reading problems from files, folders, and data sets with their own names and columns."""

import json

import pyarrow.parquet
import pytest

from kerneljudge import KernelJudgeError
from kerneljudge_problems.formats import Columns, ImportOptions, collect
from kerneljudge_problems.parser import InvalidProblem, read_problem
from tests.support.kernels import HONEST, RELU, declared


def lines(path, rows, **options):
    path.write_text(
        "\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows) + "\n", **options
    )
    return path


def test_a_file_a_folder_and_both_kinds_of_table_give_the_same_problem(tmp_path):
    (tmp_path / "folder/solutions").mkdir(parents=True)
    (tmp_path / "folder/relu.py").write_text(RELU, newline="\r\n")
    (tmp_path / "folder/solutions/relu.py").write_text(HONEST + "\ndef get_inputs(): ...")
    (tmp_path / "set/data").mkdir(parents=True)
    rows = [{"Name": " relu", "code": RELU.replace("\n", "\r\n"), "stars": 3}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "set/data/train-0.parquet")
    for path in ("folder/relu.py", "folder", "set", lines(tmp_path / "a.jsonl", rows, encoding="utf-16")):
        found = collect(tmp_path / path, ImportOptions(prefix="mine/"))
        assert (found.sources, found.faults) == ({"mine/relu": RELU}, []), path
    assert list(collect(tmp_path / "folder/relu.py", ImportOptions("other")).sources) == ["other"]


def test_a_bad_row_stops_only_itself(tmp_path):
    rows = [
        {"id": 1, "code": RELU},
        "{",
        {"id": 2},
        {"id": 1, "code": RELU + "#"},
        {"id": "a b", "code": RELU},
    ]
    found = collect(lines(tmp_path / "a.jsonl", [*rows, {"id": 3, "code": "def ("}, rows[0]]))
    assert found.sources == {"1": RELU}
    causes = [
        "line 2: this is not JSON",
        "line 3: the column 'code' has no text",
        "line 4: the name '1' is taken",
    ]
    for fault, cause in zip(found.faults, [*causes, "Rename 'a b'", "Problem 3, line 1"], strict=True):
        assert cause in fault


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        (
            Columns(),
            "problem's source. Give one of these as --source-column: name, source, code",
        ),
        (Columns(source="text"), "There is no column 'text'"),
    ],
)
def test_unclear_columns_are_not_guessed(tmp_path, columns, words):
    file = lines(tmp_path / "a.jsonl", [{"name": "a", "source": "github", "code": RELU}])
    with pytest.raises(KernelJudgeError, match=words):
        collect(file, ImportOptions(columns=columns))


def test_a_declaration_may_hold_arithmetic_on_numbers():
    text = declared(
        RELU, "cases=[{'n': 4 * 1024, 'm': -(1 << 20) // 2 + 1}], tolerance=Tolerance(rtol=2**-8, atol=1 / 4)"
    )
    found = read_problem(text, "a").declaration
    assert (found.cases, found.tolerance.rtol, found.tolerance.atol) == (
        [{"n": 4096, "m": -524287}],
        1 / 256,
        0.25,
    )


@pytest.mark.parametrize(
    "value", ["1 << 10**9", "9**9**9", "'a' * 10**9", "[1] * 10**9", "1 / 0", "(-1) ** 0.5", "n * 2"]
)
def test_other_arithmetic_is_refused_at_once(value):
    with pytest.raises(InvalidProblem, match=r"Problem a, line \d"):
        read_problem(declared(RELU, f"cases=[{{'n': {value}}}]"), "a")
