"""The list of back ends, and which of them a host has."""

from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.adapters.backends import cupy, cute_dsl, helion, nvrtc, tilelang, tvm_ffi
from kerneljudge_sandbox.adapters.backends.interface import Backend

# These need no hook at import. The fork server preloads torch and Triton, so the candidate patches them when
# it starts. The other libraries are not preloaded, since some fix their cache folders as they are imported.
_TRITON = Backend(name="triton", title="Triton", package="triton", needs_gpu=False)
_GLUON = Backend(name="gluon", title="Gluon", package="triton", imports=("triton.experimental.gluon",))
_EXTENSION = Backend(
    name="extension",
    title="torch extensions",
    package="torch",
    needs_gpu=False,
    loaders=("torch._classes", "torch._ops", "torch.utils.cpp_extension"),
)
NVCC = Backend(
    name="nvcc",
    title="CUDA C++",
    package="torch",
    needs_nvcc=True,
    pattern=r"""[(=]\s*(?:\[\s*)?f?["'](?:\S*/)?nvcc(?: -|["'],)""",
    loaders=("numpy.ctypeslib",),
    example="nvcc_right",
)
CUTLASS = Backend(
    name="cutlass",
    title="CUTLASS",
    package="nvidia-cutlass",
    extra="cutlass",
    needs_nvcc=True,
    pattern=r"""#\s*include\s*\\?[<"](?:cutlass|cute)/""",
)

BACKENDS = (
    _TRITON,
    _GLUON,
    helion.BACKEND,
    _EXTENSION,
    NVCC,
    CUTLASS,
    nvrtc.BACKEND,
    nvrtc.CUDA_CORE,
    cupy.BACKEND,
    tvm_ffi.BACKEND,
    tilelang.BACKEND,
    cute_dsl.BACKEND,
)

UNSUPPORTED_COMPILERS = (
    Backend(name="numba", title="Numba", package="numba", imports=("numba.cuda",)),
    Backend(name="warp", title="Warp", package="warp-lang", imports=("warp",)),
    Backend(name="cutile", title="cuTile", package="cuda-tile", imports=("cuda.tile",)),
    Backend(name="pycuda", title="PyCUDA", package="pycuda", imports=("pycuda",)),
    Backend(name="taichi", title="Taichi", package="taichi", imports=("taichi",)),
    Backend(name="pallas", title="Pallas", package="jax", imports=("jax.experimental.pallas",)),
)
"""Compilers that a host may have and that have no hooks, so that their kernels look like a library's."""


def obstacle_to(backend: Backend, *, has_gpu: bool) -> str | None:
    """What this host lacks for the back end, as the end of a sentence, or None if it lacks nothing."""
    if backend.needs_gpu and not has_gpu:
        return "has no GPU."
    if backend.needs_nvcc and toolchain.cuda_home() is None:
        return "has no nvcc."
    is_installed = toolchain.has_cutlass() if backend is CUTLASS else backend.version()
    return None if is_installed else f"lacks it. Install it with: pip install 'kerneljudge[{backend.extra}]'"


def backend_environment(architecture: str) -> dict[str, str]:
    """The variables that the back ends need on a GPU of that architecture."""
    variables = (variable for backend in BACKENDS for variable in backend.environment.items())
    return {name: value.format(architecture=architecture) for name, value in variables}
