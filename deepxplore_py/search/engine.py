"""The one way from seeds to judged findings, whatever the strategy and the constraint."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.constraints import Constraint, Edits, Family, Rng
from deepxplore_py.coverage import NeuronCoverage, reaches
from deepxplore_py.errors import UsageError
from deepxplore_py.models import Activations, Model
from deepxplore_py.search.ensemble import Ensemble
from deepxplore_py.search.settings import Settings
from deepxplore_py.search.state import Search, Seeds, where
from deepxplore_py.search.strategies.blind import random
from deepxplore_py.search.strategies.explore import explore
from deepxplore_py.search.strategies.guided import guided
from deepxplore_py.search.strategies.paper import paper
from deepxplore_py.search.strategies.scan import enumerate_levels
from deepxplore_py.tasks import Scores

Strategy = Callable[[Search], None]
STRATEGIES: dict[str, Strategy] = {
    "guided": guided,
    "paper": paper,
    "random": random,
}


def shard_size(shape: tuple[int, ...], device: torch.device) -> int:
    """How many seeds are searched together: enough for large batches, few enough for the caches."""
    values, most = (2**21, 2**11) if device.type == "cpu" else (2**25, 2**15)
    return 2 ** int(math.log2(batch_size(math.prod(shape), values, least=8, most=most)))


@dataclass(frozen=True)
class Survey:
    """What the models say of a batch of seeds."""

    scores: Scores
    agreed: Tensor
    """The rows on which they agree."""
    seeds: Seeds
    """Those rows, ready to be searched."""


@dataclass(frozen=True)
class Hits:
    """Edits that are within budget, as the real runtimes judge them."""

    rows: Tensor
    """Each one's seed, as a row of the `Seeds` that were searched."""
    edits: Edits
    scores: Scores
    gap: Tensor


class Engine:
    """Searches batches in memory: `survey` them, and then take their `findings`."""

    def __init__(self, models: Sequence[Model], settings: Settings, probe: Tensor) -> None:
        """`probe` is a few raw seeds, on which to see whose gradients are of use."""
        self.settings = settings
        self.task = settings.tune(models[0].task)
        self.ensemble = Ensemble(models, probe)
        if settings.coverage_target and not any(record.neurons for record in self.new_coverage()):
            raise UsageError("None of these models shows its neurons. Drop --coverage-target.")

    def new_coverage(self) -> list[NeuronCoverage]:
        return self.ensemble.new_coverage(self.settings.threshold)

    def survey(self, x: Tensor) -> Survey:
        scores, neurons = self.ensemble.observe(x)
        coverage = self.new_coverage()
        _update(coverage, neurons, slice(None))
        agreed = where(self.task.agree(scores))
        return Survey(scores, agreed, Seeds(x[agreed], scores.rows(agreed), coverage))

    def findings(
        self,
        seeds: Seeds,
        constraints: Sequence[Constraint],
        *stream: int,
        coverage: Sequence[NeuronCoverage] = (),
        strategy: Strategy | None = None,
        settle: Callable[[Search], None] = lambda _: None,
    ) -> Iterator[Hits]:
        """Under each constraint in turn: `search`, then the caller's `settle`, then `confirm`."""
        for position, constraint in enumerate(constraints):
            search = self.search(seeds, constraint, *stream, position, strategy=strategy)
            settle(search)
            yield self.confirm(search, coverage)

    def search(
        self, seeds: Seeds, constraint: Constraint, *stream: int, strategy: Strategy | None = None
    ) -> Search:
        """Run the strategy. Each `stream` has random numbers of its own."""
        search = self._new_search(seeds, constraint, *stream)
        if len(seeds.x):
            with self.ensemble.sharing_cores():
                (strategy or STRATEGIES[self.settings.strategy])(search)
        return search

    def exhaust(self, search: Search) -> None:
        """Settle the open seeds of a discrete family by trying all that the budget allows."""
        family = search.constraint
        if isinstance(family, Family) and family.discrete and not search.exhausted.any():
            with self.ensemble.sharing_cores():
                enumerate_levels(search, family)

    def confirm(self, search: Search, coverage: Sequence[NeuronCoverage] = ()) -> Hits:
        """The search is not trusted: check and judge its findings anew. They add to `coverage`."""
        rows = where(search.found)
        hits, neurons = self._judge(search, rows, search.best[rows])
        real = where(self.task.splits(hits.gap))
        _update(coverage, neurons, real)
        return _select(hits, real)

    def cover(
        self, seeds: Seeds, constraint: Constraint, *stream: int, restart: bool
    ) -> Iterator[Hits]:
        """One round toward the coverage target. Yields the inputs that add to `seeds.coverage`."""
        if not len(seeds.x):
            return
        search = self._new_search(seeds, constraint, *stream)
        for rows, edits in self._explore(search, restart=restart):
            hits, neurons = self._judge(search, rows, edits)
            if not len(hits.rows):
                continue
            finders = []
            for record, values in zip(seeds.coverage, neurons, strict=True):
                highest, finder = values.scaled().max(0)
                finders.append(
                    finder[(highest > record.threshold) & ~record.covered.to(finder.device)]
                )
            useful = torch.cat(finders).unique()
            _update(seeds.coverage, neurons, useful)
            yield _select(hits, useful)

    def short_of_target(self, coverage: Sequence[NeuronCoverage]) -> list[int]:
        target = self.settings.coverage_target or 0
        return [
            model
            for model, record in enumerate(coverage)
            if not reaches(int(record.covered.sum()), record.neurons, target)
        ]

    def _explore(self, search: Search, *, restart: bool) -> Iterator[tuple[Tensor, Edits]]:
        if self.settings.strategy == "paper":
            # The paper cycles through its seeds, and counts what its findings cover.
            paper(search)
            yield where(search.found), search.best[search.found]
            return
        x = search.seeds.x
        count = min(shard_size(x.shape[1:], x.device), 256)
        for model in self.short_of_target(search.seeds.coverage):
            if self.settings.strategy == "guided" and model in self.ensemble.steering:
                yield from explore(search, model, count, restart=restart)
            else:
                rows = search.rng.integers(len(x), count)
                yield rows, search.constraint.sample(x[rows], search.rng)

    def _new_search(self, seeds: Seeds, constraint: Constraint, *stream: int) -> Search:
        rng = Rng(self.settings.seed, *stream, device=seeds.x.device)
        return Search(self.ensemble, self.task, seeds, constraint, self.settings, rng)

    def _judge(
        self, search: Search, rows: Tensor, edits: Edits
    ) -> tuple[Hits, Sequence[Activations]]:
        if not len(rows):
            return Hits(rows, edits, search.seeds.scores.rows(rows), rows.float()), ()
        if not search.constraint.holds(search.seeds.x[rows], edits).all():
            raise UsageError(f"{search.constraint.spec} made an edit that is over its budget.")
        scores, neurons = self.ensemble.observe(edits.x)
        gap = self.task.widest(scores, search.seeds.scores.rows(rows), search.hidden(rows, edits))
        return Hits(rows, edits, scores, gap), neurons


def _select(hits: Hits, chosen: Tensor) -> Hits:
    return Hits(hits.rows[chosen], hits.edits[chosen], hits.scores.rows(chosen), hits.gap[chosen])


def _update(
    coverage: Sequence[NeuronCoverage], neurons: Sequence[Activations], rows: Tensor | slice
) -> None:
    for record, values in zip(coverage, neurons, strict=False):
        record.update(values[rows])
