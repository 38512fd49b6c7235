"""The probe: a confined process that checks that the device works, and reports its versions and peak rates.

The worker runs it at start, under each policy that it considers. It runs only our code, so its report is
trusted.
"""

import platform

import torch
import triton

from kerneljudge_sandbox.candidate.profiling.gpu import GpuProfiler
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.ipc.probe_messages import DeviceProbed, PeakRates
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.timers import open_timer


def main(channel: Channel) -> None:
    set_up = channel.receive(SET_UP_DEVICE)
    timer = open_timer(set_up.device)
    if set_up.device == "cuda":
        GpuProfiler(timer)  # Raises if kernels cannot be profiled here.
    answers, _ = timer.time(lambda: _known_kernels(set_up.device))
    if not all(map(torch.equal, (answer.cpu() for answer in answers), _known_kernels("cpu"))):
        raise RuntimeError("the device gives wrong answers")
    versions = {"python": platform.python_version(), "torch": torch.__version__, "triton": triton.__version__}
    if set_up.device == "cuda":
        versions["cuda"] = str(torch.version.cuda)
    channel.send(DeviceProbed(versions=versions, peaks=_peaks() if set_up.device == "cuda" else None))


def _known_kernels(device: str) -> list[torch.Tensor]:
    """Run two kernels on whole numbers, which every device computes exactly.

    On a GPU the matrix product uses the tensor cores.
    """
    numbers = torch.arange(1 << 18, device=device)
    square = (numbers[: 1 << 14] % 7 - 3).view(128, 128).to(torch.half if device == "cuda" else torch.float)
    return [(numbers * numbers % 1009).sum(), (square @ square).long()]


def _peaks() -> PeakRates:
    """Upper bounds on the GPU's rates, from its attributes."""

    def attribute_of(name: str) -> int:
        attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cuda.cuDeviceGetAttribute(attribute, checked(cuda.cuCtxGetDevice()))))

    # Operations per clock: twice the narrowest type's rate, since methods such as Winograd's save operations.
    per_clock = 16384 if attribute_of("COMPUTE_CAPABILITY_MAJOR") < 10 else 65536
    cycles_per_us = attribute_of("MULTIPROCESSOR_COUNT") * attribute_of("CLOCK_RATE") / 1000
    return PeakRates(
        flops_per_us=per_clock * cycles_per_us,
        bytes_per_us=2
        * attribute_of("MEMORY_CLOCK_RATE")
        / 1000
        * attribute_of("GLOBAL_MEMORY_BUS_WIDTH")
        / 8
        or 1e12,
        cache_bytes=attribute_of("L2_CACHE_SIZE"),
        cycles_per_us=cycles_per_us,
    )
