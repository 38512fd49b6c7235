"""The wait for a confined process to report that it has started."""

from kerneljudge_sandbox.ipc.candidate_messages import DONE
from kerneljudge_sandbox.ipc.channel import ChannelClosed
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess, SandboxFailure, deadline_after

START_TIMEOUT_S = 120


def await_ready(process: ConfinedProcess, name: str) -> None:
    """Wait until the process is ready. It has run no untrusted code yet, so any failure is ours."""
    try:
        process.channel.receive(DONE, deadline_after(START_TIMEOUT_S, f"starting the {name}"))
    except ChannelClosed:
        raise SandboxFailure(f"the {name} {process.wait_for_exit().describe()}") from None
