"""The check behind `assert_agree` and `assert_robust`: replay what is stored, then search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from deepxplore_py.constraints import Constraint, Rng, load_constraints
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.text import count
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import printable
from deepxplore_py.models import ModelSource, load_models
from deepxplore_py.models.loading.align import framed
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline import corpus
from deepxplore_py.pipeline.gate import Gate
from deepxplore_py.pipeline.paths import portable
from deepxplore_py.pipeline.rejudge import persists, rejudge
from deepxplore_py.reporting.run import REPORT, write_report
from deepxplore_py.reporting.wording import Wording, worst_first
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import Settings
from deepxplore_py.workflows.generate import generate

SHOWN, STORED = 3, 10
"""How many failures a message shows, and how many are stored beyond what `max_rate` allows."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    run: Run
    fresh: list[Finding]
    """What the search found, and the natural disagreements that count. Worst first."""
    stored: list[Finding]
    """The stored failures that still fail."""
    replayed: int
    skipped: int
    gate: Gate
    max_rate: float
    corpus: Path

    @property
    def passed(self) -> bool:
        return self.gate.passes(rate=self.max_rate) and (self.max_rate > 0 or not self.stored)

    @property
    def report(self) -> Path:
        return self.run.path / REPORT

    def summary(self) -> str:
        alone = len(self.run.manifest.models) == 1
        text = (
            f"{'The answer changes' if alone else 'The models disagree'} on "
            f"{len(self.gate.failing):,} of {count(self.gate.seeds, 'seed')} "
            f"({self.gate.rate:.1%}; {self.max_rate * 100:g}% is allowed)."
        )
        left = [f"{self.gate.left:,} seeds were not searched in time."] * bool(self.gate.left)
        text = " ".join([*self.gate.objections, *left, text])
        if self.replayed:
            text += f" Stored failures that still fail: {len(self.stored):,} of {self.replayed:,}."
        if self.skipped:
            text += f" Stored failures that no longer apply: {self.skipped:,}."
        return text

    def explanation(self) -> str:
        sentence = Wording.of(self.run).sentence
        lines = [self.summary()]
        if self.stored:
            lines += [f"Replayed from {self.corpus}:"]
            lines += [f"  {f.file}: {sentence(f)}" for f in self.stored[:SHOWN]]
        # The same search finds again what it stored.
        shown = set(map(sentence, self.stored[:SHOWN]))
        if fresh := [text for text in map(sentence, self.fresh[:SHOWN]) if text not in shown]:
            lines += ["The worst of this search:", *(f"  {text}" for text in fresh)]
        if naturals := sum(finding.constraint is None for finding in self.fresh):
            lines.append(
                f"They disagree on {count(naturals, 'seed')} before any change. "
                "To leave those out, pass allow_natural=True."
            )
        lines.append(f"Report: {self.report}")
        return "\n".join(map(printable, lines))


@standard_modes()
def check(
    sources: Sequence[ModelSource],
    seeds: DataSource,
    *,
    out: Path,
    stored_in: Path,
    max_rate: float,
    allow_natural: bool,
    options: dict[str, Any],
) -> Outcome:
    """`options` are those of `generate`."""
    settings = Settings(**{f.name: options[f.name] for f in fields(Settings) if f.name in options})
    reading = {
        key: options[key] for key in ("size", "classes", "label_column", "space") if key in options
    }
    data = load_data(seeds, count=options.get("num_seeds"), seed=settings.seed, **reading)
    device, values = options["device"], settings.tolerance is not None
    models = load_models(sources, data, task=options.get("task"), regression=values, device=device)
    models, data = framed(
        models, replace(data, source=None) if isinstance(seeds, Dataset) else data
    )
    constraints = load_constraints(options["constraints"], data)
    _require_freedom(constraints, data)

    entries = corpus.load(stored_in, data.space)
    rows = _rows(entries, data)
    usable = [
        (entry, row)
        for entry, row in zip(entries, rows, strict=True)
        # A rate is a share of today's seeds. Without one, any failure counts wherever it is from.
        if corpus.applies(entry, data, constraints) and (row is not None or not max_rate)
    ]
    run, task = generate(models, seeds, out=out, **options), settings.tune(models[0].task)
    judged, _ = rejudge([entry for entry, _ in usable], models, task, device)

    left_out = {f.seed_index for f in run.naturals} if allow_natural else set()
    stored = [
        (finding, row)
        for finding, (_, row) in zip(judged, usable, strict=True)
        if persists(finding, task)
        and not (allow_natural and (finding.constraint is None or row in left_out))
    ]
    again = {row for _, row in stored if row is not None}
    gate = Gate.of(run, allow_natural=allow_natural, also_failing=again)
    outcome = Outcome(
        run=run,
        fresh=worst_first(gate.findings),
        stored=worst_first([finding for finding, _ in stored]),
        replayed=len(usable),
        skipped=len(entries) - len(usable),
        gate=gate,
        max_rate=max_rate,
        corpus=stored_in,
    )
    if not outcome.passed:
        _keep(outcome, {row for _, row in stored})
    return outcome


def _require_freedom(constraints: Sequence[Constraint], data: Dataset) -> None:
    """A constraint that can change nothing would make a test that cannot fail."""
    rng = Rng(0)
    for constraint in constraints:
        draws = (rng.integers(len(data), 8).numpy() for _ in range(64))
        if all(torch.equal(constraint.sample(x, rng).x, x) for x in map(data.batch, draws)):
            raise UsageError(
                f"There is nothing to search: {constraint.spec} leaves these seeds as they are. "
                "Give it a larger budget, or other seeds."
            )


def _rows(entries: Sequence[Entry], data: Dataset) -> list[int | None]:
    """Each entry's seed's index in the data, known by its contents, as the data may have moved."""
    if not entries:
        return []
    wanted: dict[bytes, int | None] = {entry.seed.tobytes(): None for entry in entries}
    for index, x in zip(data.index.tolist(), data.x, strict=True):
        if (content := x.astype(data.space.dtype).tobytes()) in wanted:
            wanted[content] = index
    return [wanted[entry.seed.tobytes()] for entry in entries]


def _keep(outcome: Outcome, known: set[int | None]) -> None:
    """Store enough failures to fail the test again, without adding to them at every run."""
    room = math.floor(outcome.max_rate * outcome.gate.seeds) + STORED - len(outcome.stored)
    worst: dict[int, Finding] = {}
    for finding in outcome.fresh:
        if finding.seed_index not in known and len(worst) < room:
            worst.setdefault(finding.seed_index, finding)
    corpus.store(outcome.corpus, outcome.run, worst.values())
    if outcome.stored:
        place = portable(outcome.corpus, outcome.run.path)
        note = f"Not shown here: stored failures that still fail, in {place}."
        manifest = outcome.run.manifest
        write_report(Run(outcome.run.path, replace(manifest, notes=[note, *manifest.notes])))
