"""What the report needs of all findings, gathered in one pass so that few have to be kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from deepxplore_py.constraints import kind_of
from deepxplore_py.reporting.wording import Severity, Wording, direction, severity
from deepxplore_py.runs.records import Finding

Group = tuple[str | None, int | None, str]
"""The constraint, the model that stands apart, and who says what."""
KEPT = 2000
_FLOAT32 = 1e-6
"""About what float32 arithmetic blurs, as a share of the values."""


class Digest:
    def __init__(self, findings: Iterable[Finding], wording: Wording) -> None:
        self.wording = wording
        self.first: list[Finding] = []
        """Kept, since most runs have no more, and then need to be read only once."""
        self.severities: list[Severity] = []
        self.groups: dict[Group, int] = {}
        """Numbered as they first appear."""
        self.group_of: list[int] = []
        self.traits: Counter[tuple[str | None, str, str]] = Counter()
        """How many findings of each constraint have each of the `traits`."""
        self.certified = 0
        """How many findings went through certification, whatever came of it."""
        self.distances: list[dict[str, list[float]]] = [defaultdict(list) for _ in wording.models]
        """Each model's radii and margins."""
        self.refusals: list[Counter[str | None]] = [Counter() for _ in wording.models]
        self._said: dict[object, tuple[int | None, str]] = {}
        for finding in findings:
            self._add(finding)

    def __len__(self) -> int:
        return len(self.severities)

    def _add(self, finding: Finding) -> None:
        wording, spec = self.wording, finding.constraint
        if len(self.first) < KEPT:
            self.first.append(finding)
        group = spec, *self._who_says_what(finding)
        self.severities.append(severity(finding))
        self.group_of.append(self.groups.setdefault(group, len(self.groups)))
        for facet, value in traits(finding, wording):
            self.traits[spec, facet, value] += 1
        if finding.certificates:
            self.certified += 1
            for model, proof in enumerate(finding.certificates["models"]):
                if proof["margin"] is not None:
                    self.distances[model]["margin"].append(proof["margin"])
                if proof["radius"] is None:
                    self.refusals[model][proof.get("reason")] += 1
                else:
                    self.distances[model]["radius"].append(meaningful(proof["radius"], finding))

    def _who_says_what(self, finding: Finding) -> tuple[int | None, str]:
        """Worked out once for each set of labels, since most findings repeat one."""
        labels = *finding.labels, *finding.seed_labels
        key = (finding.odd, labels) if all(type(label) is int for label in labels) else None
        if key is None or key not in self._said:
            self._said[key] = self.wording.apart(finding), self.wording.pattern(finding)
        return self._said[key]


def traits(finding: Finding, wording: Wording) -> Iterator[tuple[str, str]]:
    """What findings are counted and filtered by, as a facet and its value. None names a model."""
    if way := direction(finding):
        yield "direction", way
    for name, _ in kind_of(finding.constraint).details(finding.change):
        yield "feature", name
    if wording.task.discrete and finding.constraint:
        yield "answer", wording.answer(finding.seed_labels[0])
    elif wording.task.discrete and finding.true_label is not None:
        yield "truth", wording.answer(finding.true_label)


def meaningful(radius: float, finding: Finding) -> float:
    """Zero for a radius that is lost in rounding. The change gives the scale of small units."""
    return radius if radius >= _FLOAT32 * min(finding.change["l2"] or 1, 1) else 0.0
