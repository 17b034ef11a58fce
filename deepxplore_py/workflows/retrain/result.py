"""How models fare on held-out data, before and after."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from deepxplore_py.data import Dataset, load_data
from deepxplore_py.models import Model
from deepxplore_py.reporting.summary import table
from deepxplore_py.search.shards import Sweep
from deepxplore_py.workflows.retrain.rounds import accuracy

_HELD_OUT = 2**31
"""The number of a random stream that no round of training uses."""
_TOLERATED_LOSS = 0.01
_MAYBE_SEEN = (
    "If the originals were trained on them, both columns flatter, and Before the more. "
    "Give --holdout for figures on unseen data."
)


@dataclass(frozen=True)
class Measures:
    """Shares, by model name and by constraint."""

    accuracy: dict[str, float]
    yields: dict[str, float]
    """Of the seeds on which the models agree, those with a finding."""
    errors: dict[str, dict[str, float]]
    """Seeds that a model gets wrong, or is made to when it is searched alone."""


def measure(models: Sequence[Model], holdout: Dataset, seeds: int, sweep: Sweep) -> Measures:
    """Accuracy on all of the held-out data, and a fresh search from some of it."""
    sample = load_data(holdout, count=seeds, seed=sweep.settings.seed)
    specs = [constraint.spec for constraint in sweep.constraints]

    def by_constraint(shares: np.ndarray) -> dict[str, float]:
        return dict(zip(specs, shares.tolist(), strict=True))

    return Measures(
        accuracy={model.name: accuracy(model, holdout, sweep.device) for model in models},
        yields=by_constraint(_yields(models, sample, sweep)),
        errors={model.name: by_constraint(_errors(model, sample, sweep)) for model in models},
    )


def _yields(models: Sequence[Model], seeds: Dataset, sweep: Sweep) -> np.ndarray:
    found, agreed = np.zeros(len(sweep.constraints)), 0
    for _, survey, hits in sweep.search(models, seeds, _HELD_OUT):
        found += [len(each.rows) for each in hits]
        agreed += len(survey.agreed)
    return found / max(agreed, 1)


def _errors(model: Model, seeds: Dataset, sweep: Sweep) -> np.ndarray:
    errors = np.zeros(len(sweep.constraints))
    for shard, survey, hits in sweep.search([model], seeds, _HELD_OUT):
        wrong = survey.scores[0].argmax(1) != torch.tensor(shard.y, device=sweep.device)
        errors += [int(wrong.index_fill(0, survey.agreed[each.rows], True).sum()) for each in hits]
    return errors / len(seeds)


@dataclass(frozen=True)
class SlimForm:
    """The new models on a share of their channels."""

    width: float
    models: list[str]
    measures: Measures


@dataclass(frozen=True, kw_only=True)
class Retraining:
    """Printing it gives the table."""

    path: Path
    models: list[str]
    """The MODEL arguments that load the new files, preprocessing included."""
    before: Measures
    after: Measures
    slim: list[SlimForm]
    """For "oats", each trained width below the full one, the widest first."""
    added: list[int]
    """How many findings each round trained on for the first time."""
    holdout: int
    """How many samples were measured on."""
    held_out: bool
    """Otherwise they were a part of the data, which the originals may have been trained on."""
    seeds: int
    labelled: bool
    """Otherwise the labels were the original models' agreed answers."""

    def __str__(self) -> str:
        added = f"{sum(self.added):,} findings were added in {len(self.added)} round(s). "
        samples = "held-out samples" if self.held_out else "samples set aside from --data"
        return "\n".join(
            [
                f"{added if self.added else ''}Measured on {self.holdout:,} {samples}, "
                f"{self.seeds:,} of them searched.",
                *([] if self.held_out else [_MAYBE_SEEN]),
                "",
                *self._table(),
                *self._warnings(),
                "",
                *self._arguments(),
            ]
        )

    def _table(self) -> list[str]:
        columns = {"Before": self.before, "After": self.after}
        columns |= {f"Width {form.width:g}": form.measures for form in self.slim}
        sections = [self._sections(measures) for measures in columns.values()]
        rows = []
        for title, shares in sections[0].items():
            rows.append([title, *[""] * len(columns)])
            for key in shares:
                rows.append([f"  {key}", *(f"{each[title][key]:.1%}" for each in sections)])
        return [line.rstrip() for line in table(["", *columns], rows)]

    def _sections(self, measures: Measures) -> dict[str, dict[str, float]]:
        return {
            "Accuracy" if self.labelled else "Agreement with the originals": measures.accuracy,
            "Seeds with a finding": measures.yields,
            **{f"{name} wrong under search": errors for name, errors in measures.errors.items()},
        }

    def _arguments(self) -> Iterator[str]:
        groups = {"The new models:": self.models}
        groups |= {f"At width {form.width:g}:": form.models for form in self.slim}
        for title, models in groups.items():
            yield title
            yield from (f"  -m {shlex.quote(model)}" for model in models)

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
