import pytest

from kerneljudge import Client
from tests.support.api_harness import bearer, started


@pytest.fixture
def api(tmp_path, database):
    """A service whose `client` is a maintainer's. Its own requests, and those of `user`, are a user's."""
    with (
        started(tmp_path, maintainer_token="keeper", token="common") as api,
        Client(api.url, "common") as user,
    ):
        api.headers.update(bearer("common"))
        api.user = user
        yield api
