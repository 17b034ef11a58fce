"""What the findings add up to: sizes of change, radii and margins, and coverage."""

import statistics
from collections.abc import Sequence

from deepxplore_py.constraints import kind_of
from deepxplore_py.data.text import count
from deepxplore_py.reporting.page import Content, Html, markup, table, tag
from deepxplore_py.reporting.run.charts import Axis, bar, cumulative, key
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.wording import sizes_by_constraint
from deepxplore_py.runs.records import Covered, Manifest, ModelRecord
from deepxplore_py.runs.rounding import show_lower, show_upper
from deepxplore_py.runs.run import Run


def sections(run: Run, digest: Digest) -> Html:
    about_findings = [_sizes(run, digest), _certificates(run, digest)] if len(digest) else None
    return markup(about_findings, _coverage(run.manifest))


def _section(name: str, title: str, caption: Content, cards: Sequence[Content]) -> Html:
    grid = tag("div", [tag("div", card, class_="card") for card in cards], class_="grid plots")
    return tag("section", tag("h2", title), tag("p", caption, class_="muted"), grid, id=name)


def _sizes(run: Run, digest: Digest) -> Html:
    sizes = sizes_by_constraint(digest.severities)
    agreed = max(run.summary.agreed, 1)
    y = Axis.linear(max(map(len, sizes.values())) / agreed)
    cards = []
    for spec, values in sizes.items():
        label = f"size of the change ({kind_of(spec).measure.unit})"
        plot = cumulative({"found": values}, agreed, Axis.linear(max(values)), y, label)
        median = f"{count(len(values), 'finding')}, median size {statistics.median(values):.3g}"
        cards.append([tag("h3", tag("code", spec)), plot, tag("p", median, class_="fine")])
    caption = "The share of the searched seeds that have a finding of at most each size."
    return _section("sizes", "Findings by size of change", caption, cards)


def _certificates(run: Run, digest: Digest) -> Html:
    title, models = "Radii and margins", run.manifest.models
    if not digest.certified:
        return _section("radii", title, "Not certified: this run had certificates off.", [])
    positive = [d for series in digest.distances for values in series.values() for d in values if d]
    most = max(positive, default=1)
    x = Axis.log(max(min(positive, default=1), most / 1e5), most)
    cards = [
        _certificate(model, digest, number, x, step=run.space.step)
        for number, model in enumerate(models)
    ]
    caption = [
        "How far each finding is from a model's decision boundary. Within the ",
        key("radius", "radius"),
        " the model is proved to keep its answer; at the ",
        key("margin", "margin"),
        " an input was found that changes it. The curves give the share of the findings whose "
        "distance is at most each value.",
    ]
    return _section("radii", title, caption, cards)


def _certificate(
    model: ModelRecord, digest: Digest, number: int, x: Axis, *, step: float | None
) -> Content:
    series = dict(sorted(digest.distances[number].items(), reverse=True))
    show = {"radius": show_lower, "margin": show_upper}
    facts = [f"Median {name} {show[name](statistics.median(v))}." for name, v in series.items()]
    if step and (tiny := sum(radius < step for radius in series.get("radius", ()))):
        facts.append(f"{tiny:,} of the radii are under one grey level.")
    about = model.certificate or {}
    if about.get("lipschitz") is not None:
        facts.append(f"Lipschitz bound {show_upper(about['lipschitz'], 4)}.")
    return [
        tag("h3", model.name),
        cumulative(series, digest.certified, x, Axis.linear(1), "L2 distance") if series else None,
        [
            tag(
                "p",
                f"Not certified: {why or about.get('reason')} ({count(n, 'finding')})",
                class_="note",
            )
            for why, n in digest.refusals[number].most_common(3)
        ],
        tag("p", " ".join(facts), class_="fine"),
    ]


def _coverage(manifest: Manifest) -> Html:
    caption: list[Content] = [
        f"Neurons above the threshold of {manifest.settings.get('threshold')}, on the ",
        key("before", "seeds"),
        " and then with the ",
        key("found", "saved inputs"),
        ".",
    ]
    if saved := manifest.summary.coverage_inputs:
        caption.append(f" These include {count(saved, 'input')} saved for coverage alone.")
    return _section("coverage", "Coverage", caption, [_layers(m) for m in manifest.coverage])


def _layers(model: Covered) -> Content:
    if not model.total:
        return [tag("h3", model.name), tag("p", "It does not show its neurons.", class_="muted")]
    rows = [
        [
            layer.name,
            bar({"before": layer.seeds, "found": layer.covered - layer.seeds}, layer.total),
            *(f"{number:,}" for number in (layer.seeds, layer.covered, layer.total)),
        ]
        for layer in model.layers
    ]
    shares = f" {model.seeds / model.total:.1%} → {model.covered / model.total:.1%}"
    return [
        tag("h3", model.name, tag("span", shares, class_="muted")),
        tag("div", table(["Layer", "", "Before", "After", "Of"], rows, text=2), class_="layers"),
    ]
