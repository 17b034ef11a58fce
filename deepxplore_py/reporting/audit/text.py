"""An audit in words."""

from pathlib import Path

from deepxplore_py.data import Dataset
from deepxplore_py.messages import printable
from deepxplore_py.models.columns import table_of
from deepxplore_py.poison import Patch, Pattern, Ranking, Trigger, Values
from deepxplore_py.poison.searches import METHODS
from deepxplore_py.reporting.summary import table

SUSPECTS, PAGE = "suspects.csv", "audit.html"
_FLOWS_PRINTED = 5
_JUDGES = {
    "copies": "fresh copies",
    "probabilities": "your probabilities",
    "ridge": "the built-in classifier",
    "embeddings": "a classifier of your embeddings",
    "reference": "the reference",
}


def verdict(audit: Ranking) -> str:
    total = len(audit.data)
    if audit.count:
        return f"{audit.count:,} of {total:,} samples ({audit.count / total:.1%}) look poisoned."
    if audit.evidence.conclusive and audit.evidence.searched:
        return f"None of the {total:,} samples looks poisoned."
    return f"The audit of {total:,} samples is inconclusive."


def basis(audit: Ranking) -> str:
    """Who judged, and how far that can be trusted."""
    evidence = audit.evidence
    together = (evidence.log_probabilities.argmax(1) == audit.labels).mean()
    if len(evidence.confirmed) == 1:
        (judge,) = evidence.confirmed
        text = f"{_JUDGES[judge].capitalize()} confirms {together:.1%} of the labels."
    else:
        each = ", ".join(f"{_JUDGES[k]} {share:.1%}" for k, share in evidence.confirmed.items())
        text = f"The judges confirm {together:.1%} of the labels ({each})."
    if evidence.conclusive:
        return text
    text += " That is too few to tell flips from hard samples, which are ranked but not flagged."
    if evidence.trace:
        return f"{text} Give a more accurate reference."
    return f"{text} Give a better model or more --epochs, --embeddings, or a --reference."


def search(audit: Ranking) -> str:
    """What was looked for, and whether it could have been found."""
    looks_for = METHODS[audit.data.space.kind].looks_for
    if not audit.evidence.searched:
        return (
            "Triggers cannot be ruled out: the built-in classifier learns too little of this data "
            "to confirm one. Give --embeddings from a pretrained model."
        )
    return (
        f"No {'other ' * bool(audit.triggers)}trigger was found. The audit looked for {looks_for}."
    )


def describe(audit: Ranking, trigger: Trigger) -> str:
    match trigger.mark:
        case Patch(mask=mask, corner=corner):
            place = "at {}x{}".format(*corner) if corner else "in varying places"
            return "a {}x{} patch {}".format(*mask.shape, place)
        case Pattern(shows=("pattern",)):
            return "a blended pattern"
        case Pattern(shows=shows):
            return f"a change of {' and '.join(shows)}"
        case Values(columns=columns):
            return ", ".join(cell(audit.data, trigger.rows[0], column) for column in columns)


def cell(data: Dataset, row: int, column: int) -> str:
    table = table_of(data.space)
    assert table
    value = table.value(column, data.x[row, column])
    shown = f"{value:.10g}" if isinstance(value, float) else value
    return f"{table.names[column]} {'is missing' if shown is None else f'= {shown}'}"


def reasons(audit: Ranking) -> list[str]:
    """For each row of the data; empty where the judges agree with its label."""
    evidence, flagged, texts = audit.evidence, audit.evidence.flagged, [""] * len(audit.data)
    for row in (evidence.suggested != audit.labels).nonzero()[0]:
        looks = f"looks like {audit.name(evidence.suggested[row])}"
        texts[row] = f"{'flip' if flagged[row] else 'doubtful'}: {looks}"
        if flagged[row] and evidence.trace and evidence.trace.likeness[row] > 0.5:
            label = audit.name(audit.labels[row])
            texts[row] = f"traced: {looks}, and like a finding that the model calls {label}"
    for trigger in audit.triggers:
        reason = f"trigger: {describe(audit, trigger)}"
        for row in trigger.rows:
            texts[row] = reason
    return texts


def summary(audit: Ranking, folder: Path, cleaned: Path | None) -> str:
    lines = [verdict(audit), basis(audit), ""]
    lines += [
        f"Trigger: {describe(audit, trigger)}, on {len(trigger.rows):,} samples labelled "
        f"{audit.name(trigger.label)}."
        for trigger in audit.triggers
    ]
    if not (audit.triggers and audit.evidence.searched):
        lines.append(search(audit))
    if audit.flows:
        rows = [
            [audit.name(flow.source), audit.name(flow.label), f"{flow.count:,}"]
            for flow in audit.flows[:_FLOWS_PRINTED]
        ]
        if rest := audit.flows[_FLOWS_PRINTED:]:
            rows.append([f"{len(rest)} more", "", f"{sum(flow.count for flow in rest):,}"])
        lines += ["", *table(["Looks like", "Labelled", "Samples"], rows)]
    lines += ["", f"Page: {folder / PAGE}", f"Ranking: {folder / SUSPECTS}"]
    if cleaned:
        lines.append(f"Without the flagged samples: {cleaned}")
    return "\n".join(map(printable, lines))
