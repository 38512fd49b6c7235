"""A confined process that proves the device works under a policy, and reports what it runs on."""

import platform

import torch
import triton

from kerneljudge_sandbox.channel import Channel
from kerneljudge_sandbox.protocol import PREPARE, Versions
from kerneljudge_sandbox.timers import open_timer


def main(channel: Channel) -> None:
    prepare = channel.receive(PREPARE)
    total, _ = open_timer(prepare.device).time(lambda: torch.arange(100, device=prepare.device).sum())
    if total.item() != 4950:
        raise RuntimeError(f"the device added the numbers below 100 to {total.item()}")
    versions = {"python": platform.python_version(), "torch": torch.__version__, "triton": triton.__version__}
    if prepare.device == "cuda":
        versions["cuda"] = str(torch.version.cuda)
    channel.send(Versions(versions=versions))
