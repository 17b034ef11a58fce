"""Bars and curves, as inline SVG that takes its colours from the page's style."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from deepxplore_py.reporting.page import Html, tag

WIDTH, HEIGHT = 260, 164
LEFT, RIGHT, TOP, BOTTOM = 36, 248, 8, 126


def bar(parts: Mapping[str, float], total: float) -> Html:
    """Parts of a total, end to end. The keys are their CSS classes."""
    pieces, start = [], 0.0
    for name, value in parts.items():
        share = value / total if total else 0
        pieces.append(tag("rect", class_=name, x=f"{start:.2%}", width=f"{share:.2%}", height=12))
        start += share
    return tag("svg", pieces, class_="bar", aria_hidden="true")


def key(name: str, text: str) -> Html:
    """An entry of a legend."""
    return tag("span", text, class_=f"key {name}")


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    logarithmic: bool = False

    @classmethod
    def linear(cls, most: float) -> "Axis":
        """From zero to at least `most`, in at most four round steps."""
        most = most or 1
        power = 10 ** math.floor(math.log10(most / 4))
        step = next(n * power for n in (1, 2, 5, 10) if 4 * n * power >= most)
        return cls([i * step for i in range(math.ceil(most / step - 1e-9) + 1)])

    @classmethod
    def log(cls, least: float, most: float) -> "Axis":
        low, high = math.floor(math.log10(least)), math.floor(math.log10(most)) + 1
        step = math.ceil((high - low) / 5)
        return cls([10.0**power for power in range(low, high + step, step)], logarithmic=True)

    def share(self, value: float) -> float:
        """How far along the axis a value lies."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.logarithmic:
            return math.log(max(value, low) / low) / math.log(high / low)
        return value / high


def cumulative(
    series: Mapping[str, Sequence[float]], total: int, x: Axis, y: Axis, label: str
) -> Html:
    """For each series, the share of `total` that lies at or under each x. Keys are CSS classes."""
    parts = []
    for tick in y.ticks:
        height = _down(y.share(tick))
        parts.append(tag("path", class_="rule", d=f"M{LEFT} {height}H{RIGHT}"))
        parts.append(tag("text", f"{tick * 100:g}%", x=LEFT - 6, y=height + 4, text_anchor="end"))
    for tick in x.ticks:
        parts.append(tag("text", f"{tick:g}", x=_across(x.share(tick)), y=BOTTOM + 15))
    parts.append(tag("text", label, x=_across(0.5), y=HEIGHT - 5))
    for name, values in series.items():
        places = sorted(_across(x.share(value)) for value in values)
        steps = "".join(
            f"H{place}V{_down(y.share(bisect.bisect(places, place) / total))}"
            for place in dict.fromkeys(places)
        )
        line = f"M{LEFT} {BOTTOM}{steps}H{RIGHT}"
        parts.append(tag("path", class_=f"area {name}", d=f"{line}V{BOTTOM}Z"))
        parts.append(tag("path", class_=f"line {name}", d=line))
    box = f"0 0 {WIDTH} {HEIGHT}"
    return tag("svg", parts, class_="plot", viewBox=box, role="img", aria_label=label)


def _across(share: float) -> int:
    return round(LEFT + share * (RIGHT - LEFT))


def _down(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)
