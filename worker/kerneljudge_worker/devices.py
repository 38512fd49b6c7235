"""Finding GPUs and reading their clocks, through NVML: unlike CUDA, it holds no context on the card."""

import contextlib
import os
from dataclasses import dataclass

import psutil
import pynvml

from kerneljudge.errors import KernelJudgeError

_THROTTLE_REASONS = {
    0x04: "power_cap",
    0x08: "slowdown",
    0x20: "thermal",
    0x40: "thermal",
    0x80: "power_brake",
}


@dataclass(frozen=True)
class Clocks:
    sm_mhz: int
    throttled_by: frozenset[str]


@dataclass(frozen=True)
class Memory:
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class Use:
    """None is what the driver does not say."""

    processes: int = 0
    utilisation: float | None = None
    memory_bytes: int | None = None


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str

    def memory(self) -> Memory:
        found = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(self.uuid))
        return Memory(total_bytes=found.total, free_bytes=found.free)

    def use(self) -> Use:
        processes, utilisation, memory_bytes = 0, None, None
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            with contextlib.suppress(pynvml.NVMLError):
                processes = len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
            with contextlib.suppress(pynvml.NVMLError):
                utilisation = min(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100, 1)
            memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).used
        return Use(processes, utilisation, memory_bytes)

    @property
    def architecture(self) -> str:
        """As `TORCH_CUDA_ARCH_LIST` spells it. The suffix adds the chip's own instructions, such as wgmma."""
        return "{}.{}".format(*self.capability) + ("a" if self.capability in ((9, 0), (10, 0)) else "")

    def clocks(self) -> Clocks | None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            mask = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
            sm_mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        except pynvml.NVMLError:
            return None
        return Clocks(sm_mhz, frozenset(name for bit, name in _THROTTLE_REASONS.items() if mask & bit))


def memory_of(gpu: Gpu | None) -> Memory:
    """The host's own stands in for that of a GPU that shares it, and so reports none."""
    with contextlib.suppress(pynvml.NVMLError):
        if gpu is not None:
            return gpu.memory()
    host = psutil.virtual_memory()
    return Memory(total_bytes=host.total, free_bytes=host.available)


def find_gpus() -> list[Gpu]:
    """Those that `CUDA_VISIBLE_DEVICES` allows, with indices counted as `nvidia-smi` counts them."""
    try:
        pynvml.nvmlInit()
        gpus = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    return [
        gpu
        for wanted in map(str.strip, visible.split(","))
        for index, gpu in enumerate(gpus)
        if wanted == str(index) or (wanted.startswith("GPU-") and gpu.uuid.startswith(wanted))
    ]


def choose_devices(device: str) -> list[Gpu | None]:
    """One entry for each worker that this host should run; None stands for the CPU."""
    gpus = [] if device == "cpu" else find_gpus()
    if device == "cuda" and not gpus:
        raise KernelJudgeError("No NVIDIA GPU was found. Use --device cpu, or see `kerneljudge doctor`.")
    return [*gpus] or [None]


def _describe(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        capability=(major, minor),
        driver=pynvml.nvmlSystemGetDriverVersion(),
    )
