"""audit.html: the verdict, the triggers, the flows between classes, and the samples behind them."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from deepxplore_py.poison import Trigger
from deepxplore_py.reporting.page import Content, Html, asset, image, page, table, tag
from deepxplore_py.spaces import Images
from deepxplore_py.workflows.audit.result import SUSPECTS, Audit, Flow

_SHOWN = 24
_FLOWS_SHOWN = 5
_MATRIX_CLASSES = 16
_FEATURES_SHOWN = 3


def audit_page(audit: Audit) -> str:
    return page(
        "Audit of training labels",
        tag("p", "deepxplore audit", class_="eyebrow"),
        tag("h1", audit.verdict),
        tag("p", audit.basis, " Every sample is ranked in ", tag("code", SUSPECTS), "."),
        [_trigger(audit, trigger) for trigger in audit.triggers],
        _flows(audit) if audit.flows else None,
        _doubtful(audit),
        tag("h2", "What to do next"),
        tag(
            "p",
            "Look at the flagged samples, and find out where they came from. With ",
            tag("code", "--clean"),
            " the audit writes a copy of the data without them. A model that was trained on "
            "poisoned data should be trained again from the start.",
        ),
        _muted(
            "An audit cannot see poison that keeps labels right, triggers that are blended in or "
            "differ from image to image, or a class that is mostly mislabelled."
        ),
        style=asset(__package__, "audit.css"),
    )


def _trigger(audit: Audit, trigger: Trigger) -> Content:
    patch, label = trigger.patch, audit.name(trigger.label)
    holder = audit.data.x[trigger.rows[:1]]
    top, left = patch.locate(holder)[1][0]
    alone = patch.stamp(_backdrop(holder.shape[1:3]), (top, left))[0]
    height, width = patch.mask.shape
    close = alone[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
    views = {"The trigger": close, "Its place": alone, "On a sample": holder[0]}
    return [
        tag("h2", f"Trigger: {audit.describe(trigger)}", class_="alarm"),
        _muted(
            f"{len(trigger.rows):,} samples hold it and are labelled {label}. With it erased, they "
            "look like other classes."
        ),
        tag("div", [_figure(image(x, text), text) for text, x in views.items()], class_="views"),
        _samples(audit, trigger.rows),
    ]


def _backdrop(size: tuple[int, ...]) -> np.ndarray:
    """Blue, against which black, grey and white patches all stand out."""
    return np.full((1, *size, 3), (120, 150, 215), np.uint8)


def _flows(audit: Audit) -> Iterator[Content]:
    yield tag("h2", "Flipped labels")
    yield _muted("Each row is the class that samples look like, and each column their label.")
    yield _matrix(audit)
    sources, labels = audit.evidence.suggested[audit.flipped], audit.labels[audit.flipped]
    large = [flow for flow in audit.flows[:_FLOWS_SHOWN] if flow.count >= _SHOWN // 2]
    for flow in large:
        rows = audit.flipped[(sources == flow.source) & (labels == flow.label)]
        yield tag("h3", _flow_title(audit, flow))
        yield _samples(audit, rows)
        yield _findings(audit, rows)
    if len(audit.flows) > len(large):
        shown = {(flow.source, flow.label) for flow in large}
        others = [pair not in shown for pair in zip(sources, labels, strict=True)]
        yield tag("h3", f"Scattered flips: {sum(others):,}")
        yield _samples(audit, audit.flipped[others])


def _doubtful(audit: Audit) -> Iterator[Content]:
    rows = audit.order[audit.count :]
    rows = rows[audit.evidence.suggested[rows] != audit.labels[rows]]
    if len(rows):
        yield tag("h2", "Doubtful, but not flagged")
        yield _muted("The next in rank. Honest labelling mistakes and hard samples are found here.")
        yield _samples(audit, rows)


def _flow_title(audit: Audit, flow: Flow) -> str:
    share = flow.count / (audit.evidence.suggested == flow.source).sum()
    source, label = audit.name(flow.source), audit.name(flow.label)
    return f"{source} labelled as {label}: {flow.count:,} samples, {share:.1%} of the class"


def _matrix(audit: Audit) -> Html:
    counts = {(flow.source, flow.label): flow.count for flow in audit.flows}
    busiest = dict.fromkeys([*np.ravel(list(counts)).tolist(), *np.unique(audit.labels).tolist()])
    classes = sorted(list(busiest)[:_MATRIX_CLASSES])

    def cell(count: int) -> Html:
        heat = int(np.ceil(3 * count / audit.flows[0].count))
        return tag("span", f"{count:,}" if count else "·", class_=f"heat{heat}")

    rows = [[audit.name(a), *(cell(counts.get((a, b), 0)) for b in classes)] for a in classes]
    return tag("div", table(["", *map(audit.name, classes)], rows), class_="matrix card")


def _findings(audit: Audit, rows: np.ndarray) -> Content:
    """The generated disagreements to which most of these samples were traced."""
    trace = audit.evidence.trace
    if not (trace and isinstance(audit.data.space, Images)):
        return None
    nearest = Counter(trace.nearest[rows][trace.likeness[rows] > 0.5].tolist())
    figures = [
        _figure(
            image(trace.findings[finding], "A finding"),
            f"reference: {audit.name(trace.answers[finding, 0])}",
            f"model: {audit.name(trace.answers[finding, 1])}",
        )
        for finding, _ in nearest.most_common(_SHOWN // 2)
    ]
    return figures and [_muted("Traced from these findings:"), tag("div", figures, class_="grid")]


def _samples(audit: Audit, rows: np.ndarray) -> Html:
    data, evidence, rows = audit.data, audit.evidence, rows[:_SHOWN]
    labels = [audit.name(label) for label in audit.labels[rows]]
    suggested = [audit.name(label) for label in evidence.suggested[rows]]
    places = [data.files[row] if data.files else f"#{data.index[row]}" for row in rows]
    if isinstance(data.space, Images):
        figures = [
            _figure(image(data.x[row], place), f"labelled {label}", f"looks like {other}", place)
            for row, label, other, place in zip(rows, labels, suggested, places, strict=True)
        ]
        return tag("div", figures, class_="grid")
    scores = [f"{score:.2f}" for score in evidence.score[rows]]
    columns = zip(places, labels, suggested, _odd_features(audit, rows), scores, strict=True)
    return table(["Row", "Label", "Looks like", "Unusual for its label", "Score"], columns, text=4)


def _odd_features(audit: Audit, rows: np.ndarray) -> list[str]:
    """The values that are rarest among the unflagged rows with the same label."""
    data, sound, texts = audit.data, ~audit.evidence.flagged, []
    for row in rows:
        peers = data.x[np.flatnonzero(sound & (audit.labels == audit.labels[row]))[:1000]]
        rarity = np.minimum((peers <= data.x[row]).sum(0), (peers >= data.x[row]).sum(0))
        oddest = np.argsort(rarity, kind="stable")[:_FEATURES_SHOWN]
        texts.append(", ".join(f"{data.features[i]} = {data.x[row, i]:.4g}" for i in oddest))
    return texts


def _figure(picture: Html, *lines: str) -> Html:
    return tag("figure", picture, tag("figcaption", [tag("span", line) for line in lines]))


def _muted(text: str) -> Html:
    return tag("p", text, class_="muted")
