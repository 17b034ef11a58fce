"""The first screen: the verdict, and the counts behind it."""

import re
from collections import Counter

from deepxplore_py.runs.page import Content, Html, table, tag
from deepxplore_py.runs.records import Manifest
from deepxplore_py.runs.report.charts import bar, key
from deepxplore_py.runs.report.digest import Digest
from deepxplore_py.runs.run import Run
from deepxplore_py.runs.summary import verdict
from deepxplore_py.runs.wording import Wording, count

VERDICTS = {
    "found": "a disagreement was found and saved",
    "proved": "none exists within the budget",
    "unknown": "none was found, which is no proof",
    "natural": "the models disagree on the seed itself",
}


def section(run: Run, digest: Digest) -> Html:
    manifest = run.manifest
    facts = [run.path.resolve().name, count(len(manifest.models), "model")]
    facts += [count(manifest.summary.seeds, "seed"), f"{manifest.seconds.total:,.1f} s"]
    return tag(
        "header",
        tag("p", tag("b", "deepxplore"), [f" · {fact}" for fact in facts], class_="eyebrow"),
        tag("h1", verdict(manifest)),
        None if run.complete else tag("p", _incomplete(manifest), class_="note alarm"),
        tag("div", _constraints(manifest), _models(run, digest), class_="overview"),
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


def _models(run: Run, digest: Digest) -> Html:
    wording, apart, names = digest.wording, digest.apart, digest.wording.models
    compared = len(names) > 1 and len(digest) > 0
    columns: dict[str, list[Content]] = {
        "Model": [
            [tag("b", name), bar({"found": apart[i]}, len(digest)) if compared else None]
            for i, name in enumerate(names)
        ]
    }
    notes = []
    if compared:
        header = "Odd one out" if len(names) > 2 else "Moved"
        columns[header] = [f"{apart[i]:,}" for i in range(len(names))]
        moved = "Moved: it left its answer on the seed."
        notes.append("The odd one out may be the one that is right." if len(names) > 2 else moved)
    else:
        columns["Runtime"] = [model.runtime for model in run.manifest.models]
    if digest.labelled:
        columns["Wrong"] = [f"{digest.wrong[i]:,}" for i in range(len(names))]
        notes.append("Wrong: it contradicts the seed's true label.")
    return tag(
        "div",
        tag("h3", _most_often(wording, apart) if compared else "Under test"),
        table(list(columns), zip(*columns.values(), strict=True)),
        tag("p", " ".join(notes), class_="fine"),
        class_="card",
    )


def _most_often(wording: Wording, apart: Counter[int | None]) -> str:
    counts = [apart[i] for i in range(len(wording.models))]
    role = "the odd one out" if len(counts) > 2 else "the one that moved"
    if counts.count(max(counts)) > 1:
        return f"No one model is most often {role}"
    return f"{wording.models[counts.index(max(counts))]} is most often {role}"
