"""What a start does with the problems in a host's folders, and with those of the last release."""

import json
import shutil

import pytest

from kerneljudge.settings import Settings
from kerneljudge_api.db.backup import restore
from kerneljudge_problems.parser import version_of
from tests.api.db.test_migrations import DATABASES, narrowed
from tests.support.api_harness import VERSIONS, started
from tests.support.kernels import RELU

EDITED = RELU + "# edited\n"
RELEASED = DATABASES / "0003_with_problems"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own/set").mkdir(parents=True)
    return tmp_path / "own"


def served(data, **settings):
    """Starts a service, and returns the version of each problem that is not a bundled one, or is a draft."""
    with started(data, **settings) as api:
        found = {one.name: "draft" if one.state == "draft" else one.version for one in api.client.problems()}
    return {name: version for name, version in found.items() if VERSIONS.get(name) != version}


def test_files_are_added_replaced_and_retired_and_a_broken_one_stops_only_itself(tmp_path, folder, caplog):
    for name in ("edited", "deleted", "broken", "set/broken", "softmax"):
        (folder / f"{name}.py").write_text(RELU)
    first = served(tmp_path, problems_dir=folder)
    assert (len(first), served(tmp_path)) == (5, first)  # A process without the folder takes none away.
    for name, text in {"edited": EDITED, "broken": "def (", "set/broken": "def (", "new": "def ("}.items():
        (folder / f"{name}.py").write_text(text)
    for name in ("deleted", "softmax"):
        (folder / f"{name}.py").unlink()
    kept = dict.fromkeys(["broken", "set/broken"], version_of(RELU))
    assert served(tmp_path, problems_dir=folder) == kept | {"edited": version_of(EDITED)}
    assert [f"Problem {name}, line 1" in caplog.text for name in ("broken", "set/broken", "new")] == [
        True
    ] * 3


def test_a_push_a_draft_and_a_retirement_outlast_a_restart_with_other_files(tmp_path, folder):
    for name in ("pushed", "retired", "drafted", "same"):
        (folder / f"{name}.py").write_text(RELU)
    with started(tmp_path, problems_dir=folder) as api:
        api.client.put_problems({"pushed": EDITED, "same": EDITED})
        api.client.put_problem("same", RELU)  # It equals its file again, and so follows it.
        api.client.put_problems({"drafted": EDITED, "secret": EDITED}, draft=True)
        api.client.retire_problem("retired")
    for name in ("pushed", "retired", "drafted", "secret", "same"):
        (folder / f"{name}.py").write_text(third := RELU + "# third\n")
    assert served(tmp_path, problems_dir=folder) == {
        "pushed": version_of(EDITED),
        "drafted": version_of(RELU),
        "secret": "draft",
        "same": version_of(third),
    }


def test_a_new_file_that_was_pushed_to_save_a_restart_is_followed_afterwards(tmp_path, folder):
    with started(tmp_path, problems_dir=folder) as api:
        api.client.put_problem("new", RELU)
    for text in (RELU, EDITED):
        (folder / "new.py").write_text(text)
        assert served(tmp_path, problems_dir=folder) == {"new": version_of(text)}


@pytest.mark.parametrize("kind", ["data folder", "backup"])
@pytest.mark.postgres_too
def test_the_last_releases_data_opens_whole_with_its_imported_problems(tmp_path, database, kind):
    if kind == "data folder" and not database:
        shutil.copytree(RELEASED / "data", tmp_path, dirs_exist_ok=True)
    else:  # A backup is also the way from SQLite to PostgreSQL.
        file = RELEASED / ("backup.db" if kind == "backup" else "data/kerneljudge.db")
        assert restore(Settings(data_dir=tmp_path), file).imported_problems == 2 * (kind == "backup")
    stored = json.loads((RELEASED / "answers.json").read_text())
    with started(tmp_path) as api:
        for path, old in stored.items():
            new = api.get(path).json()
            assert narrowed(new | {"statement": old.get("statement")}, old) == old, path
        text = (RELEASED / "data/problems/kernelbench/1/19.py").read_text()
        assert api.take().problem_source == text
        assert [one.kind for one in api.client.records("kernelbench/1/19").changes] == [
            "rescored",
            "disqualified",
        ]
        (cheat,) = api.client.submissions(submitter="cheat")
        api.client.disqualify(cheat.id, cheat.disqualified)
        assert [name for _, name, _ in api.ranks("kernelbench/1/19")] == ["ann"]
