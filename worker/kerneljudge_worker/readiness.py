"""Waiting for a confined process to say that it has started."""

from kerneljudge_sandbox.channel import ChannelClosed
from kerneljudge_sandbox.launcher import Confined, SandboxFailure, within
from kerneljudge_sandbox.protocol import DONE

START_S = 120


def await_ready(process: Confined, name: str) -> None:
    """Until it is ready a process has seen no stranger's code, so any failure is ours."""
    try:
        process.channel.receive(DONE, within(START_S, f"starting the {name}"))
    except ChannelClosed:
        raise SandboxFailure(f"the {name} {process.ending().describe()}") from None
