"""A driver with which Triton compiles kernels for a known GPU, and launches none."""

import contextlib
from collections.abc import Callable
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.compiler.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from kerneljudge_sandbox.adapters.fake_gpu.doubt import Doubt
from kerneljudge_sandbox.adapters.fake_gpu.tensors import GPU

_Compiling = Callable[[], contextlib.AbstractContextManager[None]]


class _Driver:
    """The answers of Triton's driver that need no GPU."""

    def __init__(self, capability: int, doubt: Doubt) -> None:
        self._doubt = doubt
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device: 0
        self.get_active_torch_device = lambda: GPU

    def __getattr__(self, name: str) -> object:
        self._doubt.stop(f"the driver's {name}")


def replace_driver(capability: int, doubt: Doubt, compiling: _Compiling) -> None:
    """Have each launch only compile its kernel. The builds of launchers run inside `compiling()`."""

    def load(kernel: Any) -> None:
        doubt.add("a launch")  # The kernel could be too large for the GPU, or fault there.
        if kernel._run is None:
            kernel._run = lambda *_args: None
            if hasattr(nvidia, "make_launcher"):  # Triton 3.6 builds a C module for each signature.
                with compiling(), contextlib.suppress(Exception):
                    nvidia.CudaLauncher(kernel.src, kernel.metadata)

    def benchmark(tuner: Any, launch: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
        if tuner._do_bench is not None:
            doubt.add("the submission's own benchmark")
        try:
            launch()
        except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
            doubt.add("an error that the autotuner tolerates")
            raise
        return [1.0] * len(quantiles)

    driver.set_active(_Driver(capability, doubt))
    CompiledKernel._init_handles = load
    Autotuner.do_bench = benchmark
    # Made-up times must not reach the cache, which the real run inherits.
    Autotuner.check_disk_cache = lambda _tuner, _key, _configs, run_benchmarks: run_benchmarks()
