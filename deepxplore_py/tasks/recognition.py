"""Which task some models have, from their metadata, their outputs and the labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.data import Dataset
from deepxplore_py.tasks.reading import Evidence
from deepxplore_py.tasks.segment.reading import form_of, grid_of

FEW = 20
"""Up to this many raw outputs are too few for an embedding, or to tell logits by their look."""
FINE = 4
"""A map whose places stand for more pixels than this along a side may well hold features."""
_CHOICES = {
    "classify": "--task classify, if they score classes of which one is right",
    "multilabel": "--task multilabel, if they score labels that each hold or not",
    "embed": "--task embed, if they are an embedding",
    "regress": "--tolerance X, if they are values that may be X apart",
    "detect": "--task detect, if they are boxes",
    "segment": "--task segment, if they score the classes of each pixel",
}
_OF_ROWS = ("classify", "multilabel", "embed", "regress")


@dataclass(frozen=True)
class Detected:
    task: str
    reason: str
    """The evidence, as a clause."""
    choices: tuple[str, ...] = ()
    """The tasks that are left, if the evidence leaves doubt. `task` is then only the likeliest."""

    @property
    def question(self) -> str | None:
        if not self.choices:
            return None
        lines = (f"\n  {_CHOICES[choice]}" for choice in self.choices)
        return f"Cannot tell what the outputs mean: {self.reason}. Give one of:{''.join(lines)}"


def recognise(models: Sequence[Evidence], data: Dataset, *, values: bool = False) -> Detected:
    """With `values`, the user has said that outputs are measured by distance."""
    declared = {each.task: each.model for each in models if each.task}
    if values and "embed" not in declared:
        # Directions in space and quaternions have a length of one too.
        found = _by_form(models) if models[0].width > 4 else None
        if found and found.task == "embed":
            return found
        return Detected("regress", "a tolerance was given")
    if len(declared) > 1:
        claims = " and ".join(f"{name} says {task}" for task, name in declared.items())
        return Detected("classify", claims, tuple(declared))
    for task, name in declared.items():
        return Detected(task, f"the metadata of {name} says so")
    return (
        _by_layout(models, data) or _by_form(models) or _by_labels(models, data) or _by_look(models)
    )


def _by_layout(models: Sequence[Evidence], data: Dataset) -> Detected | None:
    """Outputs that lie at places in an image."""
    for each in models:
        if each.decoder:
            return Detected("detect", f"{each.model} gives boxes")
    maps = [(each, grid) for each in models if (grid := grid_of(each))]
    for each, grid in maps:
        assert each.window
        form, fine = form_of(each, grid), each.window.size[0] <= FINE * grid.size[0]
        # Whatever restores or redraws an image gives as many channels as that has.
        redrawn = grid.channels == data.shape[0] and not (
            grid.channels > 1 and form == "probabilities"
        )
        if not redrawn and (form in ("labels", "probabilities") or (grid.channels > 1 and fine)):
            return Detected("segment", f"{each.model} gives {form} for each pixel")
    for each, _ in maps:
        if sum(length > 1 for length in each.shape) > 1:
            return Detected("segment", f"{each.model} gives a map of numbers", ("segment",))
    return None


def _by_form(models: Sequence[Evidence]) -> Detected | None:
    for each in models:
        if each.width == 1:
            continue
        if each.sums_to_one or each.ending in ("softmax", "log_softmax"):
            return Detected("classify", f"{each.model} gives a softmax")
        if _near_one(each.outputs.exp().sum(1)):
            return Detected("classify", f"{each.model} gives log-probabilities")
        if each.width > 2 and _near_one(each.outputs.norm(dim=1)) and not each.bounded:
            return Detected("embed", f"the outputs of {each.model} have a length of one")
    return None


def _near_one(values: Tensor) -> bool:
    return bool((values - 1).abs().max() < 2e-3)


def _by_labels(models: Sequence[Evidence], data: Dataset) -> Detected | None:
    y, width = data.y, models[0].width
    if y is not None and y.ndim == 2 and np.isin(y, (0, 1)).all():
        return Detected("multilabel", "inputs have several labels")
    if y is not None and y.dtype.kind == "f":
        return Detected("regress", "the labels are not class numbers")
    named = len(data.class_names or next((e.class_names for e in models if e.class_names), ()))
    classes = max(named, 0 if y is None else int(y.max()) + 1)
    if width == 1:
        distinct = 0 if y is None else len(np.unique(y))
        if distinct > 2 and not named:
            return Detected("classify", f"one output meets {distinct} labels", ("regress",))
        return Detected("classify", "there are two classes") if distinct or named == 2 else None
    # Photos in class folders say nothing of a model that is wider than they have classes.
    if y is not None and (classes >= width or width <= FEW):
        return Detected("classify", "each input is labelled with one class")
    if named == width and not any(each.squashed for each in models):
        return Detected("classify", "the classes are named")
    return None


def _by_look(models: Sequence[Evidence]) -> Detected:
    first = models[0]
    squashed = next(
        (each for each in models if each.squashed or (each.bounded and each.width > 2)), None
    )
    if first.width == 1:
        if squashed or any(each.stated for each in models):
            return Detected("classify", "one output is the probability or logit of class 1")
        low, high = first.outputs.aminmax()
        seen = f"{first.model} gives one number, from {low:.3g} to {high:.3g}"
        return Detected("classify", seen, ("classify", "regress"))
    if squashed:
        seen = f"{squashed.model} gives {first.width} numbers in 0..1 that do not sum to one"
        return Detected("classify", seen, _OF_ROWS)
    if any(each.stated or _has_winners(each.outputs) for each in models):
        return Detected("classify", "one output stands out on each input, as logits do")
    seen = f"{first.model} gives {first.width} raw numbers"
    if first.width > FEW:
        return Detected("classify", f"{seen}, and no labels fit them", _OF_ROWS)
    if any(_unseen(each.outputs, first.outputs) for each in models[1:]):
        unseen = f"{seen}, and another model's differ from them in a way that no label would show"
        return Detected("classify", unseen, _OF_ROWS)
    return Detected("classify", f"{seen}, and nothing speaks against logits")


def _has_winners(outputs: Tensor) -> bool:
    """Whether the top output is far above the rest, and is not always the same one."""
    standard = (outputs - outputs.mean(1, keepdim=True)) / outputs.std(1, keepdim=True)
    low, high = (side.median() for side in standard.aminmax(dim=1))
    by_chance = math.sqrt(2 * math.log(outputs.shape[1]))
    varied = len(outputs.argmax(1).unique()) >= min(3, outputs.shape[1])
    return varied and bool(outputs.min() < 0 and high > by_chance and high > -1.5 * low)


def _unseen(a: Tensor, b: Tensor) -> bool:
    """Whether two models differ widely in a way that comparing their labels could miss."""
    if a.shape != b.shape or (a - b).norm() < 0.1 * (b - b.mean(0)).norm() + 1e-3 * b.norm():
        return False
    # An output that is dead in one of them, or a largest one that is always the same.
    dead = (a.std(0) == 0) != (b.std(0) == 0)
    fixed = a.shape[1] > 2 and len(torch.cat([a, b]).argmax(1).unique()) == 1
    if fixed or (dead.any() and not dead.all()):
        return True
    a, b = ((x - x.mean(1, keepdim=True)).flatten() for x in (a, b))
    return bool(functional.cosine_similarity(a, b, dim=0) > 0.9999)
