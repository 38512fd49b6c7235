"""HTTP calls to the API, with its errors turned into ours."""

from typing import Any

import httpx

from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable

_TIMEOUT_S = 30
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Transport:
    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise KernelJudgeError(f"The service's URL must start with http:// or https://, not {url!r}.")
        self._url = url
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            is_local = httpx.URL(url).host in _LOOPBACK  # A proxy in the environment cannot reach it.
            self._http = httpx.Client(base_url=url, headers=headers, trust_env=not is_local)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise KernelJudgeError(f"The service's URL or token is not valid: {error}") from error

    def call(self, method: str, path: str, *, wait_s: float = 0, **options: Any) -> httpx.Response:
        """`wait_s` is how long the service may hold the request; `options` are httpx's."""
        if wait_s:
            options["params"] = {**options.get("params", {}), "wait": wait_s}
        try:
            response = self._http.request(method, path, timeout=wait_s + _TIMEOUT_S, **options)
        except httpx.TransportError as error:
            raise ServiceUnreachable(
                f"No answer from {self._url} ({error}). Start one with `kerneljudge serve`, "
                "or name another with --url or KERNELJUDGE_URL."
            ) from error
        if not response.is_success:
            raise RequestRefused(response.status_code, _detail(response))
        if response.content and "json" not in response.headers.get("Content-Type", ""):
            raise ServiceUnreachable(f"What answers at {self._url} is not a kerneljudge service.")
        return response

    def close(self) -> None:
        self._http.close()


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return f"{response.url} answered {response.status_code} {response.reason_phrase}."
