"""The results of a sweep, and their rendering as CSV and as a plot."""

import io
import math
from dataclasses import dataclass

from kerneljudge._shared.csv import Cell, as_csv
from kerneljudge.models.cases import Parameters
from kerneljudge.models.problems import Series
from kerneljudge.models.results import Device
from kerneljudge_problems.statement import describe_case

_COLUMNS = ("line", "series", "size", "case", "time_us", "tflops", "gb_per_s", "roofline_share", "hardware")
_MARKERS = "os^Dv<>P"


@dataclass(frozen=True)
class Point:
    """The measurements of one implementation in one case."""

    parameters: Parameters
    time_us: float
    tflops: float | None
    gb_per_s: float | None
    roofline_share: float | None


@dataclass(frozen=True)
class Curve:
    """One line of the plot: the measurements of a submission, the baseline or CUTLASS."""

    name: str
    points: list[Point]

    def points_in(self, series: Series, device: Device) -> list[tuple[int, Point]]:
        """Returns the curve's points in one series, each with its size, in order of size."""
        cases = series.cases_on(device)
        points = [(int(str(p.parameters[series.varied[0]])), p) for p in self.points if p.parameters in cases]
        return sorted(points, key=lambda pair: pair[0])


@dataclass(frozen=True)
class SweepReport:
    """All curves of a sweep, with notes for the user on what was left out."""

    problem: str
    hardware: str
    device: Device
    series: list[Series]
    curves: list[Curve]
    notes: list[str]

    def as_csv(self) -> str:
        rows: list[tuple[Cell, ...]] = []
        for curve in self.curves:
            for series in self.series:
                for size, point in curve.points_in(series, self.device):
                    figures = (point.time_us, point.tflops, point.gb_per_s, point.roofline_share)
                    labels = (curve.name, series.label, size, describe_case(point.parameters))
                    rows.append((*labels, *figures, self.hardware))
        return as_csv(_COLUMNS, rows)

    def as_png(self) -> bytes:
        """Plots a panel for each series.

        It shows TFLOPS, or times if the problem does not count its operations.
        """
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        has_flops = all(point.tflops is not None for curve in self.curves for point in curve.points)
        columns = min(2, len(self.series))
        rows = math.ceil(len(self.series) / columns)
        with rc_context({"text.parse_math": False}):  # A file's name may have dollar signs.
            figure = Figure(figsize=(5.5 * columns, 3.4 * rows + 1), dpi=100, layout="constrained")
            panels = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
            drawn = []
            for series, panel in zip(self.series, panels, strict=False):
                for number, curve in enumerate(self.curves):
                    points = curve.points_in(series, self.device)
                    heights = [point.tflops if has_flops else point.time_us for _, point in points]
                    style = f"C{number}{_MARKERS[number % len(_MARKERS)]}-"
                    drawn += panel.plot([size for size, _ in points], heights, style, markersize=4)
                panel.set(title=series.label, xlabel=" = ".join(series.varied))
                panel.grid(alpha=0.3)
            for panel in panels[::columns]:
                panel.set_ylabel("TFLOPS" if has_flops else "Time, µs")
            for panel in panels[len(self.series) :]:
                panel.remove()
            panels[0].set_ylim(bottom=0)
            figure.suptitle(f"{self.problem} on {self.hardware}")
            names = [curve.name for curve in self.curves]
            figure.legend(drawn[: len(names)], names, loc="outside lower center", ncols=min(4, len(names)))
            figure.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()
