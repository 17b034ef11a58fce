"""The search of some seeds under one constraint. Strategies submit edits; it keeps the score."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.constraints import Constraint, Edits, Rng
from deepxplore_py.coverage import NeuronCoverage
from deepxplore_py.search.panel import Panel
from deepxplore_py.search.settings import Settings


@dataclass(frozen=True)
class Seeds:
    """Raw seeds on which the models agree, with their scores and what they cover."""

    x: Tensor
    scores: Tensor
    coverage: Sequence[NeuronCoverage]


class Hunt:
    def __init__(
        self, panel: Panel, seeds: Seeds, constraint: Constraint, settings: Settings, rng: Rng
    ) -> None:
        self.panel = panel
        self.oracle = panel.oracle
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

    def judge(self, rows: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Ask all models about changed seeds. Returns their scores and the gaps."""
        scores = self.panel.ask(x)
        return scores, self.oracle.gap(scores, self.seeds.scores[rows])

    def keep(self, rows: Tensor, edits: Edits, cost: Tensor | None = None) -> None:
        """Record findings in place of earlier ones. Of several for one seed, the cheapest stays."""
        if cost is not None:
            order = cost.argsort(stable=True)
            order = order[rows[order].argsort(stable=True)]
            order = order[rows[order].diff(prepend=rows.new_full((1,), -1)) != 0]
            rows, edits = rows[order], edits[order]
        self.found[rows] = True
        self.best[rows] = edits

    def submit(self, rows: Tensor, edits: Edits, led: tuple[int, Tensor] | None = None) -> Tensor:
        """Judge one edit for each of these seeds, and keep the findings. Returns the scores.

        `led` is a model and its scores, if they are known. Once two models make a finding, the rest
        are not asked about it, and repeat those scores.
        """
        lead, known = led or (0, self.panel.ask_one(0, edits.x))
        count, seed_scores = len(self.panel.models), self.seeds.scores[rows]
        scores = known[:, None].repeat(1, count, 1)
        splits = self.oracle.splits(self.oracle.gap(scores, seed_scores))
        for model in (*range(lead), *range(lead + 1, count)):
            asked = where(~splits)
            scores[asked, model] = self.panel.ask_one(model, edits.x[asked])
            splits = self.oracle.splits(self.oracle.gap(scores, seed_scores))
        self.keep(rows[splits], edits[splits])
        return scores


def where(flags: Tensor) -> Tensor:
    return flags.nonzero()[:, 0]
