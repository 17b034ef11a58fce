"""The unit of a run: a fixed slice of the seeds, searched, certified and described.

A shard's result depends only on its seeds and its number, never on the shards before it.
"""

import copy
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from deepxplore_py.certify import Certificate, Certifier
from deepxplore_py.constraints import Constraint
from deepxplore_py.coverage import NeuronCoverage
from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.pipeline.describe import Describer
from deepxplore_py.runs.comparison import Tallies
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import Engine, Hits, Search, Settings, Survey
from deepxplore_py.search.engine import STRATEGIES, Strategy
from deepxplore_py.tasks import Scores, Task

_STAGES = ("search", "certify")


@dataclass(kw_only=True)
class Shard:
    seeds: int = 0
    findings: list[Entry] = field(default_factory=list)
    naturals: list[Entry] = field(default_factory=list)
    coverage_inputs: list[Entry] = field(default_factory=list)
    verdicts: list[dict[str, Any]] = field(default_factory=list)
    seed_coverage: Sequence[NeuronCoverage] = ()
    coverage: Sequence[NeuronCoverage] = ()
    seconds: dict[str, float] = field(default_factory=Counter)  # type: ignore[arg-type]
    calls: int = 0
    right: list[int] = field(default_factory=list)
    tallies: Tallies = field(default_factory=Tallies)


Executor = Callable[[Iterable[tuple[int, Dataset]], Callable[[int], None]], Iterator[Shard]]
"""Searches numbered slices of the seeds, in order, and reports progress as `ShardSearcher` does."""


class ShardSearcher:
    def __init__(
        self,
        models: Sequence[Model],
        constraints: Sequence[Constraint],
        settings: Settings,
        certify: Literal["none", "lipschitz", "bounds"],
        probe: Tensor,
        setup: Shard,
    ) -> None:
        """The time that getting ready takes is entered in `setup`."""
        self.constraints, self.certify, self.device = constraints, certify, probe.device
        start = time.perf_counter()
        self.engine = Engine(models, settings, probe)
        self.describer = Describer(models, self.engine.task)
        setup.seconds["search"] += time.perf_counter() - start
        with self.timing(setup, "certify"):
            self.certifier = None if certify == "none" else Certifier(models, method=certify)
            self.constants = self.certifier.describe(probe) if self.certifier else None

    def search(self, number: int, data: Dataset, advance: Callable[[int], None]) -> Shard:
        """Tells `advance` the number of seeds whenever they are done with a constraint."""
        shard, engine = Shard(seeds=len(data)), self.engine
        with self.timing(shard, "search"):
            x = data.batch(slice(None), self.device)
            survey = engine.survey(x)
            shard.seed_coverage = survey.seeds.coverage
            shard.coverage = copy.deepcopy(shard.seed_coverage)
            strategy = self._strategy(number, data, x, survey, shard)
        shard.naturals = self.describer.naturals(data, x, survey)
        shard.right = _right(engine.task, survey.scores, data)
        agreed = data.take(survey.agreed.cpu().numpy())
        shard.verdicts = [{"seed_index": int(index), "verdicts": {}} for index in agreed.index]

        proofs: list[Tensor] = []

        def settle(search: Search) -> None:
            with self.timing(shard, "certify"):
                proofs.append(self._prove(search))

        found_by = engine.findings(
            survey.seeds,
            self.constraints,
            0,
            number,
            coverage=shard.coverage,
            strategy=strategy,
            settle=settle,
        )
        for position, constraint in enumerate(self.constraints):
            with self.timing(shard, "search"):
                hits = next(found_by)
            entries = self.describer.hits(agreed, survey.seeds, hits, constraint)
            with self.timing(shard, "certify"):
                shard.findings += self._finish(entries, hits, self._name(position))
            found = set(hits.rows.tolist())
            for row, (line, safe) in enumerate(
                zip(shard.verdicts, proofs[-1].tolist(), strict=True)
            ):
                unfound = "proved" if safe else "unknown"
                line["verdicts"][constraint.spec] = "found" if row in found else unfound
            advance(len(data))
        return shard

    def cover(self, number: int, data: Dataset, coverage: Sequence[NeuronCoverage]) -> Shard:
        """A round toward the coverage target. Unlike a shard, it builds on all that came before."""
        shard, engine = Shard(coverage=copy.deepcopy(coverage)), self.engine
        with self.timing(shard, "search"):
            survey = engine.survey(data.batch(slice(None), self.device))
            agreed = data.take(survey.agreed.cpu().numpy())
            seeds = replace(survey.seeds, coverage=shard.coverage)
            lap, position = divmod(number, len(self.constraints))
            constraint = self.constraints[position]
            for hits in engine.cover(seeds, constraint, 1, number, restart=lap > 0):
                shard.coverage_inputs += self.describer.hits(agreed, seeds, hits, constraint)
        shard.coverage_inputs = [
            _amended(entry, id=f"{entry.record.id}-coverage-{number}-{serial}")
            for serial, entry in enumerate(shard.coverage_inputs)
        ]
        return shard

    def _strategy(
        self, number: int, data: Dataset, x: Tensor, survey: Survey, shard: Shard
    ) -> Strategy:
        """How this shard is searched."""
        return STRATEGIES[self.engine.settings.strategy]

    def _prove(self, search: Search) -> Tensor:
        """The seeds on which no finding exists. Trying every level may also turn up findings."""
        if self.certifier is None:
            return search.exhausted
        seeds = search.seeds
        # On larger inputs, trying every level would take many times as long as the search.
        small = seeds.x.shape[1:].numel() <= 2**12 or self.engine.settings.thorough
        if small and self.engine.settings.strategy == "guided":
            self.engine.exhaust(search)
        proved, rows = search.exhausted.clone(), search.open_rows()
        box = search.constraint.box(seeds.x[rows])
        if box is not None and len(rows) and self.engine.task.certifiable:
            labels = seeds.scores[0][rows].argmax(1)
            proved[rows] = self.certifier.keeps_label(seeds.x[rows], *box, labels)
        return proved

    def _finish(self, entries: list[Entry], hits: Hits, name: str) -> list[Entry]:
        """Give findings their ids and certificates."""
        answered = [row for row, entry in enumerate(entries) if not entry.record.failures]
        certified = {}
        if self.certifier and answered:
            certified = dict(
                zip(answered, self.certifier.certify(hits.edits.x[answered]), strict=True)
            )
        return [
            _amended(
                entry,
                id=f"{entry.record.id}-{name}",
                certificates=_certificates(entry.record.labels, certified[row])
                if row in certified
                else None,
            )
            for row, entry in enumerate(entries)
        ]

    def _name(self, position: int) -> str:
        kinds = [
            re.sub(r"[^\w-]", "_", constraint.name, flags=re.ASCII)
            for constraint in self.constraints
        ]
        kind = kinds[position]
        return kind if kinds.count(kind) == 1 else f"{kind}{kinds[: position + 1].count(kind)}"

    @contextmanager
    def timing(self, shard: Shard, stage: str) -> Iterator[None]:
        """Enter the time of a stage, less that of the stages within it."""
        tally, inner = self.engine.ensemble.tally, sum(shard.seconds[s] for s in _STAGES)
        start, before = time.perf_counter(), copy.copy(tally)
        yield
        inner = sum(shard.seconds[s] for s in _STAGES) - inner
        shard.seconds[stage] += time.perf_counter() - start - inner
        if stage == "search":
            shard.seconds["models"] += tally.seconds - before.seconds
            shard.calls += tally.calls - before.calls
        else:
            vars(tally).update(vars(before))


def _right(task: Task, scores: Scores, data: Dataset) -> list[int]:
    """On how many seeds each model's answer is the truth."""
    if data.y is None or not task.discrete:
        return []
    truth, failed = data.y.tolist(), scores.failed().cpu()
    rights = (list(map(task.is_right, task.answers(each), truth)) for each in scores)
    return [int((torch.tensor(r) & ~failed[:, m]).sum()) for m, r in enumerate(rights)]


def _amended(entry: Entry, **changes: Any) -> Entry:
    return replace(entry, record=replace(entry.record, **changes))


def _certificates(labels: Sequence[Any], certificates: Sequence[Certificate]) -> dict[str, Any]:
    """Two models with different labels go on disagreeing for as long as each keeps its own."""
    pairs = zip(labels, certificates, strict=True)
    proved = [(label, each.radius) for label, each in pairs if each.radius is not None]
    radii = [min(r, s) for a, r in proved for b, s in proved if a != b or len(labels) == 1]
    models = [vars(certificate) for certificate in certificates]
    return {"norm": "l2", "radius": min(radii, default=None), "models": models}
