"""The first screen: the verdict, and the counts behind it."""

import re

from deepxplore_py.data.text import count
from deepxplore_py.reporting.page import Content, Html, table, tag
from deepxplore_py.reporting.run.charts import bar, key
from deepxplore_py.reporting.summary import accuracies, reading, remarks, verdict
from deepxplore_py.runs.records import Manifest
from deepxplore_py.runs.run import Run

VERDICTS = {
    "found": "a disagreement was found and saved",
    "proved": "none exists within the budget",
    "unknown": "none was found, which is no proof",
    "natural": "the models disagree on the seed itself",
}


def section(run: Run) -> Html:
    manifest = run.manifest
    facts = [run.path.resolve().name, count(len(manifest.models), "model")]
    facts += [count(manifest.summary.seeds, "seed"), f"{manifest.seconds.total:,.1f} s"]
    return tag(
        "header",
        tag("p", tag("b", "deepxplore"), [f" · {fact}" for fact in facts], class_="eyebrow"),
        tag("h1", verdict(manifest)),
        [tag("p", line) for line in remarks(manifest)],
        None if run.complete else tag("p", _incomplete(manifest), class_="note alarm"),
        tag("div", _constraints(manifest), _models(manifest), class_="overview"),
        [tag("p", note, class_="note") for note in manifest.notes],
    )


def _incomplete(manifest: Manifest) -> str:
    return (
        f"This run is incomplete: it has searched {manifest.summary.seeds:,} of "
        f"{count(manifest.data.count, 'seed')}. Repeat its command with --resume to finish it."
    )


def _constraints(manifest: Manifest) -> Html:
    summary = manifest.summary
    shown = list(VERDICTS)[: 3 if len(manifest.models) == 1 else 4]
    rows = []
    for spec, verdicts in summary.constraints.items():
        counts = {**vars(verdicts), "natural": summary.natural}
        pieces = ([piece, Html("<wbr>")] for piece in re.split("(?<=[:,])", spec))
        name = [tag("code", pieces), bar(counts, summary.seeds)]
        rows.append([name, *(f"{counts[verdict]:,}" for verdict in shown)])
    header = ["Constraint", *(key(verdict, verdict.title()) for verdict in shown)]
    legend = " ".join(f"{verdict.title()}: {VERDICTS[verdict]}." for verdict in shown)
    title = tag("h3", "What became of the seeds")
    return tag("div", title, table(header, rows), tag("p", legend, class_="fine"), class_="card")


def _models(manifest: Manifest) -> Html:
    """Only what treats all models alike. The search pushes some harder, so its counts do not."""
    columns: dict[str, list[Content]] = {
        "Model": [tag("b", model.name) for model in manifest.models],
        "Runtime": [model.runtime for model in manifest.models],
    }
    if right := accuracies(manifest):
        columns["Right on the seeds"] = [*right]
    notes = [reading(manifest)]
    if len(manifest.models) > 1:
        notes.append("Findings show that the models differ, not which is worse.")
    return tag(
        "div",
        tag("h3", "Under test"),
        table(list(columns), zip(*columns.values(), strict=True), text=2),
        tag("p", " ".join(notes), class_="fine"),
        class_="card",
    )
