"""audit.html: the verdict, the triggers, the flows between classes, and the samples behind them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from deepxplore_py.models.columns import table_of
from deepxplore_py.poison import Flow, Ranking, Trigger
from deepxplore_py.reporting.audit import text
from deepxplore_py.reporting.audit.pictures import trigger_pictures
from deepxplore_py.reporting.page import Html, asset, image, page, render

_SHOWN = 24
"""The samples of a group that show before it is unfolded."""
_DOUBTFUL = 120
_FLOWS_SHOWN = 5
_MATRIX_CLASSES = 16
_FEATURES_SHOWN = 3
_PEERS = 1000


@dataclass(frozen=True)
class _Sample:
    place: str
    label: str
    suggested: str
    score: float
    picture: Html | None
    cells: list[str]
    """A row's values, the most unusual for its label first."""


@dataclass(frozen=True)
class _Group:
    title: str
    samples: list[_Sample]
    note: str = ""
    figures: list[tuple[Html, list[str]]] = field(default_factory=list)
    """Pictures that explain the group, with their captions."""


def audit_page(audit: Ranking) -> str:
    groups = _Groups(audit)
    body = render(
        "audit/audit.html",
        verdict=text.verdict(audit),
        basis=text.basis(audit),
        search=text.search(audit),
        suspects=text.SUSPECTS,
        flagged=audit.count,
        triggers=[groups.of_trigger(trigger) for trigger in audit.triggers],
        matrix=_matrix(audit) if audit.flows else None,
        flows=list(groups.of_flows()),
        doubtful=groups.doubtful(),
        shown=_SHOWN,
        features_shown=_FEATURES_SHOWN,
    )
    return page("Audit of training labels", body, style=asset(__package__, "audit.css"))


class _Groups:
    def __init__(self, audit: Ranking) -> None:
        self.audit, self.data, self.evidence = audit, audit.data, audit.evidence
        sound = ~audit.evidence.flagged
        self._peers = cache(lambda label: np.flatnonzero(sound & (audit.labels == label))[:_PEERS])

    def of_trigger(self, trigger: Trigger) -> _Group:
        pictures = trigger_pictures(self.audit, trigger)
        return _Group(
            f"Trigger: {text.describe(self.audit, trigger)}",
            self._samples(trigger.rows),
            f"{len(trigger.rows):,} samples have it and are labelled "
            f"{self.audit.name(trigger.label)}. Apart from that, they look like other classes.",
            [(image(pixels, caption), [caption]) for caption, pixels in pictures.items()],
        )

    def of_flows(self) -> Iterator[_Group]:
        audit, rest = self.audit, self.audit.flipped
        for flow in audit.flows[:_FLOWS_SHOWN]:
            if flow.count >= _SHOWN // 2:
                own = (self.evidence.suggested[rest] == flow.source) & (
                    audit.labels[rest] == flow.label
                )
                rows, rest = rest[own], rest[~own]
                yield _Group(self._title(flow), self._samples(rows), figures=self._findings(rows))
        if len(rest):
            yield _Group(f"Scattered flips: {len(rest):,}", self._samples(rest))

    def doubtful(self) -> list[_Sample]:
        rows = self.audit.order[self.audit.count :]
        return self._samples(
            rows[self.evidence.suggested[rows] != self.audit.labels[rows]][:_DOUBTFUL]
        )

    def _title(self, flow: Flow) -> str:
        share = flow.count / (self.evidence.suggested == flow.source).sum()
        source, label = self.audit.name(flow.source), self.audit.name(flow.label)
        return f"{source} labelled as {label}: {flow.count:,} samples, {share:.1%} of the class"

    def _findings(self, rows: np.ndarray) -> list[tuple[Html, list[str]]]:
        """The generated disagreements to which most of these samples were traced."""
        if not (trace := self.evidence.trace):
            return []
        nearest = Counter(trace.nearest[rows][trace.likeness[rows] > 0.5].tolist())
        figures = []
        for finding, _ in nearest.most_common(_SHOWN // 2):
            if (pixels := self.data.space.picture(trace.findings[finding])) is not None:
                reference, model = map(self.audit.name, trace.answers[finding])
                captions = [f"reference: {reference}", f"model: {model}"]
                figures.append((image(pixels, "A finding"), captions))
        return figures

    def _samples(self, rows: np.ndarray) -> list[_Sample]:
        return [self._sample(row) for row in rows.tolist()]

    def _sample(self, row: int) -> _Sample:
        data, pixels = self.data, self.data.space.picture(self.data.x[row])
        place = data.files[row] if data.files else f"#{data.index[row]}"
        return _Sample(
            place=place,
            label=self.audit.name(self.audit.labels[row]),
            suggested=self.audit.name(self.evidence.suggested[row]),
            score=self.evidence.score[row],
            picture=None if pixels is None else image(pixels, place),
            cells=self._cells(row) if data.features else [],
        )

    def _cells(self, row: int) -> list[str]:
        values, peers = self.data.x[row], self.data.x[self._peers(self.audit.labels[row])]
        rarity = np.minimum((peers <= values).sum(0), (peers >= values).sum(0))
        rarity = np.where(np.isnan(values), np.isnan(peers).sum(0), rarity)
        if table := table_of(self.data.space):  # Categories have no order.
            known = [column for column in table.text if not np.isnan(values[column])]
            rarity[known] = (peers[:, known] == values[known]).sum(0)
        return [text.cell(self.data, row, column) for column in np.argsort(rarity, kind="stable")]


def _matrix(audit: Ranking) -> list[tuple[str, list[tuple[int, int]]]]:
    """For each of the busiest classes, its name, and the count and heat of its flow to each."""
    counts = {(flow.source, flow.label): flow.count for flow in audit.flows}
    busiest = dict.fromkeys([*np.ravel(list(counts)).tolist(), *np.unique(audit.labels).tolist()])
    classes = sorted(list(busiest)[:_MATRIX_CLASSES])

    def cell(count: int) -> tuple[int, int]:
        return count, -(-3 * count // audit.flows[0].count)

    return [(audit.name(a), [cell(counts.get((a, b), 0)) for b in classes]) for a in classes]
