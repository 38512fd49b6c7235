"""The measurements that an evaluation gathers for each case."""

from dataclasses import dataclass, field

from kerneljudge.models.results import Parameters
from kerneljudge_problems.declaration import Arrangement
from kerneljudge_sandbox.ipc.candidate_messages import KernelSummary
from kerneljudge_sandbox.ipc.referee_messages import ClockReading, RefereeOverhead, Variant
from kerneljudge_worker.device.nvml import GpuClocks


@dataclass(frozen=True)
class AuditFinding:
    """A case's claimed time, beside what the outside clock saw."""

    claimed_us: float
    outside_us: float
    resolution_us: float
    """By how much `outside_us` may exceed an honest claim."""
    is_measured_outside: bool = False
    """Whether the outside clock took the time itself, as it does on the CPU."""
    is_excused: bool = False
    """Whether the resolution allows for something else that was using the GPU."""

    @property
    def is_ruled_out(self) -> bool:
        """Whether the outside clock contradicts the claim."""
        return self.outside_us > self.claimed_us + self.resolution_us

    @property
    def is_resolved(self) -> bool:
        """Whether GPU work of twice the claimed time would have been caught."""
        return self.resolution_us < self.claimed_us

    @property
    def is_verified(self) -> bool:
        """Whether the outside clock both saw and resolved the claimed time.

        A time that it did not see, such as the host's before a first launch, could be anything.
        """
        was_seen = self.claimed_us <= self.outside_us + self.resolution_us
        return self.is_measured_outside or (self.is_resolved and was_seen)


@dataclass
class CaseRecord:
    """All that has been measured of one case. The phases fill it in, and scoring reads it."""

    parameters: Parameters
    flops: float | None = None
    bytes_moved: float | None = None
    calls_checked: int = 0
    max_abs_error: float = 0.0
    times_us: list[float] = field(default_factory=list)
    baselines_us: dict[str, list[float]] = field(default_factory=dict)
    """The samples of each baseline, by name. The one that is scored against comes first."""
    host_us: list[float] = field(default_factory=list)
    """The samples of the reference on the CPU."""
    dtype: str = ""
    """The element type of the largest input."""
    clocks: list[GpuClocks] = field(default_factory=list)
    arrangement: Arrangement = "given"
    tolerance_used: float | None = None
    degenerate: bool = False
    is_cast: bool = False
    """Whether the request's precision has changed a type of the problem's."""
    changing_bytes: float = 0.0
    call_bytes: int = 0
    """The size of one call's inputs and outputs."""
    variants: list[Variant] = field(default_factory=list)
    """The input variants that suit the case, besides the problem's own inputs."""
    profiles: list[list[KernelSummary]] = field(default_factory=list)
    """The kernels that ran in each profiled call with the problem's own inputs."""
    readings: list[ClockReading] = field(default_factory=list)
    """The outside clock's reading of each audited call."""
    retimed_us: list[float] = field(default_factory=list)
    """More samples, taken between audited calls while those cast doubt on `times_us`."""
    handling: RefereeOverhead | None = None
    """The time of the referee's own part in an audited call."""
    finding: AuditFinding | None = None
