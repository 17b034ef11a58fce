"""The models under test, asked together, with a tally of what the asking costs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from deepxplore_py.coverage import NeuronCoverage
from deepxplore_py.models import Activations, Model, Objective, Whitebox
from deepxplore_py.tasks import Scores

T = TypeVar("T")


@dataclass
class Tally:
    calls: int = 0
    """Inputs put through one model, with or without a gradient."""
    seconds: float = 0.0


class Ensemble:
    def __init__(self, models: Sequence[Model], probe: Tensor) -> None:
        self.models = tuple(models)
        self.tally = Tally()
        self.whiteboxes = {i: m for i, m in enumerate(models) if isinstance(m, Whitebox)}
        self.steering = [i for i in self.whiteboxes if self._has_gradient(i, probe)]
        """The models whose gradients can guide a search."""

    def _has_gradient(self, model: int, x: Tensor) -> bool:
        def mixture(rows: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
            logits = logits.flatten(1)
            return logits @ torch.linspace(1, 2, logits.shape[1], device=logits.device)

        return bool(self.gradient(model, x, mixture)[1].any())

    def notes(self) -> list[str]:
        """What the user should know of how these models are searched."""
        notes = [
            f"{model.name} has zero gradients, which is no sign of robustness. "
            "It was searched without them."
            for i, model in self.whiteboxes.items()
            if i not in self.steering
        ]
        if not self.steering:
            notes.append("No model gives gradients, so the search was blind and finds less.")
        return notes

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Keep torch to one thread if TensorFlow does most of the work.

        Torch's idle threads spin after each operation, and would halve TensorFlow's speed.
        """
        threads = torch.get_num_threads()
        foreign = sum(model.framework != "torch" for model in self.whiteboxes.values())
        if threads == 1 or 2 * foreign <= len(self.whiteboxes):
            yield  # Even setting the same number would empty torch's cache of kernels.
            return
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def new_coverage(self, threshold: float) -> list[NeuronCoverage]:
        """An empty record for each model. That of a model without neurons stays empty."""
        return [
            NeuronCoverage(model.layers if isinstance(model, Whitebox) else (), threshold)
            for model in self.models
        ]

    def ask_one(self, model: int, x: Tensor) -> Tensor:
        """One model's scores, good enough to search by. `observe` gives those that judge."""
        own = self.models[model]
        return own.scores(self._call(partial(own.attempt, quick=True), x))

    def ask(self, x: Tensor) -> Scores:
        return Scores(self.ask_one(model, x) for model in range(len(self.models)))

    def observe_one(self, model: int, x: Tensor) -> tuple[Tensor, Activations]:
        if model in self.whiteboxes:
            outputs, neurons = self._call(self.whiteboxes[model].observe, x)
        else:
            outputs = self._call(self.models[model].attempt, x)
            neurons = Activations(*torch.empty(3, len(x), 0, device=x.device))
        return self.models[model].scores(outputs), neurons

    def observe(self, x: Tensor) -> tuple[Scores, tuple[Activations, ...]]:
        """The scores of the models as they are written, and each one's neurons."""
        with self.sharing_cores():
            answers = [self.observe_one(model, x) for model in range(len(self.models))]
        scores, neurons = zip(*answers, strict=True)
        return Scores(scores), neurons

    def gradient(
        self, model: int, x: Tensor, objective: Objective, layer: int | None = None
    ) -> tuple[Tensor, Tensor]:
        differentiate = self.whiteboxes[model].gradient
        return self._call(lambda batch: differentiate(batch, objective, layer), x)

    def _call(self, method: Callable[[Tensor], T], x: Tensor) -> T:
        start = time.perf_counter()
        result = method(x)
        self.tally.seconds += time.perf_counter() - start
        self.tally.calls += len(x)
        return result
