"""The check behind `assert_agree` and `assert_robust`: replay what is stored, then search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from deepxplore_py.constraints import Constraint, Rng, load_constraints
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.errors import UsageError
from deepxplore_py.models import ModelSource, load_models
from deepxplore_py.oracles import Oracle
from deepxplore_py.pytest_plugin import corpus
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.report import REPORT, write_report
from deepxplore_py.runs.wording import Wording, count, printable, worst_first
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import Settings
from deepxplore_py.workflows.generate import generate
from deepxplore_py.workflows.rejudge import persists, rejudge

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
    failing_seeds: int
    seeds: int
    max_rate: float
    corpus: Path

    @property
    def rate(self) -> float:
        return self.failing_seeds / self.seeds

    @property
    def passed(self) -> bool:
        return self.rate <= self.max_rate and (self.max_rate > 0 or not self.stored)

    @property
    def report(self) -> Path:
        return self.run.path / REPORT

    def summary(self) -> str:
        alone = len(self.run.manifest.models) == 1
        text = (
            f"{'The answer changes' if alone else 'The models disagree'} on "
            f"{self.failing_seeds:,} of {count(self.seeds, 'seed')} "
            f"({self.rate:.1%}; {self.max_rate * 100:g}% is allowed)."
        )
        if self.replayed:
            text += f" Stored failures that still fail: {len(self.stored):,} of {self.replayed:,}."
        if self.skipped:
            text += f" Stored failures that no longer apply: {self.skipped:,}."
        return text

    def explanation(self) -> str:
        sentence = Wording.of(self.run.manifest).sentence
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
    reading = {key: options[key] for key in ("size", "classes", "label_column") if key in options}
    data = load_data(seeds, count=options.get("num_seeds"), seed=settings.seed, **reading)
    constraints = load_constraints(options["constraints"], data)
    _require_freedom(constraints, data)
    regression, device = settings.tolerance is not None, options["device"]
    models = load_models(sources, data, regression=regression, device=device)

    entries = corpus.load(stored_in)
    rows = _rows(entries, data)
    usable = [
        (entry, row)
        for entry, row in zip(entries, rows, strict=True)
        # A rate is a share of today's seeds. Without one, any failure counts wherever it is from.
        if corpus.applies(entry, data, constraints) and (row is not None or not max_rate)
    ]
    judged = rejudge([entry for entry, _ in usable], models, settings.oracle, device)
    run = generate(models, seeds, out=out, **options)

    naturals = [] if allow_natural else [f for f in run.naturals if _clear(f, settings.oracle)]
    left_out = {f.seed_index for f in run.naturals} if allow_natural else set()
    stored = [
        (finding, row)
        for finding, (_, row) in zip(judged, usable, strict=True)
        if persists(finding, settings.oracle)
        and not (allow_natural and (finding.constraint is None or row in left_out))
    ]
    fresh = worst_first([*naturals, *run.findings])
    failing = {f.seed_index for f in fresh} | {row for _, row in stored if row is not None}
    outcome = Outcome(
        run=run,
        fresh=fresh,
        stored=worst_first([finding for finding, _ in stored]),
        replayed=len(usable),
        skipped=len(entries) - len(usable),
        failing_seeds=len(failing),
        seeds=run.summary.seeds - len(left_out),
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
    exact = np.uint8 if data.is_image else np.float64
    wanted: dict[bytes, int | None] = {entry.seed.tobytes(): None for entry in entries}
    for index, x in zip(data.index.tolist(), data.x, strict=True):
        if (content := x.astype(exact).tobytes()) in wanted:
            wanted[content] = index
    return [wanted[entry.seed.tobytes()] for entry in entries]


def _clear(natural: Finding, oracle: Oracle) -> bool:
    """A tie is no more a failure on a seed than it is on a changed one."""
    return bool(oracle.splits(torch.tensor(natural.gap)))


def _keep(outcome: Outcome, known: set[int | None]) -> None:
    """Store enough failures to fail the test again, without adding to them at every run."""
    room = math.floor(outcome.max_rate * outcome.seeds) + STORED - len(outcome.stored)
    worst: dict[int, Finding] = {}
    for finding in outcome.fresh:
        if finding.seed_index not in known and len(worst) < room:
            worst.setdefault(finding.seed_index, finding)
    corpus.store(outcome.corpus, outcome.run, worst.values())
    if outcome.stored:
        note = f"Not shown here: stored failures that still fail, in {outcome.corpus}."
        manifest = outcome.run.manifest
        write_report(Run(outcome.run.path, replace(manifest, notes=[note, *manifest.notes])))
