import contextlib
import gc
import os
import tempfile

import pytest
from hypothesis import settings

from kerneljudge.settings import Settings
from kerneljudge_cli.local.redis_server import private_redis
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import ROOT, redis_program, serving
from tests.support.postgres import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A developer's own settings must not point the tests at a real service.
for name in [name for name in os.environ if name.startswith("KERNELJUDGE_")]:
    del os.environ[name]

# The support library takes over a minute to build, so it is kept between runs. The caches are not.
os.environ["KERNELJUDGE_SUPPORT_DIR"] = str(ROOT / ".support")
_CACHE = tempfile.TemporaryDirectory(prefix="kerneljudge-cache-")
os.environ["KERNELJUDGE_CACHE_DIR"] = _CACHE.name
_DATA = tempfile.TemporaryDirectory(prefix="kerneljudge-data-")  # Without a developer's imported problems.
os.environ["KERNELJUDGE_DATA_DIR"] = _DATA.name
os.environ["KERNELJUDGE_SHARED_GPU"] = "true"  # Tests run side by side on one card.

_LONGEST = ("test_all_of_this_holds_for_an_ordinary_user", "test_both_paths_give")


def pytest_collection_modifyitems(items):
    gc.freeze()  # Or each full collection would walk all of torch.
    for item in [item for item in items if item.name.startswith(_LONGEST)]:  # Or it would end the run alone.
        items.remove(item)
        items.insert(len(items) // 2, item)
    if not find_gpus():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU"))


@pytest.fixture(scope="session")
def judge():
    with Judge(Settings(), None) as judge:
        yield judge


@pytest.fixture
def redis_url():
    with private_redis(redis_program()) as url:
        yield url


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch):
    """Its URL, or None for SQLite. It is in force for whatever the test starts."""
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("KERNELJUDGE_DATABASE_URL", url)
    return url


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A service on the CPU, shared by the tests that break nothing."""
    redis_program()
    with serving(tmp_path_factory.mktemp("service")) as (running, client):
        yield running, client
