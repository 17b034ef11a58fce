"""The one way from seeds to judged findings, whatever the strategy and the constraint."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.constraints import Constraint, Edits, Family, Rng
from deepxplore_py.coverage import NeuronCoverage, reaches
from deepxplore_py.errors import UsageError
from deepxplore_py.models import Activations, Model
from deepxplore_py.search.blind import random
from deepxplore_py.search.explore import explore
from deepxplore_py.search.guided import guided
from deepxplore_py.search.hunt import Hunt, Seeds, where
from deepxplore_py.search.panel import Panel
from deepxplore_py.search.paper import paper
from deepxplore_py.search.scan import enumerate_levels
from deepxplore_py.search.settings import Settings

STRATEGIES: dict[str, Callable[[Hunt], None]] = {"guided": guided, "paper": paper, "random": random}


def shard_size(shape: tuple[int, ...], device: torch.device) -> int:
    """How many seeds are searched together: enough for large batches, few enough for the caches."""
    values, most = (2**21, 2**11) if device.type == "cpu" else (2**25, 2**15)
    return min(max(2 ** int(math.log2(values / math.prod(shape))), 8), most)


@dataclass(frozen=True)
class Survey:
    """What the models say of a batch of seeds."""

    scores: Tensor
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
    scores: Tensor
    gap: Tensor


class Engine:
    """Searches batches in memory: `survey` them, `hunt` under each constraint, then `confirm`."""

    def __init__(self, models: Sequence[Model], settings: Settings, probe: Tensor) -> None:
        """`probe` is a few raw seeds, on which to see whose gradients are of use."""
        self.settings = settings
        self.panel = Panel(models, settings.oracle, probe)
        if settings.coverage_target and not any(record.neurons for record in self.new_coverage()):
            raise UsageError("None of these models shows its neurons. Drop --coverage-target.")

    def new_coverage(self) -> list[NeuronCoverage]:
        return self.panel.new_coverage(self.settings.threshold)

    def survey(self, x: Tensor) -> Survey:
        scores, neurons = self.panel.observe(x)
        coverage = self.new_coverage()
        _update(coverage, neurons, slice(None))
        agreed = where(self.panel.oracle.agree(scores))
        return Survey(scores, agreed, Seeds(x[agreed], scores[agreed], coverage))

    def hunt(self, seeds: Seeds, constraint: Constraint, *stream: int) -> Hunt:
        """Run the strategy. Hunts with different `stream` numbers draw different random numbers."""
        hunt = self._new_hunt(seeds, constraint, *stream)
        if len(seeds.x):
            with self.panel.sharing_cores():
                STRATEGIES[self.settings.strategy](hunt)
        return hunt

    def exhaust(self, hunt: Hunt) -> None:
        """Settle the open seeds of a discrete family by trying all that the budget allows."""
        family = hunt.constraint
        if isinstance(family, Family) and family.discrete and not hunt.exhausted.any():
            with self.panel.sharing_cores():
                enumerate_levels(hunt, family)

    def confirm(self, hunt: Hunt, coverage: Sequence[NeuronCoverage] = ()) -> Hits:
        """The search is not trusted: check and judge its findings anew. They add to `coverage`."""
        rows = where(hunt.found)
        hits, neurons = self._judge(hunt, rows, hunt.best[rows])
        real = where(self.panel.oracle.splits(hits.gap))
        _update(coverage, neurons, real)
        return _select(hits, real)

    def cover(
        self, seeds: Seeds, constraint: Constraint, *stream: int, restart: bool
    ) -> Iterator[Hits]:
        """One round toward the coverage target. Yields the inputs that add to `seeds.coverage`."""
        if not len(seeds.x):
            return
        hunt = self._new_hunt(seeds, constraint, *stream)
        for rows, edits in self._explore(hunt, restart=restart):
            hits, neurons = self._judge(hunt, rows, edits)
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

    def _explore(self, hunt: Hunt, *, restart: bool) -> Iterator[tuple[Tensor, Edits]]:
        if self.settings.strategy == "paper":
            # The paper cycles through its seeds, and counts what its findings cover.
            paper(hunt)
            yield where(hunt.found), hunt.best[hunt.found]
            return
        x = hunt.seeds.x
        count = min(shard_size(x.shape[1:], x.device), 256)
        for model in self.short_of_target(hunt.seeds.coverage):
            if self.settings.strategy == "guided" and model in self.panel.steering:
                yield from explore(hunt, model, count, restart=restart)
            else:
                rows = hunt.rng.integers(len(x), count)
                yield rows, hunt.constraint.sample(x[rows], hunt.rng)

    def _new_hunt(self, seeds: Seeds, constraint: Constraint, *stream: int) -> Hunt:
        rng = Rng(self.settings.seed, *stream, device=seeds.x.device)
        return Hunt(self.panel, seeds, constraint, self.settings, rng)

    def _judge(self, hunt: Hunt, rows: Tensor, edits: Edits) -> tuple[Hits, Sequence[Activations]]:
        if not len(rows):
            return Hits(rows, edits, hunt.seeds.scores[rows], rows.float()), ()
        if not hunt.constraint.holds(hunt.seeds.x[rows], edits).all():
            raise AssertionError(f"{hunt.constraint.spec} made an edit that is over its budget.")
        scores, neurons = self.panel.observe(edits.x)
        return Hits(rows, edits, scores, hunt.oracle.gap(scores, hunt.seeds.scores[rows])), neurons


def _select(hits: Hits, chosen: Tensor) -> Hits:
    return Hits(hits.rows[chosen], hits.edits[chosen], hits.scores[chosen], hits.gap[chosen])


def _update(
    coverage: Sequence[NeuronCoverage], neurons: Sequence[Activations], rows: Tensor | slice
) -> None:
    for record, values in zip(coverage, neurons, strict=False):
        record.update(Activations(values.mean[rows], values.low[rows], values.high[rows]))
