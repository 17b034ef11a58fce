"""How models fare on held-out data, before and after."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepxplore_py.data import Dataset, load_data
from deepxplore_py.models import Model
from deepxplore_py.runs.summary import table
from deepxplore_py.workflows.retrain.rounds import Searcher, accuracy

_HELD_OUT = 2**31
"""The number of a random stream that no round of training uses."""
_TOLERATED_LOSS = 0.01


@dataclass(frozen=True)
class Measures:
    """Shares, by model name and by constraint."""

    accuracy: dict[str, float]
    yields: dict[str, float]
    """Of the seeds on which the models agree, those with a finding."""
    errors: dict[str, dict[str, float]]
    """Seeds that a model gets wrong, or is made to when it is searched alone."""


def measure(models: Sequence[Model], holdout: Dataset, seeds: int, searcher: Searcher) -> Measures:
    """Accuracy on all of the held-out data, and a fresh search from some of it."""
    sample = load_data(holdout, count=seeds, seed=searcher.settings.seed)
    specs = [constraint.spec for constraint in searcher.constraints]

    def by_constraint(shares: np.ndarray) -> dict[str, float]:
        return dict(zip(specs, shares.tolist(), strict=True))

    return Measures(
        accuracy={model.name: accuracy(model, holdout, searcher.device) for model in models},
        yields=by_constraint(_yields(models, sample, searcher)),
        errors={model.name: by_constraint(_errors(model, sample, searcher)) for model in models},
    )


def _yields(models: Sequence[Model], seeds: Dataset, searcher: Searcher) -> np.ndarray:
    found, agreed = np.zeros(len(searcher.constraints)), 0
    for _, survey, hits in searcher.search(models, seeds, _HELD_OUT):
        found += [len(each.rows) for each in hits]
        agreed += len(survey.agreed)
    return found / max(agreed, 1)


def _errors(model: Model, seeds: Dataset, searcher: Searcher) -> np.ndarray:
    errors = np.zeros(len(searcher.constraints))
    for labels, survey, hits in searcher.search([model], seeds, _HELD_OUT):
        wrong = survey.scores[:, 0].argmax(1) != labels
        errors += [int(wrong.index_fill(0, survey.agreed[each.rows], True).sum()) for each in hits]
    return errors / len(seeds)


@dataclass(frozen=True, kw_only=True)
class Retraining:
    """Printing it gives the table."""

    path: Path
    models: list[str]
    """The MODEL arguments that load the new files, preprocessing included."""
    before: Measures
    after: Measures
    added: list[int]
    """How many findings each round trained on for the first time."""
    holdout: int
    seeds: int
    labelled: bool
    """Otherwise the labels were the original models' agreed answers."""

    def __str__(self) -> str:
        added = f"{sum(self.added):,} findings were added in {len(self.added)} round(s). "
        return "\n".join(
            [
                f"{added if self.added else ''}Measured on {self.holdout:,} held-out samples, "
                f"{self.seeds:,} of them searched.",
                "",
                *map(str.rstrip, table(["", "Before", "After"], self._rows())),
                *self._warnings(),
                "",
                "The new models:",
                *(f"  -m {shlex.quote(model)}" for model in self.models),
            ]
        )

    def _rows(self) -> list[list[str]]:
        before, after = self.before, self.after
        sections = {
            "Accuracy" if self.labelled else "Agreement with the originals": (
                before.accuracy,
                after.accuracy,
            ),
            "Seeds with a finding": (before.yields, after.yields),
        }
        for name, errors in after.errors.items():
            sections[f"{name} wrong under search"] = (before.errors[name], errors)
        rows = []
        for title, (old, new) in sections.items():
            rows.append([title, "", ""])
            rows += [[f"  {key}", f"{old[key]:.1%}", f"{new[key]:.1%}"] for key in new]
        return rows

    def _warnings(self) -> list[str]:
        losses = {
            name: self.before.accuracy[name] - new for name, new in self.after.accuracy.items()
        }
        return [
            f"{name} lost {100 * loss:.1f} points of accuracy. More data, a smaller budget or a "
            "lower --learning-rate would cost less."
            for name, loss in losses.items()
            if loss > _TOLERATED_LOSS + 2 / self.holdout
        ]
