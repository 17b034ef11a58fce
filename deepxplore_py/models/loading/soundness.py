"""Signs that a model is broken, whatever the others say. No gate passes a model that shows one."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.data import Dataset, load_data
from deepxplore_py.models.base import Model
from deepxplore_py.models.runtime import drift
from deepxplore_py.spaces import units

MOST_DRIFT = 0.25
"""Dynamic quantisation moves scores by a few percent with the batch. A fault moves them by more."""
_SAMPLE_VALUES = 2**18
_MADE_UP = 2


def sample_of(data: Dataset) -> Dataset:
    """A few seeds of each class: enough to know a model by, and few enough to keep with a run."""
    return load_data(data, count=batch_size(data.space.size, _SAMPLE_VALUES, least=8, most=128))


class Examination:
    """One model's answers on a sample of the seeds, and on inputs unlike them."""

    def __init__(self, model: Model, sample: Dataset, device: str = "cpu") -> None:
        self._model, self._sample = model, sample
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
        rows = torch.linspace(0, len(x) - 1, 4).long()
        alone = torch.cat([model.attempt(one) for one in x[rows].split(1)])
        if max(model.batch_drift, drift(outputs[rows], alone)) > MOST_DRIFT:
            yield "answers an input in a batch quite otherwise than it does alone"
        elif (outputs == outputs[:1]).all() and (x != x[:1]).nan_to_num().any():
            yield f"gives the very same output for all {len(x)} inputs that it was tried on"
        else:
            kept = answered[: len(self._sample)].cpu()
            truth = None if truth is None else truth[kept]
            yield from model.task.faults(self.scores[kept], truth, names) if kept.any() else ()


def same_behaviour(a: Sequence[float], b: Sequence[float]) -> bool:
    """But for the rounding that differs between machines."""
    scale = max(map(abs, a), default=0)
    return len(a) == len(b) and all(abs(p - q) <= 1e-4 * scale for p, q in zip(a, b, strict=True))
