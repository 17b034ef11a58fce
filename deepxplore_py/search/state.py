"""The search of some seeds under one constraint. Strategies submit edits; it keeps the score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.constraints import Constraint, Edits, Rng
from deepxplore_py.coverage import NeuronCoverage
from deepxplore_py.search.ensemble import Ensemble
from deepxplore_py.search.settings import Settings
from deepxplore_py.tasks import Scores, Task


@dataclass(frozen=True)
class Seeds:
    """Raw seeds on which the models agree, with their scores and what they cover."""

    x: Tensor
    scores: Scores
    coverage: Sequence[NeuronCoverage]


class Search:
    def __init__(
        self,
        ensemble: Ensemble,
        task: Task,
        seeds: Seeds,
        constraint: Constraint,
        settings: Settings,
        rng: Rng,
    ) -> None:
        self.ensemble = ensemble
        self.task = task
        self.seeds = seeds
        self.constraint = constraint
        self.settings = settings
        self.rng = rng
        self.found = torch.zeros(len(seeds.x), dtype=torch.bool, device=seeds.x.device)
        self.best = constraint.start(seeds.x)
        """The finding of each seed that has one."""
        self.exhausted = torch.zeros_like(self.found)
        """Seeds on which every allowed edit was tried, and none came near to being a finding."""

    def open_rows(self) -> Tensor:
        return where(~self.found)

    def among(self, rows: Tensor, strategy: Callable[["Search"], None]) -> None:
        """Run a strategy on some of the seeds alone."""
        if not len(rows):
            return
        seeds = Seeds(self.seeds.x[rows], self.seeds.scores.rows(rows), self.seeds.coverage)
        part = Search(self.ensemble, self.task, seeds, self.constraint, self.settings, self.rng)
        strategy(part)
        self.keep(rows[part.found], part.best[part.found])

    def hidden(self, rows: Tensor, edits: Edits) -> Tensor | None:
        """What each edit covers, if the task minds."""
        return self.constraint.hidden(self.seeds.x[rows], edits) if self.task.spatial else None

    def judge(self, rows: Tensor, edits: Edits) -> tuple[Scores, Tensor]:
        """Ask all models about changed seeds. Returns their scores and the gaps."""
        scores, seed_scores = self.ensemble.ask(edits.x), self.seeds.scores.rows(rows)
        return scores, self.task.widest(scores, seed_scores, self.hidden(rows, edits))

    def keep(self, rows: Tensor, edits: Edits, cost: Tensor | None = None) -> None:
        """Record findings in place of earlier ones. Of several for one seed, the cheapest stays."""
        if cost is not None:
            order = cost.argsort(stable=True)
            order = order[rows[order].argsort(stable=True)]
            order = order[rows[order].diff(prepend=rows.new_full((1,), -1)) != 0]
            rows, edits = rows[order], edits[order]
        self.found[rows] = True
        self.best[rows] = edits

    def submit(self, rows: Tensor, edits: Edits, led: tuple[int, Tensor] | None = None) -> Scores:
        """Judge one edit for each of these seeds, and keep the findings. Returns the scores.

        `led` is a model and its scores, if they are known. Once two models make a finding, the rest
        are not asked about it, and repeat their scores on the seed.
        """
        lead, known = led or (0, self.ensemble.ask_one(0, edits.x))
        seed_scores, hidden = self.seeds.scores.rows(rows), self.hidden(rows, edits)
        scores = [known if model == lead else own for model, own in enumerate(seed_scores)]
        if len(scores) == 1:
            splits = self.task.splits(self.task.widest(Scores(scores), seed_scores, hidden))
        else:
            splits, heard = Scores([known]).failed()[:, 0], [lead]
            for model in (*range(lead), *range(lead + 1, len(scores))):
                if not len(asked := where(~splits)):
                    break
                scores[model][asked] = self.ensemble.ask_one(model, edits.x[asked])
                heard.append(model)
                voices = Scores(scores[each][asked] for each in heard)
                under = None if hidden is None else hidden[asked]
                splits[asked] = self.task.splits(self.task.widest(voices, voices, under))
        self.keep(rows[splits], edits[splits])
        return Scores(scores)


def where(flags: Tensor) -> Tensor:
    return flags.nonzero()[:, 0]


def crossed(margin: Tensor) -> Tensor:
    """Where a model has left its answer, or has given none."""
    return ~(margin >= 0)
