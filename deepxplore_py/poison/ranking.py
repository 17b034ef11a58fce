"""What an audit found, sample by sample and in sum."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepxplore_py.data import Dataset
from deepxplore_py.poison.evidence import Evidence
from deepxplore_py.poison.trigger import Trigger


@dataclass(frozen=True)
class Flow:
    """Flagged samples that seem to be of one class, and are labelled as another."""

    source: int
    label: int
    count: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking:
    data: Dataset
    evidence: Evidence

    @cached_property
    def labels(self) -> np.ndarray:
        assert self.data.y is not None
        return self.data.y

    @cached_property
    def order(self) -> np.ndarray:
        """The rows of the data, the most suspect first."""
        return np.argsort(-self.evidence.score, kind="stable")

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

    def name(self, label: int) -> str:
        names = self.data.class_names
        return names[label] if label < len(names) else str(label)
