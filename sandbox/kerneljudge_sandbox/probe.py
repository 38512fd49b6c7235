"""The probe: a confined process that checks that the device works, and reports its versions and peak rates.

The worker runs it at start, under each policy that it considers. It runs only our code, so its report is
trusted.
"""

import platform

import torch
import triton

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.profiling.gpu import GpuProfiler
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.ipc.probe_messages import DeviceProbed, PeakRates
from kerneljudge_sandbox.runtime.cuda_driver import device_attribute, peak_bytes_per_us
from kerneljudge_sandbox.runtime.output_sharing import OutputExporter, import_blocks
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream


def main(channel: Channel) -> None:
    set_up = channel.receive(SET_UP_DEVICE)
    if set_up.device == "cuda":
        stream = GpuStream()
        torch_internals.use_expandable_segments()
        GpuProfiler(stream, KernelOwnership(CodeOrigins()))  # Raises if kernels cannot be profiled here.
        _try_sharing_an_output()
    answers = _known_kernels(set_up.device)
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


def _try_sharing_an_output() -> None:
    """Raise unless an output can be read through an export, or every time would include a copy."""
    output, exporter = torch.arange(256, device="cuda").to(torch.uint8), OutputExporter()
    exporter.offset_of(output)
    mapping, offset = import_blocks(None, exporter.export(0)), exporter.offset_of(output)
    if mapping is None or offset is None or not torch.equal(mapping.span(offset, len(output)), output):
        raise RuntimeError("torch's memory cannot be shared between processes")


def _peaks() -> PeakRates:
    """Upper bounds on the GPU's rates, from its attributes."""
    cycles_per_us = device_attribute("MULTIPROCESSOR_COUNT") * device_attribute("CLOCK_RATE") / 1000
    return PeakRates(bytes_per_us=peak_bytes_per_us(), cycles_per_us=cycles_per_us)
