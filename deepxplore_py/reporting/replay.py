"""What a replay found, and how to say it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from deepxplore_py.data.text import count, listing
from deepxplore_py.messages import printable
from deepxplore_py.reporting.summary import table
from deepxplore_py.reporting.wording import Wording, worst_first
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.run import Run


@dataclass(frozen=True)
class Damage:
    finding: Finding
    reason: str


@dataclass(frozen=True, kw_only=True, repr=False)
class Replay:
    """Each of the run's findings is in one of the five lists, with today's answers."""

    run: Run
    wording: Wording
    fixed: list[Finding] = field(default_factory=list)
    failing: list[Finding] = field(default_factory=list)
    drifted: list[Finding] = field(default_factory=list)
    """The models agree, but on a new mistake, or a lone one has given up its answer on the seed."""
    shared: list[Finding] = field(default_factory=list)
    """They agree on a mistake that is not new: the seed had it, or a faithful copy took it over."""
    damaged: list[Damage] = field(default_factory=list)
    notes: Sequence[str] = ()
    """How the models differ from the recorded ones."""
    faults: Sequence[str] = ()
    """Signs that a model is broken, so that agreeing with it fixes nothing."""

    @property
    def passed(self) -> bool:
        return self.run.complete and not (
            self.failing or self.drifted or self.damaged or self.faults
        )

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        return f"<Replay of {self.run.path}: {self._verdict()}>"

    def judged_by(
        self, models: Sequence[str], notes: Sequence[str], faults: Sequence[str]
    ) -> "Replay":
        wording = replace(self.wording, models=models)
        return replace(self, wording=wording, notes=notes, faults=faults)

    def describe(self, most: int | None = 10) -> str:
        """The result as text, with at most this many findings of each kind; None for all."""
        lines = [self._verdict(), *self.faults, *self.notes, *self._cautions()]
        if self.run.replayed:
            lines += ["", *self._table()]
        lists = {
            "Still failing, worst first": self._sentences(worst_first(self.failing)),
            "Not fixed, as what they agree on is a new mistake": self._sentences(self.drifted),
            "Damaged, and so not judged": [f"{d.finding.id}: {d.reason}" for d in self.damaged],
        }
        for title, entries in lists.items():
            lines += ["", f"{title}:", *(f"  {e}" for e in entries[:most])] if entries else []
            if most is not None and len(entries) > most:
                lines.append(f"  and {len(entries) - most:,} more; --all lists them.")
        if ids := [finding.id for finding in self.fixed]:
            lines += ["", f"Fixed: {listing(ids, len(ids) if most is None else most)}"]
        return "\n".join(map(printable, lines))

    def _verdict(self) -> str:
        if not (total := len(self.run.replayed)):
            return f"{'' if self.passed else 'Failed. '}This run has no findings to replay."
        counts = ", ".join(f"{len(each):,} {name}" for name, each in self._kinds().items())
        return f"{'Passed' if self.passed else 'Failed'}. Of {count(total, 'finding')}: {counts}."

    def _kinds(self) -> dict[str, list[Finding]]:
        rare = {
            "drifted": self.drifted,
            "shared": self.shared,
            "damaged": [damage.finding for damage in self.damaged],
        }
        usual = {"fixed": self.fixed, "still failing": self.failing}
        return usual | {name: findings for name, findings in rare.items() if findings}

    def _cautions(self) -> list[str]:
        lines = (
            [] if self.run.complete else ["The run is incomplete: some seeds were not searched."]
        )
        ties = sum(f.labels.count(f.labels[0]) < len(f.labels) for f in self.fixed)
        if ties and self.wording.task.discrete:
            lines.append(f"On {ties:,} of the fixed, labels still differ, by less than --min-gap.")
        if self.shared:
            lines.append(f"On {len(self.shared):,} they agree on a mistake that was there before.")
        return lines

    def _table(self) -> list[str]:
        counts = {name: Counter(f.constraint for f in each) for name, each in self._kinds().items()}
        specs = dict.fromkeys(finding.constraint for finding in self.run.replayed)
        rows = [[spec or "natural", *(f"{n[spec]:,}" for n in counts.values())] for spec in specs]
        return table(["Constraint", *map(str.capitalize, counts)], rows)

    def _sentences(self, findings: Sequence[Finding]) -> list[str]:
        return [f"{finding.id}: {self.wording.sentence(finding)}" for finding in findings]
