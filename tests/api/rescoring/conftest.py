import pytest

from tests.api.rescoring.edited_problem import OLD, problem
from tests.support.api_harness import accepted, started


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path) as api:
        yield api


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "problems").mkdir()
    (tmp_path / "problems" / "mine.py").write_text(problem(1e-2))
    return tmp_path / "problems"


@pytest.fixture
def edited(tmp_path, database, folder):
    """A service with a board of three entries, whose problem file has since been edited."""
    with started(tmp_path, problems_dir=folder) as api:
        for name, speedup in {"a": 3, "b": 2, "c": 1}.items():
            api.judged(accepted(speedup, problem_version=OLD), problem="mine", submitter=name)
        (folder / "mine.py").write_text(problem(1e-6))
        yield api
