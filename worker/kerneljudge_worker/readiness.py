"""Waiting for a confined process to say that it has started."""

from kerneljudge_sandbox.ipc.candidate_messages import DONE
from kerneljudge_sandbox.ipc.channel import ChannelClosed
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess, SandboxFailure, within

START_S = 120


def await_ready(process: ConfinedProcess, name: str) -> None:
    """Until it is ready a process has seen no stranger's code, so any failure is ours."""
    try:
        process.channel.receive(DONE, within(START_S, f"starting the {name}"))
    except ChannelClosed:
        raise SandboxFailure(f"the {name} {process.ending().describe()}") from None
