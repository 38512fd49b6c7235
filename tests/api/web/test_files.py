"""A submission's files through the API: their limits, the cache, exports and pages."""

import json

import pytest

from kerneljudge.models.files import MAX_FILES, MAX_FILES_CHARS
from kerneljudge_cli.commands.batch.items import read_items
from tests.support.api_harness import REQUEST, assert_refused, refused, started

FILES = {"src/kernel.cu": "<script>alert(1)</script>", "main.py": "import torch"}
ONLY_FILES = {"source": None, "files": FILES, "entry_point": "main.py::run"}
OUTSIDE = [
    "../a.py",
    "/a.py",
    "a/../../b.py",
    "a//b.py",
    "a\\b.py",
    "-o.cu",
    "$(a).cu",
    "a b.cu",
    "",
    "a\n.py",
    "é.py",
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with started(tmp_path_factory.mktemp("api"), maintainer_token="maintainer") as api:
        api.headers["Authorization"] = "Bearer maintainer"
        yield api


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        *(({"files": {path: ""}}, "is not a path inside the submission") for path in OUTSIDE),
        ({"files": {"a" * 201: ""}}, "at most 200 characters"),
        ({"files": {f"{n}.h": "" for n in range(MAX_FILES + 1)}}, f"at most {MAX_FILES} items"),
        ({"files": dict.fromkeys("ab", "x" * (MAX_FILES_CHARS // 2 + 1))}, "at most 1,000,000 characters"),
        ({"files": {"a": "", "a/b": ""}}, "a is both a file and a folder"),
        ({"files": {"a": "", "./a": ""}}, "two paths name the same file"),
        ({"files": {"a": "\0"}}, "a contains a NUL"),
        ({"files": {"submission.py": ""}}, "'source' is saved as submission.py"),
        ({"files": {"a.cu/b": ""}, "entry_point": "a.cu"}, "'source' is saved as a.cu"),
        ({"entry_point": "../a.cu::f"}, "is not a path inside the submission"),
        ({"entry_point": "a.cu::f();"}, "as 'kernel.cu::forward' does"),
        ({"entry_point": "forward"}, "as 'kernel.cu::forward' does"),
        (ONLY_FILES | {"entry_point": None}, "an 'entry_point' that names one of them"),
        (ONLY_FILES | {"entry_point": "kernel.cu"}, "names kernel.cu, which is not among the 'files'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(api, fields, words):
    assert_refused(api.post("/v1/submissions", json=REQUEST | fields), 422, words)


def test_files_reach_the_worker_the_page_and_an_export_that_can_be_sent_again(api, tmp_path):
    submission = api.client.submit(REQUEST | ONLY_FILES)
    (job,) = api.work(lambda _: refused())
    assert (job.request.files, job.request.entry_point) == (FILES, "main.py::run")
    page = api.get(f"/submissions/{submission.id}").text
    assert "src/kernel.cu" in page
    assert "&lt;script&gt;alert(1)" in page
    assert "kernel.cu" not in api.get(f"/submissions/{submission.id}", headers={"Authorization": ""}).text
    (tmp_path / "export.jsonl").write_text(api.client.get(submission.id, source=True).as_line())
    (item,) = read_items(tmp_path / "export.jsonl", {})
    assert json.loads(job.request.model_dump_json(exclude_none=True)) == item.request


def test_the_files_of_a_page_share_the_limit_on_highlighting(api):
    def is_highlighted(lines):
        submission = api.judged(
            refused(), **ONLY_FILES | {"files": dict.fromkeys(["a.py", "main.py"], "pass\n" * lines)}
        )
        return ">pass</span>" in api.get(f"/submissions/{submission}").text

    assert (is_highlighted(1), is_highlighted(7000)) == (True, False)


def test_a_result_is_repeated_only_for_the_same_files_in_any_order(api):
    api.worker.heartbeat(fingerprint="one")
    files = FILES | {"other.h": "1"}
    first = api.judged(refused(), **ONLY_FILES | {"files": files})
    changes = [
        {"files": dict(reversed(files.items()))},
        {"files": files | {"other.h": "2"}},
        {"files": files, "entry_point": "main.py"},
    ]
    results = [api.client.submit(REQUEST | ONLY_FILES | change).result for change in changes]
    assert [result and result.cached_from for result in results] == [first, None, None]
