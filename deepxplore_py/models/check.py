"""Stop before a search whose models are plainly fed the wrong inputs.

A weak model is not a fault, and a handful of inputs proves nothing. So a model is refused only if
other settings serve it significantly better, or if it is shown to do no better than chance.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data.dataset import Dataset, units
from deepxplore_py.errors import ModelError
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.base import Model
from deepxplore_py.models.settings import alternatives

GLANCE = 32
"""Inputs that settle the usual case, in which all is well."""
GOOD = 0.8
"""Skill, from 0 at chance to 1, above which no other settings are tried."""
GAIN = 0.15
"""The least skill that matters."""
SIGNIFICANCE = 1e-3

_GUESSING = (
    "no better than chance, and none of the usual settings helps. "
    "Check weights=, range=, mean=, std= and scaler="
)


def check_outputs(models: Sequence[Model]) -> None:
    """Raise `ModelError` if the models' answers cannot be compared."""
    if len({model.outputs for model in models}) > 1:
        unit = "outputs" if models[0].kind == "values" else "classes"
        counts = ", ".join(f"{model.name} has {model.outputs}" for model in models)
        raise ModelError(
            f"The models have different numbers of {unit}: {counts}. "
            "Compare models that were trained for the same task."
        )


def check_models(models: Sequence[Model], data: Dataset) -> None:
    """Raise `ModelError` if the models cannot be compared, or do not suit the data as set up."""
    check_outputs(models)
    order = np.random.default_rng(0).permutation(len(data))
    thorough = 256 if math.prod(data.shape) < 50_000 else 64
    if _Trial(models, data.take(order[:GLANCE])).looks_well():
        return
    if faults := _Trial(models, data.take(order[:thorough])).faults():
        raise ModelError("\n".join([*faults, "If all is as you intend, pass --no-check."]))


class _Trial:
    """The models' answers on a sample: labels, or regression values."""

    def __init__(self, models: Sequence[Model], data: Dataset) -> None:
        self.models, self.x = models, data.batch(slice(None))
        self.classes = 0 if models[0].kind == "values" else models[0].outputs
        self.answers = [_answers(model, self.x) for model in models]
        self.truth = None
        # With labels of one class, a model that always gives that class would look perfect.
        if data.y is not None and data.y.size == self.answers[0].numel() and np.ptp(data.y) > 0:
            self.truth = torch.tensor(data.y.astype(float)).reshape(self.answers[0].shape)
            self.truth = self.truth.to(self.answers[0].dtype)

    def looks_well(self) -> bool:
        if self.truth is not None:
            return all(_skill(answers, self.truth) >= GOOD for answers in self.answers)
        alike = all(_skill(answers, self.answers[0]) >= GOOD for answers in self.answers)
        return alike and not any(map(self._is_collapsed, self.answers))

    def faults(self) -> list[str]:
        if self.truth is None:
            return list(self._deaf_models()) or list(self._disagreements())
        return list(self._inaccuracies(self.truth)) or list(self._deaf_models())

    def _inaccuracies(self, truth: Tensor) -> Iterator[str]:
        for model, answers in zip(self.models, self.answers, strict=True):
            opening = f"{model.name} has {_figure(answers, truth, 'accuracy')}"
            if better := self._better(model, answers, truth):
                yield f"{opening}, but {_figure(better[1], truth)} with {better[0]}. Set that."
            elif self._at_chance(answers, truth):
                yield f"{opening}, {_GUESSING}, and the numbering of the labels."

    def _disagreements(self) -> Iterator[str]:
        """Judge the pair that agrees least, taking each model's answers as the other's truth."""
        named = list(zip(self.models, self.answers, strict=True))
        pairs = [(a, b) for i, a in enumerate(named) for b in named[:i]]
        if not pairs:
            return
        one, two = min(pairs, key=lambda pair: _skill(pair[0][1], pair[1][1]))
        opening = f"{two[0].name} and {one[0].name} have {_figure(one[1], two[1], 'agreement')}"
        fixes = [
            f"{_figure(better[1], truth)} if {model.name} is given {better[0]}"
            for (model, answers), (_, truth) in ((one, two), (two, one))
            if (better := self._better(model, answers, truth))
        ]
        if fixes:
            yield f"{opening}, but {', or '.join(fixes)}. Set that."
        elif self._at_chance(one[1], two[1]):
            yield f"{opening}, {_GUESSING}, and that both number their classes alike."

    def _deaf_models(self) -> Iterator[str]:
        """Models whose inputs are scaled so far down that every image looks the same to them."""
        for model, answers in zip(self.models, self.answers, strict=True):
            if not self._is_collapsed(answers) or not _is_deaf(model, self.x):
                continue
            for text, other, others in self._tried(model, slice(GLANCE)):
                if _top_share(others) < 0.7 and _spread(other, self.x) > 3 * _spread(model, self.x):
                    yield (
                        f"{model.name} gives nearly the same answer to any image, even to noise, "
                        f"but tells the inputs apart with {text}. Set that."
                    )
                    break

    def _is_collapsed(self, answers: Tensor) -> bool:
        judged = self.classes > 2 and self.x.ndim == 4 and len(answers) >= 8
        return bool(judged and _top_share(answers) >= 0.7)

    def _better(self, model: Model, answers: Tensor, truth: Tensor) -> tuple[str, Tensor] | None:
        """The likeliest settings among those that do best, if they do significantly better."""
        skill, errors = _skill(answers, truth), _errors(answers, truth)
        if skill >= GOOD or (errors > 0).sum() < -math.log2(SIGNIFICANCE):
            return None
        # Only settings that mend many of the worst mistakes are worth a full trial.
        worst = errors.argsort(descending=True, stable=True)[: min(16, int((errors > 0).sum()))]
        found = []
        for text, other, few in self._tried(model, worst):
            if _errors(few, truth[worst]).mean() < 0.65 * errors[worst].mean():
                others = _answers(other, self.x)
                gain, new = _skill(others, truth) - max(skill, GAIN), _errors(others, truth)
                wins, losses = int((new < errors).sum()), int((new > errors).sum())
                if gain >= GAIN and _at_most(losses, wins + losses, 0.5) < SIGNIFICANCE:
                    found.append((gain, text, others))
        best = max((gain for gain, _, _ in found), default=0)
        return next(((text, others) for gain, text, others in found if gain > best - 0.03), None)

    def _tried(self, model: Model, rows: Tensor | slice) -> Iterator[tuple[str, Model, Tensor]]:
        for text, other in alternatives(model, self.x):
            with suppress(ModelError):  # Wrong settings may well overflow.
                yield text, other, _answers(other, self.x[rows])

    def _at_chance(self, answers: Tensor, truth: Tensor) -> bool:
        if not self.classes:
            return False
        hits, count = int((answers == truth).sum()), len(truth)
        chance = min(_chance(answers, truth), 1 / self.classes + 0.05)
        could_be_guessing = 1 - _at_most(hits - 1, count, chance) > SIGNIFICANCE
        has_no_skill = _at_most(hits, count, chance + 0.2 * (1 - chance)) < SIGNIFICANCE
        return could_be_guessing and has_no_skill


def _answers(model: Model, x: Tensor) -> Tensor:
    outputs = _outputs(model, x)
    return outputs.double() if model.kind == "values" else outputs.argmax(1)


def _outputs(model: Model, x: Tensor) -> Tensor:
    return model.predict(x.to(model.example.device) if isinstance(model, Adapter) else x).cpu()


def _is_deaf(model: Model, x: Tensor) -> bool:
    """Whether it is unsure, and answers alike even to noise and to the seeds' negatives.

    That tells it from a sound model on seeds of one class.
    """
    seeds = units(x[:8])
    noise = torch.rand(seeds.shape, generator=torch.Generator().manual_seed(0))
    images = torch.cat([seeds, 1 - seeds, noise])
    unsure = model.scores(_outputs(model, images)).amax(1).median().exp() < 0.9
    return bool(unsure) and _spread(model, images) < 0.3


def _spread(model: Model, x: Tensor) -> float:
    """How much its scores vary from input to input, relative to their bias from class to class."""
    scores = model.scores(_outputs(model, x[:GLANCE])).clamp_min(math.log(1 / 256))  # As in int8.
    return float(scores.std(0).mean() / scores.mean(0).std())


def _errors(answers: Tensor, truth: Tensor) -> Tensor:
    return (answers - truth).square().sum(1) if answers.ndim == 2 else (answers != truth).double()


def _skill(answers: Tensor, truth: Tensor) -> float:
    """The share of a blind guess's error that the answers avoid: Cohen's kappa, or R²."""
    blind = (
        float(truth.var(0, correction=0).sum()) if truth.ndim == 2 else 1 - _chance(answers, truth)
    )
    return 1 - float(_errors(answers, truth).mean()) / blind if blind > 0 else 0.0


def _chance(answers: Tensor, truth: Tensor) -> float:
    """How often the labels would match if they were shuffled."""
    return float((answers[:, None] == truth).double().mean())


def _top_share(labels: Tensor) -> float:
    return int(labels.bincount().max()) / len(labels)


def _figure(answers: Tensor, truth: Tensor, noun: str = "") -> str:
    error = float(_errors(answers, truth).mean())
    if answers.ndim == 2:
        return f"{'an RMS error of ' if noun else ''}{math.sqrt(error):.3g}"
    return f"{1 - error:.0%} {noun}".strip()


def _at_most(hits: int, count: int, p: float) -> float:
    """The binomial probability of no more than `hits`."""
    return sum(math.comb(count, k) * p**k * (1 - p) ** (count - k) for k in range(hits + 1))
