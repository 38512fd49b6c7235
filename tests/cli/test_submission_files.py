"""Reading a submission from a CUDA file or from a folder."""

import pyarrow.parquet
import pytest

from kerneljudge import KernelJudgeError
from kerneljudge_cli.commands.batch.items import read_items
from kerneljudge_cli.request_args import make_request, problem_fields
from kerneljudge_cli.submission_files import submission_fields
from tests.support.kernels import RELU, declared


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def test_a_cuda_file_is_its_own_entry_point_whatever_its_name(tmp_path):
    (file := tmp_path / "my kernel (2).CU").write_bytes("\ufeffa\r\nb".encode())
    request = make_request(problem="relu", **submission_fields(file))
    assert (request.source, request.entry_point) == ("a\nb", "my_kernel__2_.cu")


@pytest.mark.parametrize(
    ("files", "entry_point"),
    [
        ({"submission.py": "", "test.py": "", "a.cu": ""}, "submission.py"),
        ({"model.py": "class Model:", "fast.py": "class ModelNew:"}, "fast.py"),
        ({"src/main.py": "", "a.cu": ""}, "src/main.py"),
        ({"a.cu": "", "b.cpp": "PYBIND11_MODULE(a, m) {}", "a.h": ""}, "b.cpp"),
        ({"a.cu": "", "a.cuh": ""}, "a.cu"),
    ],
)
def test_a_folder_gives_its_code_and_its_evident_entry_point(tmp_path, capsys, files, entry_point):
    write(tmp_path, files | {".env": "secret", ".git/a.py": "", "__pycache__/a.py": "", "build/a.so": ""})
    assert submission_fields(tmp_path) == {"files": files, "entry_point": entry_point}
    assert capsys.readouterr().err.endswith(": build/a.so.\n")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.cu": "", "b.cu": ""}, r"Any of a\.cu, b\.cu could be .* --entry-point"),
        ({"a.h": ""}, "has no Python, C"),
        ({f"{n}.py": "" for n in range(101)}, "at most 100 files"),
        ({"a.json": "0" * 4_000_001}, "1,000,000 characters"),
    ],
    ids=["ambiguous", "no code", "too many", "too large"],
)
def test_a_folder_that_cannot_be_sent_says_why(tmp_path, files, words):
    with pytest.raises(KernelJudgeError, match=words):
        submission_fields(write(tmp_path, files))


def test_a_link_cannot_bring_in_a_file_from_outside(tmp_path):
    write(tmp_path, {"secret": "x", "kernel/a.py": ""})
    (tmp_path / "kernel/b.py").symlink_to("../secret")
    with pytest.raises(KernelJudgeError, match=r"b\.py is not a file inside"):
        submission_fields(tmp_path / "kernel")


def test_with_an_entry_point_a_batch_has_an_item_for_each_folder_that_holds_it(tmp_path):
    write(tmp_path, dict.fromkeys(["relu/1/k.cu", "relu/1/inner/k.cu", "a/b/2/k.cu", "relu/3/other.cu"], "x"))
    items = read_items(tmp_path, {"entry_point": "k.cu::run"})
    assert [(item.name, item.request["problem"], list(item.request["files"])) for item in items] == [
        ("a/b/2", "a/b", ["k.cu"]),
        ("relu/1", "relu", ["k.cu", "inner/k.cu"]),
    ]


@pytest.mark.parametrize(
    "kind", [None, pyarrow.map_(pyarrow.string(), pyarrow.string())], ids=["struct", "map"]
)
def test_each_row_of_a_parquet_file_keeps_only_its_own_files(tmp_path, kind):
    files = [{"a.cu": "a"}, {"b.cu": "b", "b.h": ""}]
    pyarrow.parquet.write_table(pyarrow.table({"files": pyarrow.array(files, kind)}), tmp_path / "in.parquet")
    assert [item.request["files"] for item in read_items(tmp_path / "in.parquet", {})] == files


def test_a_problem_file_that_declares_its_cases_is_sent_whole(tmp_path):
    text = declared(RELU, "cases=[{}]")
    assert problem_fields(str(write(tmp_path, {"mine.py": text}) / "mine.py")) == {"reference": text}
