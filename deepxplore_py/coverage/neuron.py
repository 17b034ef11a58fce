"""DeepXplore's neuron coverage."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from deepxplore_py.coverage.base import Coverage
from deepxplore_py.defaults import THRESHOLD
from deepxplore_py.errors import UsageError
from deepxplore_py.models.base import Activations, Layer


class NeuronCoverage(Coverage):
    """A neuron is covered once its value, scaled to 0..1 within its layer, passes the threshold."""

    def __init__(self, layers: Sequence[Layer], threshold: float = THRESHOLD) -> None:
        if not 0 <= threshold < 1:
            raise UsageError(f"The threshold is {threshold}. It must be at least 0 and below 1.")
        super().__init__(layers)
        self.threshold = threshold
        self.best = torch.zeros(self.neurons)
        """Each neuron's highest scaled value so far."""

    @property
    def covered(self) -> Tensor:
        return self.best > self.threshold

    def update(self, activations: Activations) -> None:
        if len(activations.mean):
            self.best = self.best.fmax(activations.scaled().detach().amax(0).cpu())

    def merge(self, other: Self) -> None:
        self.best = self.best.fmax(other.best)

    def targets(self) -> Tensor:
        """The uncovered neurons, nearest to the threshold first."""
        order = self.best.argsort(descending=True, stable=True)
        return order[~self.covered[order]]
