"""Stop before a search whose models are plainly fed the wrong inputs.

A weak model is not a fault, and a handful of inputs proves nothing. So a model is refused only if
other settings serve it significantly better, or if it is shown to do no better than chance.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.base import Model
from deepxplore_py.models.loading.probe import PROBES
from deepxplore_py.models.spec import format_options
from deepxplore_py.spaces import units
from deepxplore_py.spaces.base import PLAIN
from deepxplore_py.statistics import at_most
from deepxplore_py.tasks import Task

GLANCE = 32
"""Inputs that settle the usual case, in which all is well."""
GAIN = 0.15
"""The least skill that matters."""
SIGNIFICANCE = 1e-3

_GUESSING = (
    "no better than chance, and none of the usual settings helps. "
    "Check weights=, range=, mean=, std= and scaler="
)


def check_outputs(models: Sequence[Model]) -> None:
    """Raise `ModelError` if the models' answers cannot be compared."""
    if models[0].task.same_outputs and len({model.outputs for model in models} - {0}) > 1:
        counts = ", ".join(f"{model.name} has {model.outputs}" for model in models)
        raise ModelError(
            f"The models have different numbers of {models[0].task.same_outputs}: {counts}. "
            "Compare models that were trained for the same task."
        )


def check_models(models: Sequence[Model], data: Dataset) -> None:
    """Raise `ModelError` if the models cannot be compared, or do not suit the data as set up."""
    check_outputs(models)
    if len({model.outputs for model in models} - {0}) > 1:
        return
    order = np.random.default_rng(0).permutation(len(data))
    thorough = 256 if data.space.size < 50_000 else 64
    if _Trial(models, data.take(order[:GLANCE])).looks_well():
        return
    if faults := _Trial(models, data.take(order[:thorough])).faults():
        raise ModelError("\n".join([*faults, "If all is as you intend, pass --no-check."]))


def truth_of(task: Task, y: np.ndarray | None, scores: Tensor) -> Tensor | None:
    """Labels in the form of a model's predictions, if they have one."""
    like = task.predictions(scores)
    if y is None or y.size != like.numel():
        return None
    return torch.tensor(y.astype(float)).reshape(like.shape).to(like.dtype)


class _Trial:
    """The models' scores on those inputs of a sample that all of them answer."""

    def __init__(self, models: Sequence[Model], data: Dataset) -> None:
        self.models, self.task, self.space = models, models[0].task, data.space
        x = data.batch(slice(None))
        scores = [_scores(model, x) for model in models]
        kept = ~torch.stack([each.flatten(1)[:, 0] for each in scores]).isnan().any(0)
        self.x, self.scores = x[kept], [each[kept] for each in scores]
        self.answers = list(map(self.task.predictions, self.scores))
        y = None if data.y is None else data.y[kept.numpy()]
        # With labels of one class, a model that always gives that class would look perfect.
        varied = y is not None and len(y) > 0 and np.ptp(y) > 0
        self.truth = truth_of(self.task, y, self.scores[0]) if varied else None

    def looks_well(self) -> bool:
        if len(self.x) < 2:
            return True
        truth = self.answers[0] if self.truth is None else self.truth
        skilled = all(
            self.task.skill(answers, truth) >= self.task.good_skill for answers in self.answers
        )
        collapsed = self.truth is None and any(map(self.task.is_collapsed, self.scores))
        return skilled and not collapsed

    def faults(self) -> list[str]:
        if blind := list(self._blind_models()):
            return blind
        if self.truth is None:
            return list(self._deaf_models()) or list(self._disagreements())
        return list(self._inaccuracies(self.truth)) or list(self._deaf_models())

    def _inaccuracies(self, truth: Tensor) -> Iterator[str]:
        figure = self.task.figure
        for model, scores, answers in zip(self.models, self.scores, self.answers, strict=True):
            opening = f"{model.name} has {figure(answers, truth, 'accuracy')}"
            if better := self._better(model, answers, truth):
                yield f"{opening}, but {figure(better[1], truth)} with {better[0]}. Set that."
            elif self.task.is_guessing(scores, truth):
                yield f"{opening}, {_GUESSING}, and the numbering of the labels."

    def _disagreements(self) -> Iterator[str]:
        """Judge the pair that agrees least, taking each model's answers as the other's truth."""
        models, answers, figure = self.models, self.answers, self.task.figure
        if not (pairs := list(combinations(range(len(models)), 2))):
            return
        a, b = min(pairs, key=lambda pair: self.task.skill(answers[pair[1]], answers[pair[0]]))
        agreement = figure(answers[b], answers[a], "agreement")
        opening = f"{models[a].name} and {models[b].name} have {agreement}"
        fixes = [
            f"{figure(better[1], answers[other])} if {models[one].name} is given {better[0]}"
            for one, other in ((b, a), (a, b))
            if (better := self._better(models[one], answers[one], answers[other]))
        ]
        if fixes:
            yield f"{opening}, but {', or '.join(fixes)}. Set that."
        elif self.task.is_guessing(self.scores[b], answers[a]):
            yield f"{opening}, {_GUESSING}, and that both number their classes alike."

    def _blind_models(self) -> Iterator[str]:
        """Models that find nothing anywhere, and would agree on that."""
        for model, scores in zip(self.models, self.scores, strict=True):
            tried = self._tried(model, slice(PROBES)) if self.task.is_blank(scores) else ()
            for text, _, others in tried:
                if 2 * sum(map(self.task.is_blank, others.split(1))) <= len(others):
                    yield f"{model.name} finds nothing in any seed, but does with {text}. Set that."
                    break

    def _deaf_models(self) -> Iterator[str]:
        """Models whose inputs are scaled so far down that all look the same to them."""
        for model, scores in zip(self.models, self.scores, strict=True):
            if not self.task.is_collapsed(scores) or not self._is_deaf(model):
                continue
            for text, other, others in self._tried(model, slice(GLANCE)):
                if not self.task.is_collapsed(others) and _spread(others) > 3 * _spread(scores):
                    yield (
                        f"{other.name} gives nearly the same answer to any input, even to noise, "
                        f"but tells the inputs apart with {text}. Set that."
                    )
                    break

    def _is_deaf(self, model: Model) -> bool:
        """Whether it is unsure, and answers alike even to inputs that are unlike the seeds.

        That tells it from a sound model on seeds of one class.
        """
        seeds = units(self.x[:8])
        if not len(others := self.space.unlike(seeds)):
            return False
        scores = _scores(model, torch.cat([seeds, others]))
        return bool(scores.amax(1).median().exp() < 0.9) and _spread(scores) < 0.3

    def _better(self, model: Model, answers: Tensor, truth: Tensor) -> tuple[str, Tensor] | None:
        """The likeliest settings among those that do best, if they do significantly better."""
        task = self.task
        skill, errors = task.skill(answers, truth), task.errors(answers, truth)
        if skill >= task.good_skill or (errors > 0).sum() < -math.log2(SIGNIFICANCE):
            return None
        # Only settings that mend many of the worst mistakes are worth a full trial.
        worst = errors.argsort(descending=True, stable=True)[: min(16, int((errors > 0).sum()))]
        found = []
        for text, other, few in self._tried(model, worst):
            if (
                task.errors(task.predictions(few), truth[worst]).mean()
                < 0.65 * errors[worst].mean()
            ):
                others = task.predictions(_scores(other, self.x))
                gain, new = task.skill(others, truth) - max(skill, GAIN), task.errors(others, truth)
                wins, losses = int((new < errors).sum()), int((new > errors).sum())
                if gain >= GAIN and at_most(losses, wins + losses, 0.5) < SIGNIFICANCE:
                    found.append((gain, text, others))
        best = max((gain for gain, _, _ in found), default=0)
        return next(((text, others) for gain, text, others in found if gain > best - 0.03), None)

    def _tried(self, model: Model, rows: Tensor | slice) -> Iterator[tuple[str, Model, Tensor]]:
        """The model under other settings, the likeliest first, with the options that give each."""
        now = model.preprocess
        for options, changes in self.space.alternatives(now, self.x):
            other = copy.copy(model)
            other.preprocess = replace(now, **changes)
            if other.preprocess == now:
                continue
            scores = _scores(other, self.x[rows])
            stale = [
                f"{key}="
                for key, plain in PLAIN.items()
                if changes.get(key) == plain != getattr(now, key) and key not in options
            ]
            parts = [format_options(options), f"no {' or '.join(stale)}" if stale else ""]
            if not scores.isnan().any():  # Wrong settings may well overflow.
                yield " and ".join(filter(None, parts)), other, scores


def _scores(model: Model, x: Tensor) -> Tensor:
    x = x.to(model.example.device) if isinstance(model, Adapter) else x
    return model.scores(model.attempt(x, quick=True)).cpu()


def _spread(scores: Tensor) -> float:
    """How much scores vary from input to input, relative to their bias from class to class."""
    scores = scores[:GLANCE].clamp_min(math.log(1 / 256))  # As in int8.
    return float(scores.std(0).mean() / scores.mean(0).std())
