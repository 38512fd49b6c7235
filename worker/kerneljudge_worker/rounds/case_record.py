"""What an evaluation gathers."""

from dataclasses import dataclass, field

from kerneljudge.models.results import Parameters
from kerneljudge_problems.declaration import Arrangement
from kerneljudge_sandbox.ipc.candidate_messages import Launches
from kerneljudge_sandbox.ipc.referee_messages import Handling, Reading, Variant
from kerneljudge_worker.device.nvml import Clocks
from kerneljudge_worker.timing.audit_rules import Finding


@dataclass
class CaseRecord:
    """All that has been seen of one case."""

    parameters: Parameters
    flops: float | None = None
    bytes_moved: float | None = None
    calls_checked: int = 0
    max_abs_error: float = 0.0
    times_us: list[float] = field(default_factory=list)
    baselines_us: dict[str, list[float]] = field(default_factory=dict)
    """The one that is scored against comes first."""
    host_us: list[float] = field(default_factory=list)
    """The reference on the CPU."""
    dtype: str = ""
    """Of the largest input."""
    clocks: list[Clocks] = field(default_factory=list)
    arrangement: Arrangement = "given"
    tolerance_used: float | None = None
    degenerate: bool = False
    is_cast: bool = False
    """Whether the request's precision has changed a type of the problem's."""
    changing_bytes: float = 0.0
    call_bytes: int = 0
    """One call's inputs and outputs."""
    variants: list[Variant] = field(default_factory=list)
    """The styles of input that suit the case, besides its own."""
    watched: list[list[Launches]] = field(default_factory=list)
    """For each watched call with the problem's own inputs."""
    readings: list[Reading] = field(default_factory=list)
    retimed_us: list[float] = field(default_factory=list)
    """Taken between audits, while those cast doubt on `times_us`."""
    handling: Handling | None = None
    finding: Finding | None = None
