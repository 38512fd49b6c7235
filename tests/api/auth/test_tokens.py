"""The tokens of the settings, and who may see whose source."""

import json

import pytest
from pydantic import ValidationError

from kerneljudge import Client, KernelJudgeError, RequestRefused
from kerneljudge.settings import Settings
from kerneljudge_api.auth.authenticate import load_tokens
from tests.support.api_harness import REQUEST, bearer, refused, started

TOKENS = {"token": "common", "maintainer_token": "keeper", "submitter_tokens": "ann:anns, bo:bos"}


def test_pages_take_the_token_as_a_password(tmp_path, database):
    with started(tmp_path, **TOKENS) as api:
        for path in (
            "/",
            "/overall",
            "/queue",
            "/submissions",
            "/submissions/a",
            "/boards/softmax",
            "/problems/softmax",
        ):
            assert api.get(path).headers["WWW-Authenticate"].startswith("Basic")
            assert api.get(path, auth=("", "common")).status_code in (200, 404)
        assert api.get("/v1/queue", auth=("", "common")).status_code == 401  # What a browser sends by itself.


@pytest.mark.parametrize(
    ("visibility", "seeing"),
    [
        ({}, {"anns", "keeper"}),
        ({"source_visibility": "maintainers"}, {"keeper"}),
        ({"source_visibility": "everyone"}, {"anns", "keeper", "bos", "common"}),
    ],
)
def test_the_operator_chooses_who_sees_source(tmp_path, database, visibility, seeing):
    with started(tmp_path, **TOKENS, **visibility) as api, Client(api.url, "anns") as ann:
        batch = ann.submit_batch([REQUEST | {"source": "secret_source"}]).id
        (job,) = api.work(lambda job: refused("compile_error", "line 1: secret_quote"))
        with_source = [
            f"/v1/submissions/{job.id}?source=1",
            "/v1/submissions?source=1",
            "/v1/export",
            f"/submissions/{job.id}",
        ]
        others = [
            f"/v1/batches/{batch}",
            f"/v1/submissions/{job.id}/history",
            f"/v1/evaluations/{job.id}",
            "/v1/submissions",
        ]
        for token in ("anns", "keeper", "bos", "common"):
            for path in with_source + others:
                text = api.get(path, headers=bearer(token)).text
                assert ("secret_source" in text) == (token in seeing and path in with_source), (token, path)
                if path != with_source[0]:
                    assert ("secret_quote" in text) == (token in {*seeing, "anns"}), (token, path)


@pytest.mark.postgres_too
def test_a_submitters_token_gives_its_name_and_guards_its_work(tmp_path, database):
    with started(tmp_path, **TOKENS) as api:
        ann, bo, common = (Client(api.url, token) for token in ("anns", "bos", "common"))
        own, batch = ann.submit(REQUEST), ann.submit_batch([REQUEST, REQUEST | {"submitter": "bo"}])
        assert (own.submitter, batch.results[0].position) == ("ann", 1)
        for other in (bo, common):
            for attempt in (
                lambda client: client.submit(REQUEST | {"submitter": "ann"}),
                lambda client: client.cancel(own.id),
                lambda client: client.cancel_batch(batch.id),
                lambda client: client.resume_batch(batch.id),
            ):
                with pytest.raises(RequestRefused) as refusal:
                    attempt(other)
                assert refusal.value.status == 403
        assert (ann.cancel(own.id).status, api.client.cancel_batch(batch.id).status) == ("cancelled",) * 2


def test_without_any_token_the_caller_is_a_maintainer_and_with_one_it_is_not(tmp_path, database):
    for tokens, status in [({}, 200), ({"maintainer_token": "keeper"}, 403)]:
        with started(tmp_path, **tokens) as api:
            assert api.get(f"/v1/submissions/{api.submit()}?source=1").status_code == status
            assert api.get("/v1/rescores").status_code == status


def test_tokens_must_differ_and_be_written_in_pairs():
    for tokens in ({"token": "w"}, {"token": "a", "maintainer_token": "a"}, {"submitter_tokens": "a:t,b:t"}):
        with pytest.raises(KernelJudgeError, match="must differ"):
            load_tokens(Settings(worker_token="w", **tokens))
    for text in ("ann", "ann:", "ann:a,ann:b"):
        with pytest.raises(ValidationError, match="NAME:TOKEN"):
            Settings(submitter_tokens=text)
    assert "anns" not in json.dumps(repr(Settings(**TOKENS)))


def test_tokens_act_as_keys_with_their_own_teams_and_are_not_listed(tmp_path):
    with started(tmp_path, **TOKENS) as api:
        for token in ("anns", "common", "keeper"):
            api.post("/v1/submissions", json=REQUEST, headers=bearer(token))
        assert (api.client.queue().teams, api.client.keys()) == ({"ann": 1, "": 2}, [])
        api.client.revoke_key(api.client.create_key("ann").id)  # The key set is reloaded, with the tokens.
        assert api.post("/v1/submissions", json=REQUEST, headers=bearer("anns")).json()["submitter"] == "ann"
