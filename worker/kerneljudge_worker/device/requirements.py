"""What a worker needs of its host, with advice for the operator who has to provide it."""

import importlib.metadata
import runpy
from collections.abc import Iterable

from kerneljudge.settings import Layer
from kerneljudge_worker.device.nvml import Gpu

LAYER_ADVICE: dict[Layer, str] = {
    "rlimits": "Every Linux has it.",
    "landlock": (
        "Landlock needs Linux 5.13 or later with landlock in the kernel's lsm= list; gVisor and RHEL 8 lack "
        "it. Without it a submission can read and write every file that the worker's user can, such as the "
        "caches, the database and others' source, and can open every GPU."
    ),
    "seccomp": (
        "seccomp needs libseccomp2. Without it a submission can reach local sockets, and the network too "
        "unless there are namespaces, and can start processes that run on while others are timed."
    ),
    "namespaces": "Namespaces are an extra layer. Allow user namespaces; a default container does not.",
}
PTRACE_ADVICE = (
    "This host does not let a worker trace its own processes, so a compiler that a program such as earlyoom "
    "kills is taken for a compile error. Allow ptrace, with kernel.yama.ptrace_scope at 0 or 1."
)
_LEAST_DRIVER = 555  # For the events that span a context, with which calls are timed.
_DRIVER_OF_CUDA = {"13": 580}


def explain_missing_layers(missing: Iterable[Layer]) -> str:
    """Return the error message for a host that lacks required layers of confinement."""
    layers = sorted(missing)
    others = ",".join(layer for layer in ("rlimits", "landlock", "seccomp") if layer not in layers)
    return (
        f"This host's sandbox lacks {', '.join(layers)}. {' '.join(LAYER_ADVICE[layer] for layer in layers)} "
        f"To run all the same, for code that you trust, set KERNELJUDGE_MIN_SANDBOX={others}."
    )


def least_driver() -> int:
    """Return the oldest major version of NVIDIA's driver that works with the installed torch."""
    return _DRIVER_OF_CUDA.get((_cuda_of_torch() or "13").partition(".")[0], _LEAST_DRIVER)


def gpu_obstacle(gpu: Gpu) -> str | None:
    """Return a known reason why kernels would not run on the GPU, or None."""
    if (cuda := _cuda_of_torch()) is None:
        return "The installed torch is a build without CUDA. Install one with it, or use --device cpu."
    if int(gpu.driver.partition(".")[0]) < (least := least_driver()):
        return f"torch for CUDA {cuda} needs NVIDIA's driver {least} or later, and this is {gpu.driver}."
    if not gpu.allows_several_processes():
        return "The GPU is in an exclusive compute mode, and an evaluation needs two processes on it."
    return None


def _cuda_of_torch() -> str | None:
    """Return the CUDA version that torch was built for. It is read from a file, as we never import torch."""
    file = importlib.metadata.distribution("torch").locate_file("torch/version.py")
    version: str | None = runpy.run_path(str(file))["cuda"]
    return version
