"""The geometry of curves. parts.html draws them as SVG that takes its colours from the page."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 38, 246, 8, 126
"""The edges of a chart's field, in a picture of 260 by 164."""

Ticks = Iterable[tuple[float, str]]
"""Each with its share of the way along an axis, and its text."""


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    logarithmic: bool = False

    @classmethod
    def linear(cls, most: float, least: float = 0) -> "Axis":
        """From at most `least` to at least `most`, in a few round steps."""
        span = (most - least) or 1
        power = 10 ** math.floor(math.log10(span / 4))
        step = next(n * power for n in (1, 2, 5, 10) if 4 * n * power >= span * (1 - 1e-9))
        first, last = math.floor(least / step + 1e-9), math.ceil((least + span) / step - 1e-9)
        return cls([i * step for i in range(first, last + 1)])

    @classmethod
    def log(cls, least: float, most: float) -> "Axis":
        low, high = math.floor(math.log10(least)), math.floor(math.log10(most)) + 1
        step = math.ceil((high - low) / 5)
        return cls([10.0**power for power in range(low, high + step, step)], logarithmic=True)

    def share(self, value: Any) -> Any:
        """How far along the axis a value lies, or each of an array."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.logarithmic:
            return np.log(np.maximum(value, low) / low) / math.log(high / low)
        return (value - low) / (high - low)

    def labels(self, unit: str = "", scale: float = 1) -> Ticks:
        return [(self.share(tick), f"{tick * scale:g}{unit}") for tick in self.ticks]


class Chart:
    """Shares, up the side, against something else."""

    def __init__(self, label: str, across: Ticks, y: Axis) -> None:
        self.label, self._y = label, y
        self.columns = [(_across(share), text) for share, text in across]
        self.rows = [(_down(share), text) for share, text in y.labels("%", 100)]
        self.paths: list[tuple[str, str]] = []
        """CSS classes, and SVG path data."""

    def add_cumulative(self, name: str, shares: np.ndarray, total: int) -> None:
        """The share of `total` that lies at or under each place along the axis."""
        places, counts = np.unique(np.rint(shares * (RIGHT - LEFT)), return_counts=True)
        steps = "".join(
            f"H{LEFT + place:g}V{_down(self._y.share(under / total))}"
            for place, under in zip(places.tolist(), counts.cumsum().tolist(), strict=True)
        )
        line = f"M{LEFT} {BOTTOM}{steps}H{RIGHT}"
        self.paths += [(f"area {name}", f"{line}V{BOTTOM}Z"), (f"line {name}", line)]

    def add_line(self, name: str, values: Mapping[float, float]) -> None:
        """The keys are places along the axis."""
        points = [f"{_across(x)} {_down(self._y.share(y))}" for x, y in sorted(values.items())]
        dots = "".join(f"M{point}h0" for point in points)
        self.paths += [(f"line {name}", "M" + "L".join(points)), (f"dots {name}", dots)]


def cumulative(
    series: Mapping[str, Sequence[float]], total: int, x: Axis, y: Axis, label: str
) -> Chart:
    """The keys of `series` are CSS classes."""
    chart = Chart(label, x.labels(), y)
    for name, values in series.items():
        chart.add_cumulative(name, x.share(np.array(values)), total)
    return chart


def _across(share: float) -> int:
    return round(LEFT + share * (RIGHT - LEFT))


def _down(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)
