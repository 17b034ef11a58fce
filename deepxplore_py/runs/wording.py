"""Findings in plain words, and in order of how bad they are."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from deepxplore_py.data import LEVELS
from deepxplore_py.data.text import listing
from deepxplore_py.errors import RunError
from deepxplore_py.runs.records import Answer, Finding, Manifest


@contextmanager
def reading_records(folder: Path) -> Iterator[None]:
    """Records are checked for type alone, so they may still not fit each other."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise RunError(
            f"{folder} is damaged: its records do not fit together ({error!r}). "
            "Restore it from a copy, or generate it again."
        ) from error


class Severity(NamedTuple):
    constraint: str | None
    gap: float
    size: float


def severity(finding: Finding) -> Severity:
    return Severity(
        finding.constraint and sys.intern(finding.constraint), finding.gap, size(finding)
    )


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
    """How large the change is, in the unit that `size_unit` names."""
    key, scale, _ = _measure(finding.constraint)
    return finding.change[key] * scale


def size_unit(constraint: str) -> str:
    return _measure(constraint)[2]


def _measure(constraint: str | None) -> tuple[str, int, str]:
    if kind(constraint) in ("lighting", "linf"):
        return "linf", LEVELS, "grey levels"
    # Features have no common scale, so the largest column would decide a distance.
    return ("l0", 1, "features changed") if kind(constraint) == "features" else ("l2", 1, "L2")


def kind(constraint: str | None) -> str:
    return (constraint or "").partition(":")[0]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(line: str) -> str:
    """With control characters spelt out, so that a name cannot forge lines or steer a terminal."""
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    )


def change(finding: Finding) -> str:
    """What was done to the seed."""
    account: dict[str, Any] = finding.change
    amount, levels = account.get("amount", 0), count(round(account["linf"] * LEVELS), "grey level")
    match kind(finding.constraint):
        case "":
            return "unchanged"
        case "lighting":
            return f"{'brighter' if amount > 0 else 'darker'} by {levels}"
        case "occlusion":
            return "a patch at row {}, column {}".format(*account["at"])
        case "blackout":
            return count(len(account["squares"]), "black square")
        case "features":
            return listing([" ".join(feature(entry)) for entry in account["features"]], 3)
        case "rotation":
            return f"turned by {amount:.3g}°"
        case name if amount:
            return f"{name} of {amount:.3g}"
    return f"{count(account['l0'], 'pixel')} moved by up to {levels}"


def feature(entry: dict[str, Any]) -> tuple[str, str]:
    """A changed feature's name, and its values with enough digits to tell them apart."""
    pairs = ((f"{entry['from']:.{n}g}", f"{entry['to']:.{n}g}") for n in (6, 9, 17))
    return entry["name"], " -> ".join(next((p for p in pairs if p[0] != p[1]), ()))


def origin(finding: Finding) -> str:
    return f"seed {finding.seed_index}" + (f" ({finding.source})" if finding.source else "")


@dataclass(frozen=True)
class Wording:
    """Names for the models and their answers."""

    models: Sequence[str]
    classes: Sequence[str]
    regression: bool

    @classmethod
    def of(cls, manifest: Manifest) -> "Wording":
        names = [model.name for model in manifest.models]
        return cls(names, manifest.data.class_names, manifest.regression)

    def answer(self, answer: Answer) -> str:
        if isinstance(answer, list):
            return listing([f"{value:.4g}" for value in answer])
        if self.regression:
            return f"{answer:.4g}"
        return self.classes[int(answer)] if 0 <= answer < len(self.classes) else str(answer)

    def sentence(self, finding: Finding) -> str:
        """Such as: seed 7, darker by 3 grey levels: old says 4 (61%), new says 9 (97%)."""
        shares = [f" ({p:.0%})" for p in finding.confidences or ()] or [""] * len(self.models)
        answers = zip(self.models, finding.labels, shares, strict=True)
        said = ", ".join(f"{name} says {self.answer(a)}{share}" for name, a, share in answers)
        if len(self.models) == 1:
            said += f", and {self.answer(finding.seed_labels[0])} on the seed"
        if finding.true_label is not None:
            said += f"; the truth is {self.answer(finding.true_label)}"
        return f"{origin(finding)}, {change(finding)}: {said}"

    def apart(self, finding: Finding) -> int | None:
        """The odd one out. Two models have none: then it is the one that left its seed's answer."""
        if len(self.models) != 2:
            return finding.odd
        moves = [
            max(abs(a - b) for a, b in zip(_values(now), _values(before), strict=True))
            if self.regression
            else now != before
            for now, before in zip(finding.labels, finding.seed_labels, strict=True)
        ]
        return None if moves[0] == moves[1] else moves.index(max(moves))

    def pattern(self, finding: Finding) -> str:
        """Who says what. Findings of one constraint that share this are taken for one fault."""
        if self.regression:
            return self._value_pattern(finding)
        said, odd = [self.answer(label) for label in finding.labels], self.apart(finding)
        if len(said) == 1:
            return f"{self.answer(finding.seed_labels[0])} becomes {said[0]}"
        if len(said) == 2 and odd is not None:
            kept = f"{self.models[1 - odd]} keeps {said[1 - odd]}"
            return f"{self.models[odd]} moves to {said[odd]}, {kept}"
        if odd is not None:
            others = " or ".join(sorted({*said[:odd], *said[odd + 1 :]}))
            return f"{self.models[odd]} says {said[odd]}, the others {others}"
        if len(said) == 2:
            return f"{self.models[0]} says {said[0]}, {self.models[1]} says {said[1]}"
        return f"No odd one out: {' or '.join(sorted(set(said)))}"

    def _value_pattern(self, finding: Finding) -> str:
        alone = len(self.models) == 1
        voices = finding.labels + finding.seed_labels * alone
        outputs = list(zip(*map(_values, voices), strict=True))
        widest = max(outputs, key=lambda values: max(values) - min(values))
        model = self.apart(finding) or 0
        higher = widest[model] > statistics.fmean(widest)
        rest = "on the seed" if alone else self.models[1 - model]
        return (
            f"{self.models[model]} is {'higher' if higher else 'lower'} than "
            + (rest if len(self.models) < 3 else "the others")
            + (f", in output {outputs.index(widest)}" if len(outputs) > 1 else "")
        )

    def is_wrong(self, finding: Finding, model: int) -> bool:
        """Only a true label can say so."""
        return not self.regression and finding.true_label not in (None, finding.labels[model])


def _values(answer: Answer) -> list[float]:
    return answer if isinstance(answer, list) else [answer]
