"""What `audit` returns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from deepxplore_py.poison import Ranking
from deepxplore_py.reporting.audit import text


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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Ranking):
    """Printing it gives the summary."""

    path: Path
    cleaned: Path | None = None

    @cached_property
    def suspects(self) -> list[Suspect]:
        """Every sample, the most suspect first."""
        evidence, flagged, reasons = self.evidence, self.evidence.flagged, text.reasons(self)
        return [
            Suspect(
                index=int(self.data.index[row]),
                label=int(self.labels[row]),
                suggested=int(evidence.suggested[row]),
                score=float(evidence.score[row]),
                flagged=bool(flagged[row]),
                reason=reasons[row],
            )
            for row in self.order.tolist()
        ]

    @property
    def verdict(self) -> str:
        return text.verdict(self)

    def __repr__(self) -> str:
        return f"<Audit {self.path}: {self.count} of {len(self.data)} samples flagged>"

    def __str__(self) -> str:
        return text.summary(self, self.path, self.cleaned)
