"""The running totals of a run, to which each finished shard is added."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch

from deepxplore_py.coverage import NeuronCoverage
from deepxplore_py.pipeline.shard import Shard
from deepxplore_py.runs import Summary, run
from deepxplore_py.runs.comparison import ComparisonRecord, Counts, Point, Tallies
from deepxplore_py.runs.records import Covered, Progress, Seconds, Verdicts
from deepxplore_py.runs.writer import RunWriter
from deepxplore_py.search import Engine


class RunTotals:
    def __init__(self, writer: RunWriter, engine: Engine, started: float) -> None:
        self._writer, self._clock = writer, started
        progress = writer.manifest.progress
        assert progress is not None
        self.shards, self.rounds, self.tallies = progress.shards, progress.rounds, progress.tallies
        self.seed_coverage, self.coverage = engine.new_coverage(), engine.new_coverage()
        stored = [*progress.seed_coverage, *progress.coverage]
        for record, best in zip([*self.seed_coverage, *self.coverage], stored, strict=False):
            record.best = torch.tensor(best)

    def add(self, shard: Shard) -> None:
        """Write a shard, or a round toward the coverage target. Shards must come in order."""
        self._write(shard)

    def close(self, setup: Shard, comparison: ComparisonRecord | None, *, complete: bool) -> None:
        self._write(setup, comparison=comparison, **{"progress": None} if complete else {})

    def _write(self, shard: Shard, **changes: Any) -> None:
        start, old = time.perf_counter(), self._writer.manifest
        self.tallies = _merged(self.tallies, shard.tallies)
        self.shards += bool(shard.seeds)
        self.rounds += bool(shard.coverage and not shard.seeds)
        for ours, theirs in zip(self.seed_coverage, shard.seed_coverage, strict=False):
            ours.merge(theirs)
        for ours, theirs in zip(self.coverage, shard.coverage, strict=False):
            ours.merge(theirs)
        lines = {
            run.FINDINGS: self._writer.save(shard.findings),
            run.NATURALS: self._writer.save(shard.naturals),
            run.COVERAGE: self._writer.save(shard.coverage_inputs),
            run.VERDICTS: shard.verdicts,
        }
        now = time.perf_counter()
        spent = {**shard.seconds, "write": now - start, "total": now - self._clock}
        self._clock = now
        records = zip(old.models, self.seed_coverage, self.coverage, strict=True)
        manifest = replace(
            old,
            summary=_added(old.summary, shard),
            coverage=[_covered(model.name, before, after) for model, before, after in records],
            seconds=Seconds(**{k: v + spent.get(k, 0) for k, v in vars(old.seconds).items()}),
            calls=old.calls + shard.calls,
            comparison=None,
            progress=self._progress(),
        )
        self._writer.append(lines, replace(manifest, **changes))  # type: ignore[arg-type]

    def _progress(self) -> Progress:
        return Progress(
            shards=self.shards,
            rounds=self.rounds,
            tallies=self.tallies,
            seed_coverage=[record.best.tolist() for record in self.seed_coverage],
            coverage=[record.best.tolist() for record in self.coverage],
        )


def _added(summary: Summary, shard: Shard) -> Summary:
    constraints = {}
    for spec, old in summary.constraints.items():
        counts = Counter(line["verdicts"][spec] for line in shard.verdicts)
        constraints[spec] = Verdicts(**{key: n + counts[key] for key, n in vars(old).items()})
    odd = Counter(entry.record.odd for entry in shard.findings)
    hit = {entry.record.seed_index for entry in shard.findings}
    return Summary(
        seeds=summary.seeds + shard.seeds,
        natural=summary.natural + len(shard.naturals),
        found=sum(counts.found for counts in constraints.values()),
        proved=sum(counts.proved for counts in constraints.values()),
        unknown=sum(counts.unknown for counts in constraints.values()),
        seeds_with_findings=summary.seeds_with_findings + len(hit),
        coverage_inputs=summary.coverage_inputs + len(shard.coverage_inputs),
        constraints=constraints,
        odd=[count + odd[model] for model, count in enumerate(summary.odd)],
        right=[sum(pair) for pair in zip_longest(summary.right, shard.right, fillvalue=0)],
        failures=summary.failures
        + sum(
            bool(e.record.failures)
            for e in (*shard.findings, *shard.naturals, *shard.coverage_inputs)
        ),
    )


def _merged(old: Tallies, new: Tallies) -> Tallies:
    slices = dict(old.slices)
    for name, counts in new.slices.items():
        before = vars(slices.get(name, Counts()))
        slices[name] = Counts(**{key: n + before[key] for key, n in vars(counts).items()})
    points: dict[tuple[str, float], Point] = {}
    for point in (*old.points, *new.points):
        if same := points.get(key := (point.constraint, point.strength)):
            right = list(map(sum, zip(same.right, point.right, strict=True)))
            point = replace(point, seeds=same.seeds + point.seeds, right=right)
        points[key] = point
    return Tallies(slices=slices, points=list(points.values()))


def _covered(name: str, before: NeuronCoverage, after: NeuronCoverage) -> Covered:
    def count(name: str, flags: Sequence[torch.Tensor]) -> Covered:
        seeds, covered = (int(part.sum()) for part in flags)
        return Covered(name=name, total=len(flags[0]), seeds=seeds, covered=covered)

    both = torch.stack([before.covered, after.covered])
    parts = both.split([layer.size for layer in before.layers], 1) if before.layers else ()
    layers = [
        count(layer.name, list(part)) for layer, part in zip(before.layers, parts, strict=True)
    ]
    return replace(count(name, list(both)), layers=layers)
