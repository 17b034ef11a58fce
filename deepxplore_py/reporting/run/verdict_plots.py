"""The evidence of `compare`: each layer's error, each slice's loss, and accuracy under change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from deepxplore_py.reporting.comparison import SLICES_SHOWN, Comparison, interval, loss
from deepxplore_py.reporting.run.charts import Axis, Chart
from deepxplore_py.reporting.run.plots import Plot
from deepxplore_py.reporting.wording import directions
from deepxplore_py.runs.comparison import ComparisonRecord, Point

ROLES = ("baseline", "candidate")


def of(result: Comparison) -> dict[str, Any]:
    record = result.record
    # Only in a build is a number format meant to explain the error.
    layers = record.layers if record.relation == "build" else []
    decibels = [db for layer in layers for db in (layer.error_db, layer.required_db)] or [0]
    ends = [0, record.allow, *(end for part in record.slices for end in (part.low, part.high))]
    return {
        "layers": layers,
        "decibels": Axis.linear(max(decibels) + 5, min(0, *decibels)),
        "slices": [(part, loss(part), interval(part)) for part in record.slices if part.seeds],
        "slices_shown": SLICES_SHOWN,
        "losses": Axis([min(ends), max(ends)]),
        "strengths": list(_strengths(record)),
    }


def _strengths(record: ComparisonRecord) -> Iterator[Plot]:
    curves: dict[str, list[Point]] = defaultdict(list)
    for point in record.points:
        if point.seeds:
            curves[point.constraint].append(point)
    shares = (right / p.seeds for points in curves.values() for p in points for right in p.right)
    y = Axis.linear(1, min([0.96, *shares]))
    for spec, points in curves.items():
        yield Plot(spec, _strength(spec, points, y))


def _strength(spec: str, points: Sequence[Point], y: Axis) -> Chart:
    if min(point.strength for point in points) < 0:
        less, more = directions(spec) or ("less", "more")
        x, label = Axis([-1, -0.5, 0, 0.5, 1]), f"← {less} · share of the budget · {more} →"
    elif len(points) > 2:
        x, label = Axis([0, 0.5, 1]), "share of the budget"
    else:
        x, label = Axis([0, 1]), "random changes within the budget"
    ticks = [(x.share(tick), f"{abs(tick):.0%}" if tick else "seeds") for tick in x.ticks]
    chart = Chart(label, ticks, y)
    for model, role in enumerate(ROLES):
        chart.add_line(role, {x.share(p.strength): p.right[model] / p.seeds for p in points})
    return chart
