"""A shard of `compare`: both models on the same changes, none of which depends on either model.

A search that follows one model's gradient makes that model look worse. So it only adds examples,
and has no part in the counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.constraints import Constraint, Edits, Rng
from deepxplore_py.data import Dataset
from deepxplore_py.models.loading.check import truth_of
from deepxplore_py.pipeline.shard import Shard, ShardSearcher
from deepxplore_py.runs.comparison import ALL_SEEDS, Counts, Point, Tallies
from deepxplore_py.search import Search, Survey
from deepxplore_py.search.engine import Strategy
from deepxplore_py.search.state import where
from deepxplore_py.search.strategies.guided import guided
from deepxplore_py.tasks import Scores, Task

_STREAM = 2
_SEARCHED_SHARE, _SEARCHED_VALUES = 16, 2**15
"""One seed in so many is also searched for examples, or as many as have this many values."""


class ShardComparer(ShardSearcher):
    def _strategy(
        self, number: int, data: Dataset, x: Tensor, survey: Survey, shard: Shard
    ) -> Strategy:
        task = self.engine.task
        truth = truth_of(task, data.y, survey.scores[0].cpu())
        scale = _Scale(task, survey, None if truth is None else truth.to(x.device))
        tallies = Tallies(slices=scale.on_seeds(data.class_names))
        examples = {
            constraint.spec: self._try(constraint, x, scale, tallies, number, position)
            for position, constraint in enumerate(self.constraints)
        }
        shard.tallies = tallies

        def strategy(search: Search) -> None:
            found = examples[search.constraint.spec]
            rows = where(found.worth[survey.agreed] > 0)
            search.keep(rows, found.edits[survey.agreed[rows]])
            count = batch_size(data.space.size, _SEARCHED_VALUES, least=len(x) // _SEARCHED_SHARE)
            search.among(search.open_rows()[: max(count, 1)], guided)

        return strategy

    def _try(
        self, constraint: Constraint, x: Tensor, scale: "_Scale", tallies: Tallies, *stream: int
    ) -> "_Examples":
        task, seeds = self.engine.task, scale.survey.scores
        rng = Rng(self.engine.settings.seed, _STREAM, *stream, device=x.device)
        best = _Examples(constraint.start(x), torch.zeros(len(x), device=x.device))
        sums: dict[str, Tensor] = {}
        tallies.points.append(scale.point(constraint, 0, scale.losses(seeds)))
        for direction, strength, edits in constraint.grid(x, rng):
            scores = self.engine.ensemble.ask(edits.x)
            hidden = constraint.hidden(x, edits) if task.spatial else None
            losses, gap = scale.losses(scores), task.widest(scores, seeds, hidden)
            lost = scale.lost(losses)
            for name in filter(None, (constraint.spec, direction)):
                sums[name] = sums.get(name, 0) + lost
            tallies.points.append(scale.point(constraint, strength, losses))
            # The best example is a regression, and of those the plainest.
            worth = torch.where(task.splits(gap), gap.atan() + 2 * (lost > 0), 0)
            better = where(worth > best.worth)
            best.edits[better], best.worth[better] = edits[better], worth[better]
        tallies.slices.update({name: _counts(lost[scale.judged]) for name, lost in sums.items()})
        return best


@dataclass(frozen=True)
class _Examples:
    edits: Edits
    worth: Tensor
    """Zero for seeds that have none."""


@dataclass
class _Scale:
    """Says which model did better. Without a truth, each is held to its own answer on the seed."""

    task: Task
    survey: Survey
    truth: Tensor | None
    judged: Tensor = field(init=False)
    """The seeds whose changed forms can be judged."""

    def __post_init__(self) -> None:
        everyone = torch.arange(len(self.survey.scores[0]), device=self.survey.agreed.device)
        self.judged = self.survey.agreed if self.truth is None else everyone

    def losses(self, scores: Scores) -> Tensor:
        """(2, inputs): each model's loss. Above 1, its answer is wrong."""
        truths = map(self.task.predictions, self.survey.scores)
        pairs = zip(scores, truths if self.truth is None else [self.truth] * 2, strict=True)
        losses = torch.stack([self.task.loss(own, truth) for own, truth in pairs])
        return losses.masked_fill(scores.failed().T, 1e30)

    def lost(self, losses: Tensor) -> Tensor:
        """1 where the candidate did worse, and -1 where it did better."""
        more = losses[1] - losses[0]
        return (more > 1).long() - (more < -1).long()

    def point(self, constraint: Constraint, strength: float, losses: Tensor) -> Point:
        right = (losses[:, self.judged] <= 1).sum(1).tolist()
        return Point(
            constraint=constraint.spec, strength=strength, seeds=len(self.judged), right=right
        )

    def on_seeds(self, names: Sequence[str]) -> dict[str, Counts]:
        scores = self.survey.scores
        if self.truth is None:
            apart = int(self.task.splits(self.task.widest(scores, scores)).sum())
            return {ALL_SEEDS: Counts(seeds=len(scores[0]), undecided=apart)}
        lost = self.lost(self.losses(scores))
        groups = self.task.groups(self.truth, names)
        return {ALL_SEEDS: _counts(lost), **{name: _counts(lost[rows]) for name, rows in groups}}


def _counts(lost: Tensor) -> Counts:
    return Counts(seeds=len(lost), regressions=int((lost > 0).sum()), fixes=int((lost < 0).sum()))
