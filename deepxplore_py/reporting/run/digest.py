"""What the report needs of all findings, gathered in one pass so that none has to be kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from deepxplore_py.reporting.wording import Severity, Wording, severity
from deepxplore_py.runs.records import Finding

Group = tuple[str | None, int | None, str]
"""The constraint, the model that stands apart, and who says what."""


class Digest:
    def __init__(self, findings: Iterable[Finding], wording: Wording) -> None:
        self.wording = wording
        self.severities: list[Severity] = []
        self.groups: dict[Group, int] = {}
        """Numbered as they first appear."""
        self.group_of: list[int] = []
        self.certified = 0
        """How many findings went through certification, whatever came of it."""
        self.distances: list[dict[str, list[float]]] = [defaultdict(list) for _ in wording.models]
        """Each model's radii and margins."""
        self.refusals: list[Counter[str | None]] = [Counter() for _ in wording.models]
        for finding in findings:
            self._add(finding)

    def __len__(self) -> int:
        return len(self.severities)

    def _add(self, finding: Finding) -> None:
        wording, apart = self.wording, self.wording.apart(finding)
        group = finding.constraint, apart, wording.pattern(finding)
        self.severities.append(severity(finding))
        self.group_of.append(self.groups.setdefault(group, len(self.groups)))
        if finding.certificates:
            self.certified += 1
            for model, proof in enumerate(finding.certificates["models"]):
                for name in ("radius", "margin"):
                    if proof[name] is not None:
                        self.distances[model][name].append(proof[name])
                if proof["radius"] is None:
                    self.refusals[model][proof.get("reason")] += 1
