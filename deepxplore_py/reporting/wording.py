"""Findings in plain words, and in order of how bad they are."""

import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from deepxplore_py.constraints import Family, kind_of
from deepxplore_py.runs import Finding, Run
from deepxplore_py.tasks import Answer, Task, Voice
from deepxplore_py.tasks.base import SEED, is_numbers

_LEGIBLE = 4
"""An answer of more numbers than this tells a reader nothing, so its movement is given instead."""


class Step(NamedTuple):
    """Something to do next, and the command that does it."""

    text: str
    command: str | None = None

    def __str__(self) -> str:
        return f"{self.text}: {self.command}" if self.command else self.text


class Severity(NamedTuple):
    constraint: str | None
    gap: float
    size: float


def severity(finding: Finding) -> Severity:
    gap = math.inf if finding.failures else finding.gap
    return Severity(finding.constraint and sys.intern(finding.constraint), gap, size(finding))


def sizes_by_constraint(severities: Sequence[Severity]) -> dict[str | None, list[float]]:
    sizes = defaultdict(list)
    for each in severities:
        sizes[each.constraint].append(each.size)
    return sizes


def worst_order(severities: Sequence[Severity]) -> list[int]:
    """A large gap from a small change is worst. Each constraint has its own idea of small."""
    sizes = sizes_by_constraint(severities)
    usual = {constraint: statistics.median(values) or 1 for constraint, values in sizes.items()}
    keys = [-each.gap / (1 + each.size / usual[each.constraint]) for each in severities]
    return sorted(range(len(keys)), key=keys.__getitem__)


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    return [findings[i] for i in worst_order(list(map(severity, findings)))]


def size(finding: Finding) -> float:
    """How large the change is, in its constraint's own measure."""
    measure = kind_of(finding.constraint).measure
    return finding.change[measure.key] * measure.scale


def change(finding: Finding) -> str:
    """What was done to the seed."""
    return kind_of(finding.constraint).words(finding.change) if finding.constraint else "unchanged"


@lru_cache
def directions(spec: str | None) -> tuple[str, str] | None:
    """What the two ways are called, of a constraint that can go either way."""
    kind = kind_of(spec)
    return kind.directions if issubclass(kind, Family) and kind.signed else None


def direction(finding: Finding) -> str | None:
    """Such as "darker"."""
    ways, amount = directions(finding.constraint), finding.change.get("amount")
    return ways[amount > 0] if ways and amount else None


def origin(finding: Finding) -> str:
    return f"seed {finding.seed_index}" + (f" ({finding.source})" if finding.source else "")


@dataclass(frozen=True)
class Wording:
    """Names for the models and their answers."""

    models: Sequence[str]
    classes: Sequence[str]
    task: Task

    @classmethod
    def of(cls, run: Run) -> "Wording":
        names = [model.name for model in run.manifest.models]
        return cls(names, run.manifest.data.class_names, run.task)

    def answer(self, answer: Answer | None) -> str:
        return "nothing" if answer is None else self.task.show(answer, self.classes)

    def is_legible(self, answer: Answer | None) -> bool:
        many = isinstance(answer, list) and len(answer) > _LEGIBLE
        return self.task.discrete or not (many and is_numbers(answer))

    def movement(self, finding: Finding, model: int) -> float | None:
        """How far a model's answer is from its own on the seed, if that can be said."""
        now, before = finding.labels[model], finding.seed_labels[model]
        known = finding.constraint and now is not None and before is not None
        return self.task.distance(now, before) if known else None

    def _says(self, finding: Finding, model: int) -> str:
        if failure := finding.failures and finding.failures[model]:
            return failure
        if not self.is_legible(answer := finding.labels[model]):
            moved = self.movement(finding, model)
            return "answers" if moved is None else f"moves by {moved:.3g}"
        share = f" ({finding.confidences[model]:.0%})" if finding.confidences else ""
        return f"says {self.answer(answer)}{share}"

    def sentence(self, finding: Finding) -> str:
        """Such as: seed 7, darker by 3 grey levels: old says 4 (61%), new says 9 (97%)."""
        said = ", ".join(f"{name} {self._says(finding, n)}" for n, name in enumerate(self.models))
        if len(self.models) == 1 and finding.constraint and self.is_legible(finding.seed_labels[0]):
            said += f", and {self.answer(finding.seed_labels[0])} on the seed"
        if not (self.task.discrete or finding.failures):
            said += f", a gap of {finding.gap:.3g}"
        if finding.true_label is not None:
            said += f"; the truth is {self.answer(finding.true_label)}"
        return f"{origin(finding)}, {change(finding)}: {said}"

    def apart(self, finding: Finding) -> int | None:
        """The odd one out. Two models have none: then it is the one that left its seed's answer."""
        if None in finding.labels:
            return finding.labels.index(None)
        if len(self.models) != 2 or None in finding.seed_labels:
            return finding.odd
        a, b = map(self.task.distance, finding.labels, finding.seed_labels)
        return None if a is None or b is None or a == b else int(b > a)

    def pattern(self, finding: Finding) -> str:
        """Who says what. Findings of one constraint that share this are taken for one fault."""
        apart = self.apart(finding)
        if finding.failures and apart is not None:
            return f"{self.models[apart]} {finding.failures[apart]}"
        voices = list(map(Voice, self.models, finding.labels))
        if len(voices) == 1:
            voices.append(Voice(SEED, finding.seed_labels[0]))
        elif len(voices) > 2 and apart is None:
            said = sorted({self.answer(answer) for answer in finding.labels})
            return "No odd one out" + (f": {' or '.join(said)}" if self.task.discrete else "")
        return self.task.pattern(voices.pop(apart or 0), voices, self.classes)
