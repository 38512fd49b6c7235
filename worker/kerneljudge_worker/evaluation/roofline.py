"""The roofline model: the least time in which a GPU can do a case's work, at its peak rates."""

from dataclasses import dataclass
from typing import Literal

from kerneljudge_sandbox.ipc.probe_messages import PeakRates

Bound = Literal["compute", "memory"]

# Dense operations in one cycle of one multiprocessor, by compute capability.
_UNITS = ("fp64", "fp32", "tf32", "16 bits", "8 bits")
_PER_CYCLE: dict[tuple[int, int], tuple[int, ...]] = {
    (7, 5): (4, 128, 128, 1024, 2048),
    (8, 0): (128, 128, 1024, 2048, 4096),
    (8, 6): (4, 256, 512, 1024, 2048),
    (8, 9): (4, 256, 512, 1024, 2048),
    (9, 0): (256, 256, 2048, 4096, 8192),
    (10, 0): (128, 256, 4096, 8192, 16384),
    (12, 0): (4, 256, 512, 1024, 2048),
}
_UNIT_OF = {"float64": "fp64", "float32": "fp32", "float16": "16 bits", "bfloat16": "16 bits"}


@dataclass(frozen=True)
class Roofline:
    """One GPU's peak rates of computing and of moving memory."""

    peaks: PeakRates
    capability: tuple[int, int]
    allow_tf32: bool

    def least_us(
        self, flops: float | None, bytes_moved: float | None, dtype: str
    ) -> tuple[float, Bound] | None:
        """Return the least time, and the rate that sets it.

        Returns None unless both amounts of work, and the GPU's rate for that type, are known.
        """
        unit = "8 bits" if "int8" in dtype or "float8" in dtype else _UNIT_OF.get(dtype)
        if flops is None or bytes_moved is None or unit is None or self.capability not in _PER_CYCLE:
            return None
        per_cycle = _PER_CYCLE[self.capability][
            _UNITS.index("tf32" if unit == "fp32" and self.allow_tf32 else unit)
        ]
        compute_us, memory_us = (
            flops / per_cycle / self.peaks.cycles_per_us,
            bytes_moved / self.peaks.bytes_per_us,
        )
        return (compute_us, "compute") if compute_us > memory_us else (memory_us, "memory")
