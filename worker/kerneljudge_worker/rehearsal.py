"""Calls of almost no work, by a harness that has seen no submission. If they fail, the fault is ours."""

import contextlib
import statistics
from collections.abc import Iterator

from kerneljudge_sandbox.launcher import SandboxFailure
from kerneljudge_worker.host import Host
from kerneljudge_worker.lease import Tenant
from kerneljudge_worker.outcomes import Refusal
from kerneljudge_worker.referee.protocol import Handling, Reading, TimeHandling
from kerneljudge_worker.referee_link import RefereeFailure
from kerneljudge_worker.rounds import Rounds
from kerneljudge_worker.rules import Rules
from kerneljudge_worker.spares import Pair

_AUDITED_CALLS = 16
_ROUND_TRIPS = 3


def round_trip_us(rounds: Rounds) -> float:
    with _our_own_work():
        return statistics.median(rounds.rehearse(1, "timed").ran.times_us[0] for _ in range(_ROUND_TRIPS))


def prepare_audits(rounds: Rounds) -> None:
    """The first audit maps memory, which has to wait for the driver while other processes start."""
    with _our_own_work():
        rounds.rehearse(1, "audited")


def empty_audit(rounds: Rounds) -> tuple[list[Reading], Handling]:
    with _our_own_work():
        readings = rounds.rehearse(_AUDITED_CALLS, "audited").passed.readings
        return readings, rounds.referee.ask(TimeHandling(), Handling)


def empty_audit_afresh(host: Host, tenant: Tenant, rules: Rules) -> tuple[list[Reading], Handling]:
    with tenant.clock.rehearsing(), Pair.start(host) as pair:
        return empty_audit(Rounds(pair, host, tenant, rules))


@contextlib.contextmanager
def _our_own_work() -> Iterator[None]:
    try:
        yield
    except (Refusal, RefereeFailure) as error:
        raise SandboxFailure(f"the rehearsal failed: {error}") from None
