"""What an audit found, sample by sample and in sum."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from deepxplore_py.data import Dataset
from deepxplore_py.poison import Evidence, Trigger
from deepxplore_py.reporting.summary import table
from deepxplore_py.spaces import Images

SUSPECTS, PAGE = "suspects.csv", "audit.html"
_FLOWS_PRINTED = 5


@dataclass(frozen=True)
class Suspect:
    """A row of suspects.csv."""

    index: int
    """The sample's position in the data that was given."""
    label: int
    suggested: int
    score: float
    flagged: bool
    reason: str


@dataclass(frozen=True)
class Flow:
    """Flagged samples that seem to be of one class, and are labelled as another."""

    source: int
    label: int
    count: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit:
    """Printing it gives the summary."""

    path: Path
    data: Dataset
    evidence: Evidence
    cleaned: Path | None = None

    @cached_property
    def labels(self) -> np.ndarray:
        assert self.data.y is not None
        return self.data.y

    @cached_property
    def order(self) -> np.ndarray:
        """The rows of the data, the most suspect first."""
        return np.argsort(-self.evidence.score, kind="stable")

    @cached_property
    def suspects(self) -> list[Suspect]:
        """Every sample, the most suspect first."""
        evidence, flagged = self.evidence, self.evidence.flagged
        triggers = {row: trigger for trigger in self.triggers for row in trigger.rows.tolist()}
        return [
            Suspect(
                index=int(self.data.index[row]),
                label=int(self.labels[row]),
                suggested=int(evidence.suggested[row]),
                score=float(evidence.score[row]),
                flagged=bool(flagged[row]),
                reason=self._reason(row, flagged[row], triggers.get(row)),
            )
            for row in self.order.tolist()
        ]

    @property
    def flagged(self) -> np.ndarray:
        """The flagged samples' positions in the data that was given, in rising order."""
        return self.data.index[self.evidence.flagged]

    @property
    def triggers(self) -> list[Trigger]:
        return self.evidence.triggers

    @cached_property
    def flipped(self) -> np.ndarray:
        """The rows that are flagged and hold no trigger, the most suspect first."""
        flagged = self.evidence.flagged
        for trigger in self.triggers:
            flagged[trigger.rows] = False
        return self.order[flagged[self.order]]

    @cached_property
    def flows(self) -> list[Flow]:
        """The flipped labels by class, the largest flow first."""
        sources, labels = self.evidence.suggested[self.flipped], self.labels[self.flipped]
        counts = Counter(zip(sources.tolist(), labels.tolist(), strict=True))
        return [Flow(*pair, count) for pair, count in counts.most_common()]

    @property
    def count(self) -> int:
        return len(self.flagged)

    @property
    def verdict(self) -> str:
        total = len(self.data)
        if not (self.count or self.evidence.conclusive):
            return f"The audit of {total:,} samples is inconclusive."
        if not self.count:
            return f"None of the {total:,} samples looks poisoned."
        return f"{self.count:,} of {total:,} samples ({self.count / total:.1%}) look poisoned."

    @property
    def basis(self) -> str:
        """Who judged, and how far that can be trusted."""
        judges = "The reference confirms" if self.evidence.trace else "Fresh copies confirm"
        confirmed = self.evidence.log_probabilities.argmax(1) == self.labels
        text = f"{judges} {confirmed.mean():.1%} of the labels."
        if self.evidence.conclusive:
            return text
        text += (
            " That is too few to tell flips from hard samples, which are ranked but not flagged."
        )
        if self.evidence.trace:
            return f"{text} Give a more accurate reference."
        return f"{text} Scale the inputs, or try more --epochs, another network or a --reference."

    def name(self, label: int) -> str:
        names = self.data.class_names
        return names[label] if label < len(names) else str(label)

    def describe(self, trigger: Trigger) -> str:
        patch = trigger.patch
        place = "at {}x{}".format(*patch.corner) if patch.corner else "in varying places"
        return "a {}x{} patch {}".format(*patch.mask.shape, place)

    def _reason(self, row: int, flagged: bool, trigger: Trigger | None) -> str:
        label, suggested = self.labels[row], self.evidence.suggested[row]
        if trigger:
            return f"trigger: {self.describe(trigger)}"
        if label == suggested:
            return ""
        looks = f"looks like {self.name(suggested)}"
        if not flagged:
            return f"doubtful: {looks}"
        trace = self.evidence.trace
        if trace and trace.likeness[row] > 0.5:
            return f"traced: {looks}, and like a finding that the model calls {self.name(label)}"
        return f"flip: {looks}"

    def __repr__(self) -> str:
        return f"<Audit {self.path}: {self.count} of {len(self.data)} samples flagged>"

    def __str__(self) -> str:
        lines = [self.verdict, self.basis, ""]
        lines += [
            f"Trigger: {self.describe(trigger)}, on {len(trigger.rows):,} samples labelled "
            f"{self.name(trigger.label)}."
            for trigger in self.triggers
        ] or [
            "No trigger was found."
            if isinstance(self.data.space, Images)
            else "Only flips were looked for."
        ]
        if self.flows:
            rows = [
                [self.name(flow.source), self.name(flow.label), f"{flow.count:,}"]
                for flow in self.flows[:_FLOWS_PRINTED]
            ]
            if rest := self.flows[_FLOWS_PRINTED:]:
                rows.append([f"{len(rest)} more", "", f"{sum(flow.count for flow in rest):,}"])
            lines += ["", *table(["Looks like", "Labelled", "Samples"], rows)]
        lines += ["", f"Page: {self.path / PAGE}", f"Ranking: {self.path / SUSPECTS}"]
        if self.cleaned:
            lines.append(f"Without the flagged samples: {self.cleaned}")
        return "\n".join(lines)
