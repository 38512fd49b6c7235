"""Triton's one-off work, done in the fork server so that no child repeats it. None of it may start CUDA."""

import contextlib
import importlib
import tempfile

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.cache import triton_key
from triton.runtime.jit import mangle_type

from kerneljudge_sandbox.adapters.patching import environment_variable, replaced
from kerneljudge_sandbox.adapters.triton_internals.launcher import share_one_launcher


def preload_triton(architecture: str | None) -> None:
    """Do that work. `architecture` is as in `TORCH_CUDA_ARCH_LIST`, and None without a GPU."""
    if architecture is None:
        mangle_type(0)  # The first argument of a first launch makes Triton import Gluon.
        return
    triton_key()  # Hashes Triton's own files, for the compiler's cache. The interpreter has none.
    drivers = importlib.import_module("triton.runtime.driver")
    with (
        tempfile.TemporaryDirectory() as folder,
        environment_variable("TRITON_CACHE_DIR", folder),
        replaced(drivers, "_create_driver", _refuse_to_start_cuda),
    ):
        # What fails here, as without a C compiler, is left for the child that needs it.
        with contextlib.suppress(Exception):
            _compile_a_kernel(capability_of(architecture))
        with contextlib.suppress(Exception):
            _build_the_drivers_module()
        with contextlib.suppress(Exception):
            share_one_launcher()


def capability_of(architecture: str) -> int:
    """Triton's number for an architecture, such as 90 for `9.0a`."""
    return int(architecture.rstrip("a").replace(".", ""))


def _refuse_to_start_cuda() -> None:
    raise RuntimeError("it would start CUDA")


def _compile_a_kernel(capability: int) -> object:
    """Compile a trivial kernel.

    The first compilation loads the compiler's passes, hashes libdevice and asks ptxas for its version.
    """
    source = ASTSource(triton.jit(_copy), {"source": "*fp32", "target": "*fp32"})
    return triton.compile(source, target=GPUTarget("cuda", capability, 32))


def _copy(source: tl.tensor, target: tl.tensor) -> None:
    tl.store(target + tl.arange(0, 128), tl.load(source + tl.arange(0, 128)))


def _build_the_drivers_module() -> None:
    """Build Triton's C module for the CUDA driver, and stop it from being built again.

    Triton keeps one such object, but would compile its source again into each child's empty cache.
    """
    utilities = importlib.import_module("triton.backends.nvidia.driver").CudaUtils
    utilities()
    utilities.__init__ = lambda _: None
