"""What the findings of `generate` add up to: sizes of change, and radii and margins."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from deepxplore_py.constraints import kind_of
from deepxplore_py.data.text import count
from deepxplore_py.reporting.run.card import show_radius
from deepxplore_py.reporting.run.charts import Axis, Chart, cumulative
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.wording import sizes_by_constraint
from deepxplore_py.runs.rounding import show_upper
from deepxplore_py.runs.run import Run


@dataclass(frozen=True)
class Plot:
    title: str
    chart: Chart | None
    caption: str = ""
    notes: list[str] = field(default_factory=list)


def of(run: Run, digest: Digest) -> dict[str, Any]:
    return {
        "sizes": list(_sizes(run, digest)) if len(digest) else [],
        "radii": list(_radii(run, digest)) if digest.certified else [],
    }


def _sizes(run: Run, digest: Digest) -> Iterator[Plot]:
    sizes = sizes_by_constraint(digest.severities)
    agreed = max(run.summary.agreed, 1)
    y = Axis.linear(max(map(len, sizes.values())) / agreed)
    for spec, values in sizes.items():
        label = f"size of the change ({kind_of(spec).measure.unit})"
        chart = cumulative({"found": values}, agreed, Axis.linear(max(values)), y, label)
        median = f"{count(len(values), 'finding')}, median size {statistics.median(values):.3g}"
        yield Plot(str(spec), chart, median)


def _radii(run: Run, digest: Digest) -> Iterator[Plot]:
    positive = [d for series in digest.distances for values in series.values() for d in values if d]
    most, step = max(positive, default=1), run.space.step
    x = Axis.log(max(min(positive, default=1), most / 1e5), most)
    show = {"radius": show_radius, "margin": show_upper}
    for number, model in enumerate(run.manifest.models):
        series = dict(sorted(digest.distances[number].items(), reverse=True))
        facts = [f"Median {name} {show[name](statistics.median(v))}." for name, v in series.items()]
        if step and (tiny := sum(radius < step for radius in series.get("radius", ()))):
            facts.append(f"{tiny:,} of the radii are under one grey level.")
        about = model.certificate or {}
        if about.get("lipschitz") is not None:
            facts.append(f"Lipschitz bound {show_upper(about['lipschitz'], 4)}.")
        refusals = [
            f"Not certified: {why or about.get('reason')} ({count(n, 'finding')})"
            for why, n in digest.refusals[number].most_common(3)
        ]
        chart = cumulative(series, digest.certified, x, Axis.linear(1), "L2 distance")
        yield Plot(model.name, chart if series else None, " ".join(facts), refusals)
