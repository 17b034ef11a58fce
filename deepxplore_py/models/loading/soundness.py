"""Signs that a model is broken, whatever the others say. No gate passes a model that shows one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.data import Dataset, load_data
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.base import Model
from deepxplore_py.spaces import units
from deepxplore_py.tasks import Scores, Task

MOST_DRIFT = 0.25
"""Dynamic quantisation moves scores by a few percent with the batch. A fault moves them by more."""
_SAMPLE_VALUES = 2**18
_ALONE_VALUES = 2**15
_MADE_UP = 2


def sample_of(data: Dataset) -> Dataset:
    """A few seeds of each class: enough to know a model by, and few enough to keep with a run."""
    return load_data(data, count=batch_size(data.space.size, _SAMPLE_VALUES, least=8, most=128))


class Examination:
    """One model's answers on a sample of the seeds, and on inputs unlike them."""

    def __init__(self, model: Model, task: Task, sample: Dataset, device: str = "cpu") -> None:
        self._model, self._task, self._sample = model, task, sample
        seeds = units(sample.batch(slice(None), device))
        self._x = torch.cat([seeds, sample.space.unlike(seeds[:_MADE_UP])])
        self._outputs = model.attempt(self._x)
        self.scores = model.scores(self._outputs[: len(sample)]).cpu()

    def behaviour(self) -> list[float]:
        """A number for each input, which moves with its code, weights or preprocessing."""
        outputs = self._outputs.cpu().double().clamp_min(-1e4).nan_to_num(-1e4)
        weights = torch.rand(outputs.shape[1], generator=torch.Generator().manual_seed(0))
        return [float(f"{value:.7g}") for value in (outputs @ (weights.double() - 0.4)).tolist()]

    def faults(self, truth: Tensor | None, names: Sequence[str]) -> list[str]:
        """Each as a sentence. `truth` is in the form of the task's predictions."""
        return [f"{self._model.name} {fault}." for fault in self._faults(truth, names)]

    def _faults(self, truth: Tensor | None, names: Sequence[str]) -> Iterator[str]:
        model, x, outputs = self._model, self._x, self._outputs
        answered = ~outputs[:, 0].isnan()
        for row in (~answered[: len(self._sample)]).nonzero()[:1]:
            yield f"{model.failure(x[row])} on seed {self._sample.index[int(row)]}"
        if not answered.any():
            return
        x, outputs = x[answered], outputs[answered]
        if self._depends_on_batch(x, outputs):
            yield "answers an input in a batch quite otherwise than it does alone"
        elif (outputs == outputs[:1]).all() and (x != x[:1]).any() and not self._rightly_so(truth):
            yield f"gives the very same output for all {len(x)} inputs that it was tried on"
        else:
            kept = answered[: len(self._sample)].cpu()
            truth = None if truth is None else truth[kept]
            yield from model.task.faults(self.scores[kept], truth, names) if kept.any() else ()

    def _rightly_so(self, truth: Tensor | None) -> bool:
        """Whether one answer suits all inputs, as for a tree on seeds of one class."""
        if truth is None or len(self._x) > len(self._sample):
            return False
        return bool((self._task.loss(self.scores, truth) <= 1).all())

    def _depends_on_batch(self, x: Tensor, outputs: Tensor) -> bool:
        model = cast(Adapter, self._model)
        count = batch_size(model.space.size, _ALONE_VALUES, least=4, most=min(len(x), 16))
        rows = torch.linspace(0, len(x) - 1, count).long()
        if model.batch_size > 1:
            together = outputs[rows]
            alone = torch.cat([model.attempt(one) for one in x[rows].split(1)])
        else:  # Loading has seen some dependence, and has it run on one input at a time.
            together, alone = replace(model, batch_size=count).attempt(x[rows]), outputs[rows]
        a, b = (each.double().clamp_min(-1e4) for each in (together, alone))
        moved = (a - b).norm(dim=1).nan_to_num(math.inf).max()
        if moved > MOST_DRIFT * b.norm(dim=1).nanmean():
            return True
        # An offset that all inputs share makes any change look small beside the outputs' length.
        both = Scores(map(model.scores, (together, alone)))
        gaps = self._task.widest(both, both)
        spread = (b - b.nanmean(0)).norm(dim=1).nanmean()
        return bool(moved > 2 * MOST_DRIFT * spread and self._task.splits(gaps).any())


def same_behaviour(a: Sequence[float], b: Sequence[float]) -> bool:
    """But for the rounding that differs between machines."""
    scale = max(map(abs, a), default=0)
    return len(a) == len(b) and all(abs(p - q) <= 1e-4 * scale for p, q in zip(a, b, strict=True))
