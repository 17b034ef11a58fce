"""What a comparison found, and how to say it."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from deepxplore_py.data.text import count, listing
from deepxplore_py.diagnose.result import Cause
from deepxplore_py.messages import printable
from deepxplore_py.reporting.summary import reading, table
from deepxplore_py.reporting.wording import Wording, worst_first
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.comparison import ComparisonRecord, Slice, Verdict

_STATUS = {"faulty": 1, "worse": 1, "faithful": 0, "no-worse": 0, "inconclusive": 3}
_SLICES_SHOWN, _EXAMPLES_SHOWN = 6, 3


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
            return f"Faulty: {new} departs from {old} at {where} ({record.cause.kind})."
        if record.verdict == "worse":
            worse = (part for part in record.slices if part.worse)
            worst, *others = sorted(worse, key=lambda part: (-part.low, -len(part.name)))
            also = f"; it is also worse on {listing([p.name for p in others], 2)}" if others else ""
            return (
                f"Worse: on {worst.name}, {new} loses {loss(worst):.1%} of the seeds to {old}, and "
                f"at least {worst.low:.1%} with 95% confidence{also}."
            )
        if record.verdict == "faithful":
            layers = count(len(record.layers), "layer")
            return f"Faithful: {new} computes what {old} does, within rounding, in all {layers}."
        if record.verdict == "no-worse":
            return f"No worse: {new} is shown not to lose more than {allow} of the seeds to {old}."
        if not self.run.complete:
            total = count(self.run.manifest.data.count, "seed")
            return f"Inconclusive: the time was up after {whole.seeds:,} of {total}."
        if faults := self.run.manifest.models[0].faults:
            return f"Inconclusive, as the baseline is broken: {faults[0]}"
        return (
            f"Inconclusive: on {count(whole.seeds, 'seed')}, a loss of more than {allow} by {new} "
            "is neither shown nor ruled out."
        )

    @property
    def grounds(self) -> list[str]:
        """The cause, and what was and was not checked."""
        record = self.record
        lines = [record.cause.explanation] if record.cause else []
        if record.cause and record.cause.candidate_layer != record.cause.layer:
            lines.append(f"The candidate calls that layer {record.cause.candidate_layer}.")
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
        """Inputs on which the candidate alone goes wrong, the most convincing first."""
        task = self.run.task

        def is_regression(finding: Finding) -> bool:
            if finding.failures:
                return not finding.failures[0]
            truth = finding.seed_labels[0] if finding.true_label is None else finding.true_label
            if finding.constraint is None and finding.true_label is None:
                return False
            old, new = (task.distance(answer, truth) for answer in finding.labels)
            return old is None or new is None or new > old

        found = worst_first([*filter(is_regression, [*self.run.naturals, *self.run.findings])])
        slice_names = [part.name for part in self.slices if part.worse]
        return sorted(found, key=lambda finding: not self._lies_in(finding, slice_names))

    def _lies_in(self, finding: Finding, names: list[str]) -> bool:
        said = Wording.of(self.run).answer(finding.true_label)
        return finding.constraint in names or any(name.endswith(f" {said}") for name in names)

    @property
    def next_steps(self) -> list[str]:
        record, folder = self.record, shlex.quote(str(self.run.path))
        if record.cause:
            return [f"{record.cause.advice} Then compare again."]
        if record.verdict == "worse":
            return [
                "Keep the baseline, or mend the candidate: deepxplore retrain --baseline BASELINE "
                "-m CANDIDATE --data TRAINING_DATA --out DIR",
                f"Or train on the findings: deepxplore augment {folder} --out more.npz",
            ]
        if record.verdict != "inconclusive":
            return ["You may ship it, as far as these seeds and constraints can show."]
        if not self.run.complete:
            return ["Repeat the command with --resume."]
        steps = [f"Give about {record.needed:,} seeds."] if record.needed else []
        if record.slices[0].undecided:
            steps.append("Give labels, which tell regressions from fixes.")
        return steps or ["Mend the baseline, or choose another --allow."]

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield from (self.headline, *self.grounds, "")
        rows = [
            [
                part.name,
                *(f"{n:,}" for n in (part.seeds, part.regressions, part.fixes)),
                f"{part.low:+.1%} to {part.high:+.1%}",
                "worse" * part.worse,
            ]
            for part in self.slices[:_SLICES_SHOWN]
        ]
        header = ["Slice", "Seeds", "Regressions", "Fixes", "Loss (95%)", ""]
        yield from (line.rstrip() for line in table(header, rows))
        if hidden := self.slices[_SLICES_SHOWN:]:
            yield f"and {count(len(hidden), 'slice')} more, {sum(p.worse for p in hidden)} worse"
        if not self.passed and (examples := self.examples[:_EXAMPLES_SHOWN]):
            yield from ("", "Where the candidate alone goes wrong:")
            yield from (f"  {Wording.of(self.run).sentence(finding)}" for finding in examples)
        yield from ("", reading(self.run.manifest))
        yield from (f"Next: {step}" for step in self.next_steps)
        yield f"Report: {self.run.path / 'report.html'}"


def loss(part: Slice) -> float:
    return (part.regressions - part.fixes) / part.seeds


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
