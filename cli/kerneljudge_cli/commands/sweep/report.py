"""The lines of a sweep, and their CSV and plot."""

import io
import math
from dataclasses import dataclass

from kerneljudge._shared.csv import Cell, as_csv
from kerneljudge.models.problems import Series
from kerneljudge.models.results import Device, Parameters
from kerneljudge_problems.statement import describe_case

_COLUMNS = ("line", "series", "size", "case", "time_us", "tflops", "gb_per_s", "roofline_share", "hardware")
_MARKERS = "os^Dv<>P"


@dataclass(frozen=True)
class Point:
    parameters: Parameters
    time_us: float
    tflops: float | None
    gb_per_s: float | None
    roofline_share: float | None


@dataclass(frozen=True)
class Line:
    name: str
    points: list[Point]

    def along(self, series: Series, device: Device) -> list[tuple[int, Point]]:
        """Its points in one series, each with its size."""
        cases = series.cases_on(device)
        points = [(int(str(p.parameters[series.varied[0]])), p) for p in self.points if p.parameters in cases]
        return sorted(points, key=lambda pair: pair[0])


@dataclass(frozen=True)
class Report:
    problem: str
    hardware: str
    device: Device
    series: list[Series]
    lines: list[Line]
    notes: list[str]

    def as_csv(self) -> str:
        rows: list[tuple[Cell, ...]] = []
        for line in self.lines:
            for series in self.series:
                for size, point in line.along(series, self.device):
                    figures = (point.time_us, point.tflops, point.gb_per_s, point.roofline_share)
                    labels = (line.name, series.label, size, describe_case(point.parameters))
                    rows.append((*labels, *figures, self.hardware))
        return as_csv(_COLUMNS, rows)

    def as_png(self) -> bytes:
        """A panel for each series. The times stand in for TFLOPS where the problem counts no operations."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        has_flops = all(point.tflops is not None for line in self.lines for point in line.points)
        columns = min(2, len(self.series))
        rows = math.ceil(len(self.series) / columns)
        with rc_context({"text.parse_math": False}):  # A file's name may have dollar signs.
            figure = Figure(figsize=(5.5 * columns, 3.4 * rows + 1), dpi=100, layout="constrained")
            panels = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
            drawn = []
            for series, panel in zip(self.series, panels, strict=False):
                for number, line in enumerate(self.lines):
                    along = line.along(series, self.device)
                    heights = [point.tflops if has_flops else point.time_us for _, point in along]
                    style = f"C{number}{_MARKERS[number % len(_MARKERS)]}-"
                    drawn += panel.plot([size for size, _ in along], heights, style, markersize=4)
                panel.set(title=series.label, xlabel=" = ".join(series.varied))
                panel.grid(alpha=0.3)
            for panel in panels[::columns]:
                panel.set_ylabel("TFLOPS" if has_flops else "Time, µs")
            for panel in panels[len(self.series) :]:
                panel.remove()
            panels[0].set_ylim(bottom=0)
            figure.suptitle(f"{self.problem} on {self.hardware}")
            names = [line.name for line in self.lines]
            figure.legend(drawn[: len(names)], names, loc="outside lower center", ncols=min(4, len(names)))
            figure.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()
