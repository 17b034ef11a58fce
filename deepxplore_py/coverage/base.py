"""What all coverage criteria have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from torch import Tensor

from deepxplore_py.models.base import Activations, Layer


def reaches(covered: int, total: int, target: float) -> bool:
    """Whether a coverage target is met. A model without neurons meets any."""
    return not total or covered / total >= target


class Coverage(ABC):
    """What a set of inputs has exercised in one model, whatever their order and batching.

    The state is kept on the CPU.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)
        self.neurons = sum(layer.size for layer in layers)

    @property
    @abstractmethod
    def covered(self) -> Tensor:
        """A flag per goal: (neurons,), or (neurons, goals) where a neuron has several."""

    @abstractmethod
    def update(self, activations: Activations) -> None:
        """Take in a batch."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in all that another record of the same model and settings has seen."""

    @abstractmethod
    def targets(self) -> Tensor:
        """The indices of the neurons with a goal left to cover."""
