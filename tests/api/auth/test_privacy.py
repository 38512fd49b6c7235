"""Nothing of a submission reaches another team but its name, problem, verdict, scores and times."""

import re

import pytest
from pydantic import BaseModel

import kerneljudge
from kerneljudge import Client, Diagnosis, Extension, FailedCase, KernelTime, Passes, Phases, Verdict
from kerneljudge.models.worker_protocol import WorkerResult
from tests.support.api_harness import REQUEST, WRONG, accepted, bearer, refused, started
from tests.support.route_rules import ALLOWED, USERS, routes_of

SECRET = "canary"
# For each model that holds anything of a submission: the fields that another team may see, and the others.
RULES = {
    "Submission": (
        "id status problem submitter created_at finished_at result queue_position disqualified unranked",
        "tags metadata source code request",
    ),
    "Result": (
        "verdict score score_unbounded speedup time_us baseline_us timing_verified ranked environment "
        "problem_version",
        "message baseline speedups own_share kernels loaded decoy degenerate cases extensions phases cached "
        "cached_from host_us passes failed_case output notes memory_fault diagnosis small_sizes",
    ),
    "Evaluation": ("id submission_id purpose status rescore_id is_current created_at finished_at result", ""),
    "BatchItem": ("position submission", "error"),
    "Batch": ("id status created_at total finished summary results cursor has_more", ""),
    "BatchSummary": ("verdicts rejected cancelled mean_score best_speedup", ""),
    "SubmissionPage": ("items next", ""),
    "SubmissionHistory": ("evaluations rulings", ""),
    "Environment": ("hardware device timer sandbox versions", ""),
    "QueueItem": (
        "submission_id problem submitter purpose queued_at hardware waits_for worker started_at",
        "",
    ),
    "BoardRecord": ("submitter submission_id score speedup at", ""),
    "BoardChange": ("at kind reason problem_version submitter submission_id", ""),
    "LeaderboardEntry": (
        "rank submitter submission_id score speedup time_us timing_verified submitted_at speedup_interval "
        "confirmed awaits_rescore",
        "",
    ),
}
# For each route that a submitter can call, what its path names.
NAMED_BY = {
    "nothing": "/ /overall /submissions /queue /metrics /login /logout /healthz /health /openapi.json /docs "
    "/evaluate /v1/problems /v1/queue /v1/export /v1/leaderboards /v1/submissions /v1/batches",
    "problem": "/problems/{} /boards/{} /v1/problems/{} /v1/records/{} /v1/leaderboards/{}",
    "submission": "/submissions/{} /v1/submissions/{} /v1/submissions/{}/history",
    "evaluation": "/v1/evaluations/{}",
    "batch": "/v1/batches/{} /v1/batches/{}/resume",
    "task": "/status/{} /results/{}",
    "file": "/static/{}",
}
KIND_OF = {path: kind for kind, paths in NAMED_BY.items() for path in paths.split()}


def with_secrets(verdict, job):
    """A worker's answer with the secret in each field that can hold untrusted text."""
    result = accepted(2) if verdict == "accepted" else refused(verdict)
    planted = {
        "message": f"line 1: {SECRET}",
        "baseline": SECRET,
        "speedups": {SECRET: 2},
        "kernels": [KernelTime(name=SECRET, own=True, launches=1, time_us=1)],
        "extensions": [Extension(name=SECRET, headers="real", reason=SECRET, cached=True)],
        "cases": [case.model_copy(update={"parameters": {SECRET: 1}}) for case in result.cases],
        "cached": True,
        "cached_from": SECRET,
        "phases": Phases(build_s=1),
        "own_share": 1,
        "host_us": 1,
        "passes": Passes(**dict.fromkeys(Passes.model_fields, 1)),
        "failed_case": FailedCase(index=1),
        "output": SECRET,
        "small_sizes": {SECRET: 1},
        "notes": [SECRET],
        "diagnosis": Diagnosis(text=SECRET),
        **dict.fromkeys(["loaded", "decoy", "memory_fault"], True),
        "degenerate": job.request.reference
        is None,  # KernelGYM's routes would give only that as the message.
    }
    if job.request.reference:
        planted |= {"problem_version": SECRET, "ranked": False}
    return WorkerResult(**dict(result) | planted, extracted_code=SECRET)


def plant(api, token):
    """Stores every verdict, for a named and a private problem.

    Returns the ids that each kind of path takes.
    """
    own = {"source": f"{SECRET} = 1", "tags": [SECRET], "metadata": {SECRET: SECRET}}
    requests = [own | {"problem": "mixed_gemm"}, own | {"reference": f"# {SECRET}", "entry": SECRET}]
    with Client(api.url, token) as ann:
        batch = ann.submit_batch([*requests * len(Verdict), {SECRET: 1}, own | {"problem": SECRET}]).id
        verdicts = iter([verdict for verdict in Verdict for _ in requests])
        api.work(lambda job: with_secrets(next(verdicts) if job.id == job.submission_id else "accepted", job))
        api.rescored(lambda job: with_secrets("runtime_error", job), verdict="runtime_error")
        task = {"task_id": "task", "reference_code": f"# a {SECRET}", "kernel_code": f"# a {SECRET}"}
        api.service.long_polls.release_all()
        api.post("/evaluate", json=task, headers=bearer(token))
        api.work(lambda job: with_secrets("compile_error", job))
        ann.cancel(ann.submit(requests[1]).id)
        api.take(ann.submit(requests[1]).id)
        ann.submit(requests[1])
        sent = list(ann.submissions())
        assert {one.result.verdict for one in sent if one.result} == set(Verdict)
        evaluations = [one.id for own in sent for one in ann.history(own.id).evaluations]
    named = {"nothing": [""], "problem": ["mixed_gemm"], "task": ["task"], "file": ["live.js"]}
    return named | {"batch": [batch], "submission": [one.id for one in sent], "evaluation": evaluations}


def paths_with_the_secret(api, token, named):
    assert routes_of(api.app) == set(ALLOWED), "Each route needs a rule in route_rules.py."
    found = set()
    for method, path in (route for route, roles in ALLOWED.items() if roles & USERS - {"maintainer"}):
        assert path in KIND_OF, f"Say in NAMED_BY what {path} names."
        queries = ["", "?source=true", *(["?format=csv"] if KIND_OF[path] in ("problem", "nothing") else [])]
        for url in (path.format(name) + query for name in named[KIND_OF[path]] for query in queries):
            if SECRET in api.request(method, url, headers=bearer(token)).text:
                found.add(path)
    return found


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    tokens = {"maintainer_token": "keeper", "token": "common", "submitter_tokens": "cy:cys"}
    with started(tmp_path_factory.mktemp("privacy"), **tokens) as api:
        keys = {name: api.client.create_key(name).secret for name in ("ann", "bo")}
        yield api, keys | {"cy": "cys", "common": "common"}, plant(api, keys["ann"])


@pytest.mark.parametrize("viewer", ["bo", "cy", "common"], ids=["a key", "a named token", "the common token"])
@pytest.mark.slow
def test_another_team_finds_the_secret_in_no_route_page_or_export(planted, viewer):
    api, tokens, named = planted
    assert paths_with_the_secret(api, tokens[viewer], named) == set()
    for query in (f"tag={SECRET}", f"version={SECRET}"):  # A match would confirm a guess.
        assert api.get(f"/v1/submissions?{query}", headers=bearer(tokens[viewer])).json()["items"] == []
        assert api.get(f"/v1/export?{query}", headers=bearer(tokens[viewer])).text == ""
        assert api.get(f"/v1/submissions?{query}", headers=bearer(tokens["ann"])).json()["items"]


def test_its_owner_finds_it_wherever_a_submission_is_shown(planted):
    api, tokens, named = planted
    reading = {kind: names[-1:] for kind, names in named.items()} | {
        "batch": ["none"]
    }  # It could resume that.
    assert paths_with_the_secret(api, tokens["ann"], reading) == {
        *"/v1/submissions /v1/export /v1/evaluations/{}".split(),
        *f"{NAMED_BY['submission']} {NAMED_BY['task']}".split(),
    }
    assert SECRET in api.get(f"/v1/batches/{named['batch'][0]}", headers=bearer(tokens["ann"])).text


def test_the_public_fields_are_shown_and_no_other_says_anything(planted):
    api, tokens, _ = planted
    with Client(api.url, tokens["ann"]) as ann, Client(api.url, tokens["bo"]) as bo:
        whole, public = (
            next(client.submissions(source=True, verdict="accepted", problem="mixed_gemm"))
            for client in (ann, bo)
        )
    for own, others, name in ((whole, public, "Submission"), (whole.result, public.result, "Result")):
        shown, withheld = map(str.split, RULES[name])
        assert all(getattr(own, field) == getattr(others, field) for field in shown if field != "result")
        assert all(getattr(own, field) for field in withheld), "Plant something in each."
        assert [field for field in withheld if getattr(others, field)] == ["message"] * (name == "Result")


def test_each_field_has_a_rule():
    models = {
        name: getattr(kerneljudge, name, None) or getattr(kerneljudge.models.evaluations, name)
        for name in RULES
    }
    for name, model in models.items():
        assert issubclass(model, BaseModel)
        assert set(model.model_fields) == set(" ".join(RULES[name]).split()), f"Is {name}'s new field public?"
        for field in RULES[name][0].split():
            inner = set(re.findall(r"kerneljudge[\w.]*\.(\w+)", str(model.model_fields[field].annotation)))
            assert inner <= {*RULES, "Verdict", "Status", "BatchStatus", "Purpose", "Ruling", "Unranked"}, (
                name,
                field,
            )


def test_each_token_has_its_own_idempotency_keys(tmp_path):
    tokens = {"maintainer_token": "keeper", "token": "common", "submitter_tokens": "ann:anns,bo:bos"}
    with started(tmp_path, **tokens) as api:
        for token in ("anns", "bos", "common", "keeper"):
            with Client(api.url, token) as client:
                request = REQUEST | {"source": token}
                assert len({client.submit(request, idempotency_key="1").id for _ in range(2)}) == 1
                assert len({client.submit_batch([request], idempotency_key="1").id for _ in range(2)}) == 1


def test_a_job_names_the_team_whose_caches_it_may_use(tmp_path):
    with started(tmp_path, maintainer_token="keeper", submitter_tokens="cy:cys") as api:
        for token in (api.client.create_key("ann", team="vision").secret, "cys"):
            api.post("/v1/submissions", json=REQUEST, headers=bearer(token))
        jobs = api.work(lambda job: WRONG)
        assert {job.request.submitter: job.team for job in jobs} == {"ann": "vision", "cy": "cy"}
        teams = []
        api.rescored(lambda job: teams.append(job.team) or WRONG, everything=True)
        assert teams == ["vision", "cy"]
