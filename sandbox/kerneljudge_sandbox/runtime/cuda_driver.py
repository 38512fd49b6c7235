"""Access to CUDA's driver API, whose bindings return their errors instead of raising them."""

from typing import Any

from cuda.bindings import driver as cuda

__all__ = ["DriverError", "checked", "cuda"]


class DriverError(RuntimeError):
    """A failed call of the driver."""


def checked(returned: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, if any. Raises if the call failed."""
    status, *values = returned
    if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise DriverError(f"{status.name}: {cuda.cuGetErrorString(status)[1].decode()}")
    return values[0] if values else None
