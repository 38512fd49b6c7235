"""The `keys` and `actions` commands.

They go through a service if a URL is set, and otherwise work on this host's database. The API's modules are
imported late, to keep the other commands' start quick.
"""

import contextlib
import getpass
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from kerneljudge._client.api_call import validated
from kerneljudge._client.sync import Client
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.keys import Key, KeyList, KeyRequest, Quota, Role
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, out, print_json, printable, table

if TYPE_CHECKING:
    from kerneljudge_api.db.transactions import Transaction

T = TypeVar("T")

app = typer.Typer(no_args_is_help=True, help="Create, list, limit and revoke keys.")

_Id = Annotated[str, typer.Argument(metavar="ID", help="The key's id, as `keys list` shows it.")]
_PerMinute = Annotated[int | None, typer.Option(min=0, help="Submissions per minute. 0 is no limit.")]
_MaxQueued = Annotated[int | None, typer.Option(min=0, help="Submissions waiting at once. 0 is no limit.")]
_GpuS = Annotated[int | None, typer.Option(min=0, help="Seconds of GPU time per day. 0 is no limit.")]
_Reads = Annotated[int | None, typer.Option(min=0, help="GET requests per minute. 0 is no limit.")]


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The submitter's name for everything sent with the key.")],
    role: Annotated[Role, typer.Option(help="What the key may do.")] = Role.SUBMITTER,
    team: Annotated[
        str | None, typer.Option(help="The team whose share of the workers it uses. By default, NAME.")
    ] = None,
    per_minute: _PerMinute = None,
    max_queued: _MaxQueued = None,
    gpu_s_per_day: _GpuS = None,
    reads_per_minute: _Reads = None,
    data: options.Data = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Create a key, and print its secret. The secret is shown only this once."""
    from kerneljudge_api.auth import keys

    limits = _limits(
        per_minute=per_minute,
        max_queued=max_queued,
        gpu_s_per_day=gpu_s_per_day,
        reads_per_minute=reads_per_minute,
    )
    request = validated(KeyRequest, {"name": name, "role": role, "team": team, **limits})
    key = _run(
        data,
        url,
        lambda api: api.create_key(**request.model_dump(exclude_none=True)),
        lambda tx: keys.create(tx, request),
    )
    if as_json:
        return print_json(key)
    notes.print(
        f"The {key.role}'s key {key.id}, for {key.name}. Its secret is not shown again.", soft_wrap=True
    )
    return print(key.secret)


@app.command("list")
def list_keys(data: options.Data = None, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Show all keys, without their secrets."""
    from kerneljudge_api.auth import keys

    found = _run(data, url, lambda api: api.keys(), lambda tx: keys.list_all(tx.db))
    if as_json:
        return print_json(KeyList(items=found))
    return _print_keys(found) if found else out.print("There are no keys.")


@app.command()
def limit(
    key_id: _Id,
    per_minute: _PerMinute = None,
    max_queued: _MaxQueued = None,
    gpu_s_per_day: _GpuS = None,
    reads_per_minute: _Reads = None,
    data: options.Data = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Change a key's quotas. Those that are not given stay as they are."""
    from kerneljudge_api.auth import keys

    limits = _limits(
        per_minute=per_minute,
        max_queued=max_queued,
        gpu_s_per_day=gpu_s_per_day,
        reads_per_minute=reads_per_minute,
    )
    quota = validated(Quota, limits)
    key = _run(
        data,
        url,
        lambda api: api.set_quota(key_id, **limits),
        lambda tx: keys.set_quota(tx, key_id, quota),
    )
    return print_json(key) if as_json else _print_keys([key])


@app.command()
def revoke(
    key_id: _Id,
    cancel: Annotated[bool, typer.Option("--cancel", help="Also cancel its unfinished submissions.")] = False,
    data: options.Data = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Revoke a key permanently. It stops working within a second."""
    from kerneljudge_api.auth import keys

    key = _run(
        data,
        url,
        lambda api: api.revoke_key(key_id, cancel=cancel),
        lambda tx: keys.revoke(tx, key_id, cancel=cancel),
    )
    return print_json(key) if as_json else _print_keys([key])


def actions(
    count: Annotated[int, typer.Option("--limit", min=1, max=1000, help="How many to show.")] = 50,
    data: options.Data = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what maintainers have done, the newest first."""
    from kerneljudge_api.auth import action_log

    page = _run(
        data, url, lambda api: api.actions(limit=count), lambda tx: action_log.page(tx.db, None, count)
    )
    if as_json:
        return print_json(page)
    for entry in page.items:
        line = f"{entry.at:%Y-%m-%d %H:%M:%S} UTC  {entry.by}  {entry.action} {entry.target}  {entry.detail}"
        out.print(printable(line).rstrip(), soft_wrap=True)
    return None if page.items else out.print("No maintainer has done anything.")


def _limits(**given: int | None) -> dict[str, Any]:
    """Returns the quotas that were given, with 0 turned into None, which means no limit."""
    return {name: value or None for name, value in given.items() if value is not None}


def _run(
    data: Path | None,
    url: str | None,
    via_service: Callable[[Client], T],
    on_database: "Callable[[Transaction], T]",
) -> T:
    """Runs an operation through the service, if one is named, or else directly on the database."""
    if data and url:
        raise KernelJudgeError("Give either --data or --url.")
    if data is None and options.has_service_url(options.load_settings(url=url)):
        with options.make_client(url, as_maintainer=True) as client:
            return via_service(client)
    with _transaction(data) as tx:
        return on_database(tx)


@contextlib.contextmanager
def _transaction(data: Path | None) -> "Iterator[Transaction]":
    """Opens a write on this host's database, which the action log attributes to the current user."""
    from kerneljudge_api.db.engine import explain_open_errors, open_database, write_transaction
    from kerneljudge_api.db.transactions import Transaction

    settings, user = options.load_settings(data_dir=data), "a user"
    with contextlib.suppress(KeyError, OSError):
        user = getpass.getuser()
    engine = open_database(settings)
    try:
        with explain_open_errors(settings), write_transaction(engine) as db:
            yield Transaction(db, actor=f"{user}, on the database")
    finally:
        engine.dispose()


def _print_keys(keys: list[Key]) -> None:
    rows = table("Key", "Name", "Role", "Team", "Quotas", "GPU s", numeric=range(5, 6))
    for key in keys:
        limits = {"a minute": key.per_minute, "queued": key.max_queued, "GPU s a day": key.gpu_s_per_day}
        limits["reads a minute"] = key.reads_per_minute
        quotas = ", ".join(f"{count:,} {unit}" for unit, count in limits.items() if count)
        role = f"{key.role}, revoked" if key.revoked_at else key.role
        rows.add_row(key.id, key.name, role, key.team, quotas or "-", f"{key.gpu_s_used:,.0f}")
    out.print(rows)
