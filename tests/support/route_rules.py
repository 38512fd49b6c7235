"""The roles that may call each route."""

import re

from fastapi.routing import iter_route_contexts

from kerneljudge_api.web.routes import jobs

ANYBODY = {"none", "wrong", "revoked", "common", "submitter", "maintainer", "worker"}
USERS, MAINTAINERS, WORKERS = {"common", "submitter", "maintainer"}, {"maintainer"}, {"worker"}
RULES = [
    (ANYBODY, "GET", "/healthz /health /openapi.json /docs /static/{} /login"),
    (ANYBODY, "POST", "/logout /login"),
    (ANYBODY, "HEAD", "/openapi.json"),
    (USERS, "GET", "/ /problems/{} /boards/{} /overall /submissions /submissions/{} /queue /metrics"),
    (USERS, "GET", "/status/{} /results/{} /v1/problems /v1/problems/{} /v1/records/{} /v1/queue /v1/export"),
    (USERS, "GET", "/v1/leaderboards /v1/leaderboards/{} /v1/batches/{} /v1/evaluations/{}"),
    (USERS, "GET", "/v1/submissions /v1/submissions/{} /v1/submissions/{}/history"),
    (USERS, "POST", "/evaluate /v1/submissions /v1/batches /v1/batches/{}/resume"),
    (USERS, "DELETE", "/v1/submissions/{} /v1/batches/{}"),
    (MAINTAINERS, "GET", "/v1/rescores /v1/rescores/{} /v1/keys /v1/actions"),
    (MAINTAINERS, "POST", "/v1/rescores /v1/rescores/{}/publish /v1/rescores/{}/rollback"),
    (MAINTAINERS, "POST", "/v1/submissions/{}/disqualify /v1/submissions/{}/reinstate"),
    (MAINTAINERS, "POST", "/v1/evaluations/{}/replay /v1/keys /v1/keys/{}/quota /v1/prune"),
    (MAINTAINERS, "DELETE", "/v1/rescores/{} /v1/keys/{} /v1/problems/{}"),
    (MAINTAINERS, "PUT", "/v1/problems /v1/problems/{}"),
    (WORKERS, "GET", "/v1/jobs/greeting"),
    (WORKERS, "POST", "/v1/jobs/heartbeat /v1/jobs/next"),
    (WORKERS, "POST", "/v1/jobs/start /v1/jobs/outcome"),
]
ALLOWED = {(method, path): roles for roles, method, paths in RULES for path in paths.split()}


def routes_of(app):
    """Returns the application's routes as (method, path), with `{}` for each parameter."""
    found = iter_route_contexts(app.routes)
    return {
        (method, re.sub(r"{.*?}", "{}", route.path)) for route in found for method in route.methods
    } | set(jobs.ROUTES)
