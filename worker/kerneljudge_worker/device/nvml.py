"""GPU discovery and monitoring through NVML, which unlike CUDA holds no context on the GPU."""

import contextlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import psutil
import pynvml

from kerneljudge.errors import KernelJudgeError
from kerneljudge_worker.host_share import HostShare, host_share

_log = logging.getLogger(__name__)

_DEVICES = Path("/dev")
_DRIVER_FILES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-caps", "dxg")  # The last is WSL2's.
_CPU_HINT = "To judge on the CPU instead, use --device cpu."
_THROTTLE_REASONS = {
    0x04: "power_cap",
    0x08: "slowdown",
    0x20: "thermal",
    0x40: "thermal",
    0x80: "power_brake",
}


@dataclass(frozen=True)
class GpuClocks:
    """One reading of a GPU's clock, with the reasons why it is lowered."""

    sm_mhz: int
    throttled_by: frozenset[str]


@dataclass(frozen=True)
class DeviceMemory:
    """The size of a device's memory, and how much of it is free."""

    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class GpuUsage:
    """One reading of a GPU's load. A field is None if the driver does not report it."""

    processes: int = 0
    utilisation: float | None = None
    memory_bytes: int | None = None


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA GPU of this host."""

    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str
    minor: int | None = None
    """The number of its device file. WSL2 has none."""

    @property
    def device_files(self) -> list[Path]:
        """The files that a process must open to use this GPU, and none of another GPU's."""
        own = [] if self.minor is None else [f"nvidia{self.minor}"]
        return [_DEVICES / name for name in (*_DRIVER_FILES, *own)]

    def allows_several_processes(self) -> bool:
        """Return False if the GPU is known to be in an exclusive compute mode."""
        with contextlib.suppress(pynvml.NVMLError):
            mode = pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(self.uuid))
            return bool(mode == pynvml.NVML_COMPUTEMODE_DEFAULT)
        return True

    def memory(self) -> DeviceMemory:
        found = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(self.uuid))
        return DeviceMemory(total_bytes=found.total, free_bytes=found.free)

    def use(self) -> GpuUsage:
        processes, memory_bytes = 0, None
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            with contextlib.suppress(pynvml.NVMLError):
                processes = len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
            memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).used
        return GpuUsage(processes, self.utilisation(), memory_bytes)

    def utilisation(self) -> float | None:
        """Return the share of the last moments in which a kernel ran, if the driver reports it."""
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            return float(min(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100, 1))
        return None

    @property
    def architecture(self) -> str:
        """Its name in `TORCH_CUDA_ARCH_LIST`. The suffix adds the chip's own instructions, such as wgmma."""
        return "{}.{}".format(*self.capability) + ("a" if self.capability >= (9, 0) else "")

    def clocks(self) -> GpuClocks | None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            mask = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
            sm_mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        except pynvml.NVMLError:
            return None
        return GpuClocks(sm_mhz, frozenset(name for bit, name in _THROTTLE_REASONS.items() if mask & bit))


def memory_of(gpu: Gpu | None) -> DeviceMemory:
    """Return the GPU's memory, or the host's for the CPU and for a GPU that shares it and reports none."""
    with contextlib.suppress(pynvml.NVMLError):
        if gpu is not None:
            return gpu.memory()
    host = psutil.virtual_memory()
    return DeviceMemory(total_bytes=host.total, free_bytes=host.available)


def share_of(cards: int = 1) -> HostShare:
    """Return a GPU worker's share of the host. Each card that the driver shows may have another worker."""
    with contextlib.suppress(pynvml.NVMLError):
        return host_share(cards, max(pynvml.nvmlDeviceGetCount(), 1))
    return host_share(cards)


def find_gpus() -> list[Gpu]:
    """Return the working GPUs that `CUDA_VISIBLE_DEVICES` allows, with indices as `nvidia-smi` counts them.

    The list is empty only if the host has no NVIDIA driver, or that variable allows none. If GPUs are
    expected and none can be used, it raises: a worker must not fall back to the CPU unasked.
    """
    wanted = _visible_devices()
    if wanted == []:
        return []
    try:
        pynvml.nvmlInit()
        cards = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not any(_DEVICES.glob("nvidia*")):
            return []
        raise KernelJudgeError(f"NVIDIA's driver does not work: {error}. {_CPU_HINT}") from None
    chosen = dict.fromkeys(cards if wanted is None else (_find_named(name, cards) for name in wanted))
    faults = [card for card in chosen if isinstance(card, str)]
    if not (gpus := [card for card in chosen if isinstance(card, Gpu)]):
        raise KernelJudgeError(" ".join([*(faults or ["NVIDIA's driver finds no GPU."]), _CPU_HINT]))
    for fault in faults:
        _log.error("%s It gets no worker.", fault)
    return gpus


def choose_devices(device: str) -> list[Gpu | None]:
    """Return a device for each worker that this host should run. None stands for the CPU."""
    gpus = [] if device == "cpu" else find_gpus()
    if device == "cuda" and not gpus:
        raise KernelJudgeError("No NVIDIA GPU was found. Use --device cpu, or see `kerneljudge doctor`.")
    return [*gpus] or [None]


def _visible_devices() -> list[str] | None:
    """Return the names in `CUDA_VISIBLE_DEVICES`, or None if every GPU is visible."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return [name for name in map(str.strip, listed.split(",")) if name not in ("", "-1")]


def _find_named(name: str, cards: list[Gpu | str]) -> Gpu | str:
    """Return the GPU with that index or UUID, or a message that says why there is none."""
    if name.startswith("MIG-"):
        return f"CUDA_VISIBLE_DEVICES names the MIG instance {name}, and a worker needs a whole GPU."
    for index, card in enumerate(cards):
        if name == str(index) or (
            name.startswith("GPU-") and isinstance(card, Gpu) and card.uuid.startswith(name)
        ):
            return card
    return f"CUDA_VISIBLE_DEVICES names {name}, and no working GPU has that index or UUID."


def _describe(index: int) -> Gpu | str:
    """Return the GPU with that index, or a message that says what is wrong with it."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        return Gpu(
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            name=pynvml.nvmlDeviceGetName(handle),
            capability=(major, minor),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            minor=None if (_DEVICES / "dxg").exists() else pynvml.nvmlDeviceGetMinorNumber(handle),
        )
    except pynvml.NVMLError as error:
        return f"GPU {index} does not work: {error}."
