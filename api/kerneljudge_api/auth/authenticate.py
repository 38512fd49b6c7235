"""Who is let in: loading the token settings as keys, and matching a request's secret to a key and a role."""

from collections.abc import Mapping

from fastapi import HTTPException
from pydantic import SecretStr

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.keys import SECRET, Role
from kerneljudge.settings import Settings
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.key_set import Credential, KeySet, digest_of
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.queue.lanes import Account


def load_tokens(settings: Settings) -> KeySet:
    """Returns the tokens of the settings as keys. A submitter's own token gives it a team of its name."""
    tokens = [
        (token, Credential(Role.SUBMITTER, name, Account(team=name)))
        for name, token in settings.submitter_tokens.items()
    ]
    shared = {
        Role.SUBMITTER: settings.token,
        Role.MAINTAINER: settings.maintainer_token,
        Role.WORKER: settings.worker_token,
    }
    tokens += [(token, Credential(role)) for role, setting in shared.items() if (token := as_token(setting))]
    valid = {digest_of(token.get_secret_value()): credential for token, credential in tokens}
    if len(valid) < len(tokens):
        raise KernelJudgeError(
            "Each token must differ from the rest and from KERNELJUDGE_WORKER_TOKEN, which sets verdicts."
        )
    return KeySet(valid, frozenset(settings.submitter_tokens))


def as_token(setting: SecretStr | None) -> SecretStr | None:
    """Returns the setting, unless it has the form of a stored key's secret.

    Clients keep their keys in the same environment variables, and a key that was also loaded as a token
    could never be revoked.
    """
    return None if setting is None or SECRET.fullmatch(setting.get_secret_value()) else setting


def identify_user(
    keys: KeySet, secret: str | None, settings: Settings, challenge: Mapping[str, str]
) -> Caller:
    """Returns the user who has that secret. Otherwise raises 403, or 401 with the headers `challenge`.

    While no key is required, a caller without one is let in: as a submitter if there is a maintainers' token,
    and otherwise as a maintainer. The route must then check that the request is local.
    """
    credential = keys.find(secret)
    if credential and credential.role is not Role.WORKER:
        return Caller(credential, settings.source_visibility, keys.reserved_names)
    if credential and credential.key_id:
        raise Forbidden("This is a worker's key. It opens the routes under /v1/jobs, and no other.")
    has_maintainers = Role.MAINTAINER in keys.roles
    if keys.is_key_required or (has_maintainers and secret is not None):
        raise _unauthorised(secret, "KERNELJUDGE_TOKEN", challenge)
    keyless = Credential(Role.SUBMITTER if has_maintainers else Role.MAINTAINER)
    return Caller(keyless, settings.source_visibility, keys.reserved_names, is_keyless=True)


def identify_worker(keys: KeySet, secret: str | None, challenge: Mapping[str, str]) -> Credential:
    """Returns the worker's key that has that secret. Otherwise raises, as `identify_user` does."""
    credential = keys.find(secret)
    if credential and credential.role is Role.WORKER:
        return credential
    if credential and credential.key_id:
        raise Forbidden(f"This is a {credential.role}'s key, and the route is for workers.")
    raise _unauthorised(secret, "KERNELJUDGE_WORKER_TOKEN", challenge)


def _unauthorised(secret: str | None, variable: str, challenge: Mapping[str, str]) -> HTTPException:
    cause = "missing" if secret is None else "wrong, or revoked"
    is_basic = "Basic" in challenge["WWW-Authenticate"]
    how = "as the password" if is_basic else "as 'Authorization: Bearer TOKEN'"
    return HTTPException(
        401, f"The token is {cause}. Send your key, the value of {variable}, {how}.", dict(challenge)
    )
