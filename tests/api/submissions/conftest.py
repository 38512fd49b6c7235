import pytest

from kerneljudge_api.queue import fleet
from tests.support.api_harness import started


@pytest.fixture
def caching_api(tmp_path, database, monkeypatch):
    """An API whose `worker` has a fingerprint, and whose workers stay connected without more heartbeats."""
    monkeypatch.setattr(fleet, "_CONNECTED_FOR_S", 3600)
    with started(tmp_path, maintainer_token="keeper") as api:
        api.headers["Authorization"] = "Bearer keeper"
        api.worker.heartbeat(fingerprint="one")
        yield api
