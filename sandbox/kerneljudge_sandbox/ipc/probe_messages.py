"""The probe's report to the worker. The probe runs only our code, so it is trusted."""

from pydantic import TypeAdapter

from kerneljudge.models.base import Model


class PeakRates(Model):
    """Upper bounds on what the GPU can do."""

    bytes_per_us: float
    cycles_per_us: float
    """The clock cycles of all multiprocessors together, at the highest clock rate."""


class DeviceProbed(Model):
    """The probe's report: the versions of the software, and on a GPU its peak rates."""

    versions: dict[str, str]
    peaks: PeakRates | None = None


DEVICE_PROBED = TypeAdapter(DeviceProbed)
