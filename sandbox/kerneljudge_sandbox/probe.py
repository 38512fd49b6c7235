"""A confined process that proves the device works under a policy, and reports what it runs on."""

import platform

import torch
import triton

from kerneljudge_sandbox.candidate.trace.gpu import GpuWatcher
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE, Peaks, Versions
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.timers import open_timer


def main(channel: Channel) -> None:
    prepare = channel.receive(SET_UP_DEVICE)
    timer = open_timer(prepare.device)
    if prepare.device == "cuda":
        GpuWatcher(timer)  # Raises if kernels cannot be watched here.
    answers, _ = timer.time(lambda: _known_kernels(prepare.device))
    if not all(map(torch.equal, (answer.cpu() for answer in answers), _known_kernels("cpu"))):
        raise RuntimeError("the device gives wrong answers")
    versions = {"python": platform.python_version(), "torch": torch.__version__, "triton": triton.__version__}
    if prepare.device == "cuda":
        versions["cuda"] = str(torch.version.cuda)
    channel.send(Versions(versions=versions, peaks=_peaks() if prepare.device == "cuda" else None))


def _known_kernels(device: str) -> list[torch.Tensor]:
    """Whole numbers, which every device computes exactly. On a GPU the product uses the tensor cores."""
    numbers = torch.arange(1 << 18, device=device)
    square = (numbers[: 1 << 14] % 7 - 3).view(128, 128).to(torch.half if device == "cuda" else torch.float)
    return [(numbers * numbers % 1009).sum(), (square @ square).long()]


def _peaks() -> Peaks:
    def figure(name: str) -> int:
        attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cuda.cuDeviceGetAttribute(attribute, checked(cuda.cuCtxGetDevice()))))

    # Twice the rate of the narrowest type, for methods such as Winograd's that save operations.
    per_clock = 16384 if figure("COMPUTE_CAPABILITY_MAJOR") < 10 else 65536
    cycles_per_us = figure("MULTIPROCESSOR_COUNT") * figure("CLOCK_RATE") / 1000
    return Peaks(
        flops_per_us=per_clock * cycles_per_us,
        bytes_per_us=2 * figure("MEMORY_CLOCK_RATE") / 1000 * figure("GLOBAL_MEMORY_BUS_WIDTH") / 8 or 1e12,
        cache_bytes=figure("L2_CACHE_SIZE"),
        cycles_per_us=cycles_per_us,
    )
