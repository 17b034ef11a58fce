"""What a comparison found, and how to say it."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from deepxplore_py.data.text import count, listing
from deepxplore_py.diagnose.result import Cause
from deepxplore_py.messages import printable
from deepxplore_py.reporting.summary import reading, table
from deepxplore_py.reporting.wording import Step, Wording, direction, worst_first
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.comparison import ComparisonRecord, Slice, Verdict
from deepxplore_py.runs.records import Manifest

_STATUS = {"faulty": 1, "worse": 1, "faithful": 0, "no-worse": 0, "inconclusive": 3}
SLICES_SHOWN, _EXAMPLES_SHOWN = 6, 3
_RETRAIN = "deepxplore retrain --baseline BASELINE -m CANDIDATE --data TRAINING_DATA --out DIR"
SLICE_COLUMNS = ("Slice", "Seeds", "Regressions", "Fixes", "Loss (95%)", "")


@dataclass(frozen=True, repr=False)
class Comparison:
    """A finished run of `compare`. Printing it gives the summary."""

    run: Run

    @property
    def record(self) -> ComparisonRecord:
        assert self.run.manifest.comparison is not None
        return self.run.manifest.comparison

    @property
    def verdict(self) -> Verdict:
        return self.record.verdict

    @property
    def cause(self) -> Cause | None:
        return self.record.cause

    @property
    def slices(self) -> list[Slice]:
        return self.record.slices

    @property
    def status(self) -> int:
        """The command's exit status."""
        return _STATUS[self.verdict]

    @property
    def passed(self) -> bool:
        return not self.status

    def __bool__(self) -> bool:
        return self.passed

    def __fspath__(self) -> str:
        """So that `replay`, `augment` and `build_report` take it as they take a run folder."""
        return str(self.run.path)

    def __repr__(self) -> str:
        return f"<Comparison {self.run.path}: {self.verdict}>"

    def as_json(self) -> dict[str, Any]:
        keys = ("verdict", "cause", "slices", "relation", "unchecked", "needed")
        fields = asdict(self.record)
        return {key: fields[key] for key in keys}

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        record, (old, new) = self.record, Wording.of(self.run).models
        allow, whole = _percent(record.allow), record.slices[0]
        if record.cause:
            layer = record.cause.layer
            where = f"its {layer}" if layer in ("input", "output") else f"layer {layer}"
            kind = "" if record.cause.kind == layer else f" ({record.cause.kind})"
            return f"Faulty: {new} departs from {old} at {where}{kind}."
        if record.verdict == "worse":
            worst = self._worse[0]
            return (
                f"Worse: on {worst.name}, {new} loses {loss(worst):.1%} of the seeds to {old}, and "
                f"at least {worst.low:.1%} with 95% confidence."
            )
        if record.verdict == "faithful":
            layers = count(len(record.layers), "layer")
            return f"Faithful: {new} computes what {old} does, within rounding, in all {layers}."
        if record.verdict == "no-worse":
            return f"No worse: {new} is shown not to lose more than {allow} of the seeds to {old}."
        if not self.run.complete and whole.seeds == self.run.manifest.data.count:
            return "Inconclusive: the time was up before all layers were checked."
        if not self.run.complete:
            total = count(self.run.manifest.data.count, "seed")
            if whole.seeds == self.run.manifest.data.count:
                return "Inconclusive: the time was up before all layers were checked."
            return f"Inconclusive: the time was up after {whole.seeds:,} of {total}."
        if faults := self.run.manifest.models[0].faults:
            return f"Inconclusive, as the baseline is broken: {faults[0]}"
        return (
            f"Inconclusive: on {count(whole.seeds, 'seed')}, a loss of more than {allow} by {new} "
            "is neither shown nor ruled out."
        )

    @property
    def _worse(self) -> list[Slice]:
        """From the worst. Of two that are as bad, the narrower says more."""
        worse = (part for part in self.slices if part.worse)
        return sorted(worse, key=lambda part: (-part.low, -len(part.name)))

    @property
    def grounds(self) -> list[str]:
        """The cause, and what was and was not checked."""
        record = self.record
        lines = [record.cause.explanation] if record.cause else []
        if record.cause and record.cause.candidate_layer != record.cause.layer:
            lines.append(f"The candidate calls that layer {record.cause.candidate_layer}.")
        if others := [part.name for part in self._worse][record.verdict == "worse" :]:
            lines.append(f"It is also worse on {listing(others, 3)}.")
        taken = f"The candidate is a {record.relation}."
        if record.relation == "unknown":
            taken = "It is not known whether the candidate is a build or a version."
        lines.append(f"{taken} {record.evidence}")
        if record.unchecked and record.relation != "version" and not record.cause:
            lines.append(f"{record.unchecked.rstrip('.')}. So it is judged by its answers.")
        if undecided := record.slices[0].undecided:
            lines.append(
                f"They disagree on {count(undecided, 'seed')}, and no label says who is right."
            )
        return lines

    @property
    def examples(self) -> list[Finding]:
        """Inputs on which the candidate does worse, the most convincing first."""
        wording = Wording.of(self.run)
        worse = [part.name for part in self._worse]

        def is_regression(finding: Finding) -> bool:
            if finding.failures:
                return not finding.failures[0]
            if (truth := finding.true_label) is None:
                old, new = (wording.movement(finding, model) for model in (0, 1))
            else:
                old, new = (wording.task.distance(answer, truth) for answer in finding.labels)
            return old is not None and new is not None and new > old

        def place(finding: Finding) -> int:
            """That of the worst slice that it lies in."""
            spec, truth = finding.constraint, f" {wording.answer(finding.true_label)}"
            own = spec, f"{spec} ({direction(finding)})"
            inside = (name in own if spec else name.endswith(truth) for name in worse)
            return next((n for n, lies in enumerate(inside) if lies), len(worse))

        found = filter(is_regression, [*self.run.naturals, *self.run.findings])
        return sorted(worst_first([*found]), key=place)

    @property
    def exhibits(self) -> list[Finding]:
        """The first few examples, each of another seed. A candidate that passes has none."""
        firsts: dict[int, Finding] = {}
        for finding in [] if self.passed else self.examples:
            firsts.setdefault(finding.seed_index, finding)
        return list(firsts.values())[:_EXAMPLES_SHOWN]

    @property
    def exhibits_title(self) -> str:
        """Only a label can say that an answer is worse."""
        does = "does worse" if self.record.labelled else "is less steady"
        return f"Inputs on which the candidate {does}"

    def next_steps(self, folder: str) -> list[Step]:
        record = self.record
        if record.cause:
            return [Step(f"{record.cause.advice} Then compare again.")]
        if record.verdict == "worse":
            augment = f"deepxplore augment {shlex.quote(folder)} --out more.npz"
            if not self.run.task.certifiable:  # Like a proof, retraining needs one largest score.
                return [Step("Keep the baseline, or train the candidate on the findings", augment)]
            return [
                Step("Keep the baseline, or mend the candidate", _RETRAIN),
                Step("Or train on the findings", augment),
            ]
        if record.verdict != "inconclusive":
            return [Step("You may ship it, as far as these seeds and constraints can show.")]
        if not self.run.complete:
            return [Step("Repeat the command with --resume.")]
        steps = [Step(f"Give about {record.needed:,} seeds.")] if record.needed else []
        if record.slices[0].undecided:
            steps.append(
                Step("They disagree on the seeds, and only labels could tell who is right.")
            )
        return steps or [Step("Mend the baseline, or choose another --allow.")]

    @property
    def slice_rows(self) -> list[list[str]]:
        """The first few, under SLICE_COLUMNS."""
        return [
            [
                part.name,
                *(f"{n:,}" for n in (part.seeds, part.regressions, part.fixes)),
                interval(part),
                "worse" * part.worse,
            ]
            for part in self.slices[:SLICES_SHOWN]
        ]

    @property
    def other_slices(self) -> str | None:
        rest = self.slices[SLICES_SHOWN:]
        worse = sum(part.worse for part in rest)
        return f"{count(len(rest), 'slice')} more, {worse} worse" if rest else None

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield from (self.headline, *self.grounds, "")
        yield from (line.rstrip() for line in table(SLICE_COLUMNS, self.slice_rows))
        if self.other_slices:
            yield f"and {self.other_slices}"
        if exhibits := self.exhibits:
            yield from ("", f"{self.exhibits_title}:")
            yield from (f"  {Wording.of(self.run).sentence(finding)}" for finding in exhibits)
        yield from ("", reading(self.run.manifest))
        yield from (f"Next: {step}" for step in self.next_steps(str(self.run.path)))
        yield f"Report: {self.run.path / 'report.html'}"


def is_comparison(manifest: Manifest) -> bool:
    """Whether `compare` made the run. It has its verdict only once it is finished."""
    return "allow" in manifest.settings


def no_verdict(manifest: Manifest) -> str:
    """The headline of a comparison that was cut off."""
    old, new = manifest.models[0].name, manifest.models[-1].name
    return f"No verdict yet: the comparison of {new} with {old} was cut off."


def interval(part: Slice) -> str:
    return f"{part.low:+.1%} to {part.high:+.1%}"


def loss(part: Slice) -> float:
    return (part.regressions - part.fixes) / part.seeds


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
