"""What is known of a constructed submission's weights, for the message about a wrong first call."""

from dataclasses import dataclass

from kerneljudge_sandbox.ipc.candidate_messages import WeightMatch

_NAMED = 4
_NAME_CHARS = 60


@dataclass(frozen=True)
class WeightFindings:
    """How a submission's weights compare with the reference's, and which of those were varied."""

    match: WeightMatch
    varied: list[str]

    def hints(self) -> list[str]:
        """Return a sentence for each way in which the weights could explain a wrong output."""
        hints = []
        if self.match == "differ":
            hints.append(
                "The parameters differ from the reference's in name or shape, so they could not be copied "
                "in: create them in the same order, or keep their names."
            )
        if self.varied:
            names = ", ".join(name[:_NAME_CHARS] for name in self.varied[:_NAMED])
            hints.append(
                f"Parameters and buffers that start as constants have other values here ({names}"
                f"{' and more' if len(self.varied) > _NAMED else ''}), so a kernel must read them."
            )
        return hints
