"""Triton's one-off work, done in the warm parent so that no child repeats it. None of it may start CUDA."""

import contextlib
import functools
import importlib
import os
import tempfile
from unittest import mock

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.cache import triton_key
from triton.runtime.jit import mangle_type


def warm_triton(architecture: str | None) -> None:
    """`architecture` is as in `TORCH_CUDA_ARCH_LIST`, and None without a GPU."""
    if architecture is None:
        mangle_type(0)  # The first argument of a first launch makes Triton import Gluon.
        return
    triton_key()  # Hashes Triton's own files, for the compiler's cache. The interpreter has none.
    drivers = importlib.import_module("triton.runtime.driver")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=folder),
        mock.patch.object(drivers, "_create_driver", side_effect=RuntimeError("it would start CUDA")),
    ):
        # What fails here, as without a C compiler, is left for the child that needs it.
        with contextlib.suppress(Exception):
            _compile_a_kernel(int(architecture.rstrip("a").replace(".", "")))
        with contextlib.suppress(Exception):
            _build_the_drivers_module()
        with contextlib.suppress(Exception):
            _hasten_launchers()


def _compile_a_kernel(capability: int) -> None:
    """The first compilation loads the compiler's passes, hashes libdevice and asks ptxas for its version."""
    source = ASTSource(triton.jit(_copy), {"source": "*fp32", "target": "*fp32"})
    triton.compile(source, target=GPUTarget("cuda", capability, 32))


def _copy(source: tl.tensor, target: tl.tensor) -> None:
    tl.store(target + tl.arange(0, 128), tl.load(source + tl.arange(0, 128)))


def _build_the_drivers_module() -> None:
    """Triton keeps one such object, but would compile its C source again into each child's empty cache."""
    utilities = importlib.import_module("triton.backends.nvidia.driver").CudaUtils
    utilities()
    utilities.__init__ = lambda _: None


def _hasten_launchers() -> None:
    """Triton 3.6 compiles one for each signature. At -O3 that takes longer than the kernel does."""
    driver = importlib.import_module("triton.backends.nvidia.driver")
    vars(driver)["compile_module_from_src"] = functools.partial(
        driver.compile_module_from_src, ccflags=["-O1"]
    )
