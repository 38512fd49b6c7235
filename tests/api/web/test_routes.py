"""Every route, called with every role and with none, and by a fuzzer that reads the OpenAPI document."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kerneljudge import Role
from tests.support.api_harness import REQUEST, accepted, bearer, started
from tests.support.route_rules import ALLOWED, MAINTAINERS, USERS, routes_of


def assert_rules_hold(api, tokens):
    assert routes_of(api.app) == set(ALLOWED), "Each route needs a rule in route_rules.py."
    for (method, path), roles in ALLOWED.items():
        for role, token in tokens.items():
            body = {} if method == "POST" else None
            status = api.request(
                method, path.replace("{}", "a"), json=body, headers=token and bearer(token)
            ).status_code
            assert (status in (401, 403), status < 500) == (role not in roles, True), (
                method,
                path,
                role,
                status,
            )


def test_each_route_lets_in_the_keys_that_its_rule_names_and_no_other(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        keys = {role: api.client.create_key(role, role=role).secret for role in Role}
        revoked = api.client.create_key("revoked", role="maintainer")
        api.client.revoke_key(revoked.id)
        assert_rules_hold(api, {**keys, "none": None, "wrong": "kj_" + "0" * 48, "revoked": revoked.secret})


def test_the_tokens_of_the_settings_follow_the_same_rules(tmp_path):
    with started(tmp_path, maintainer_token="keeper", token="common", submitter_tokens="ann:anns") as api:
        tokens = {"submitter": "anns", "common": "common", "maintainer": "keeper", "worker": "for-workers"}
        assert_rules_hold(api, {**tokens, "none": None, "wrong": "no"})


def test_a_route_without_a_rule_is_noticed(tmp_path):
    with started(tmp_path) as api:
        api.app.get("/v1/unguarded", include_in_schema=False)(lambda: None)
        with pytest.raises(AssertionError, match="needs a rule"):
            assert_rules_hold(api, {})


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:8000"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:3"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
    ],
    ids=str,
)
def test_without_keys_no_route_answers_another_sites_page_or_a_proxy(tmp_path, headers):
    with started(tmp_path) as api:
        for (method, path), roles in ALLOWED.items():
            if roles in (USERS, MAINTAINERS):
                reply = api.request(method, path.replace("{}", "a"), json=REQUEST, headers=headers)
                assert reply.status_code == 403, (method, path)
        assert list(api.client.submissions()) == []


def test_without_keys_its_own_names_and_pages_are_answered_and_forms_are_not(tmp_path):
    with started(tmp_path) as api:
        for headers in (
            {"Host": "localhost:1"},
            {"Host": "[::1]:8000"},
            {"Host": "LOCALHOST"},
            {"Origin": api.url},
        ):
            assert api.post("/v1/submissions", json=REQUEST, headers=headers).status_code == 202
        linked = {"Sec-Fetch-Site": "cross-site"}
        assert (
            api.get("/", headers=linked).status_code,
            api.delete("/v1/batches/a", headers=linked).status_code,
        ) == (200, 403)
        for path in ("/v1/submissions", "/v1/batches", "/v1/rescores", "/v1/keys", "/evaluate"):
            for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data", None):
                reply = api.post(path, content=b"{}", headers=kind and {"Content-Type": kind})
                status = 400 if path == "/evaluate" else 415
                assert (reply.status_code, "Content-Type: application/json" in reply.text) == (status, True)


def test_a_password_that_a_browser_has_stored_is_of_no_use_to_another_site(tmp_path):
    with started(tmp_path, maintainer_token="keeper") as api:
        secret = api.client.create_key("ann").secret
        for login in (("any", secret), (secret, "")):
            assert api.post("/evaluate", json={}, auth=login).status_code == 400
            assert (
                api.post(
                    "/evaluate", json={}, auth=login, headers={"Origin": "https://site.example"}
                ).status_code
                == 403
            )
            assert api.get("/v1/queue", auth=login).status_code == 401


HOOKS = """
import schemathesis
from kerneljudge.models.worker_protocol import RELEASE_HEADER
from kerneljudge.version import RELEASE

@schemathesis.hook
def before_call(context, case, kwargs):
    '''Each route gets a key that opens it, and half of the time an id that exists.'''
    key = "for-workers" if case.path.startswith("/v1/jobs") else "keeper"
    case.headers = {{**(case.headers or {{}}), "Authorization": "Bearer " + key, RELEASE_HEADER: RELEASE}}
    for name, values in {known!r}.items():
        for part in (case.path_parameters, case.body):
            if isinstance(part, dict) and name in part and len(str(part[name])) % 2:
                part[name] = values[len(str(part[name])) // 2 % len(values)]
"""


@pytest.mark.postgres_too
@pytest.mark.slow
def test_a_fuzzer_finds_no_server_error(tmp_path, database, monkeypatch):
    with started(tmp_path, maintainer_token="keeper") as api:
        ids = [api.judged(accepted(2)), api.submit(), api.submit()]
        api.take(ids[1])
        known = dict.fromkeys(("submission_id", "evaluation_id", "job_id"), ids)
        known |= {"problem": ["mixed_gemm"], "key_id": [api.client.create_key("ann").id]}
        known |= {"batch_id": [api.client.submit_batch([REQUEST]).id]}
        known |= {"rescore_id": [api.client.start_rescore(everything=True).id]}
        (tmp_path / "hooks.py").write_text(HOOKS.format(known=known))
        monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
        more = ",coverage,stateful" if "FUZZ_EXAMPLES" in os.environ else ""
        api.service.long_polls.release_all()  # Or `wait` could hold a request for minutes.
        options = [
            "--checks=not_a_server_error",
            f"--phases=examples,fuzzing{more}",
            "--generation-database=none",
        ]
        options += [
            f"--seed={os.environ.get('FUZZ_SEED', 1)}",
            f"--max-examples={os.environ.get('FUZZ_EXAMPLES', 4)}",
        ]
        options += ["--suppress-health-check=all", "--warnings=off", "--no-shrink", "--continue-on-failure"]
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json", *options]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        print(ran.stdout[-700:])
        assert ran.returncode == 0, ran.stdout + ran.stderr
        operations = sum(map(len, api.app.openapi()["paths"].values()))
        assert f"Tested: {operations}" in ran.stdout
