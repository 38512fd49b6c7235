"""Calls of almost no work, by a harness that has seen no submission. If they fail, the fault is ours."""

import contextlib
import statistics
from collections.abc import Iterator

from kerneljudge_sandbox.ipc.referee_messages import Handling, Reading, TimeHandling
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.process_pool import Pair
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.rules import Rules
from kerneljudge_worker.rounds.runner import Rounds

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


def empty_audit_afresh(
    host: ProcessFactory, device_handle: DeviceHandle, rules: Rules
) -> tuple[list[Reading], Handling]:
    with device_handle.clock.rehearsing(), Pair.start(host) as pair:
        return empty_audit(Rounds(pair, host, device_handle, rules))


@contextlib.contextmanager
def _our_own_work() -> Iterator[None]:
    try:
        yield
    except (Refusal, RefereeFailure) as error:
        raise SandboxFailure(f"the rehearsal failed: {error}") from None
