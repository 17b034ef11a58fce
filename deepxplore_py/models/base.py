"""What the rest of the package knows of a model.

Every method takes a batch of any length, raw or in units, and splits it as the runtime needs.
Results are float32 on the batch's device.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.spaces import Preprocess, Space
from deepxplore_py.tasks import Detected, Reading, Task


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a run records of a model."""

    name: str
    spec: str | None
    """The MODEL argument that loads it again; None for a live object."""
    sha256: str | None
    """Of its files, or of a live model's weights, and its scaler; None if it has none of these."""
    runtime: str
    """What judges it, with the version: "torch 2.13.0"."""
    runs_code: bool
    """Whether loading it can run code that its source names."""


@dataclass(frozen=True)
class Layer:
    """One call site whose channels are neurons."""

    name: str
    size: int


@dataclass(frozen=True)
class Activations:
    """The neurons of some layers, side by side in layer order. Each field is (N, neurons)."""

    mean: Tensor
    """Each neuron's spatial mean."""
    low: Tensor
    """The least value in the whole output of the neuron's layer, for that input."""
    high: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Activations":
        return Activations(self.mean[rows], self.low[rows], self.high[rows])

    def scaled(self) -> Tensor:
        """The means after each layer's output is scaled to 0..1. A constant layer gives 0."""
        span = self.high - self.low
        return (self.mean - self.low) / torch.where(span > 0, span, torch.inf)


Objective = Callable[[slice, Tensor, Activations | None], Tensor]
"""Maps (rows of the batch, their logits, their neurons in the chosen layer) to a value per row.

It is written in torch whatever the model's framework, so a new objective never retraces a model.
"""


class Model(ABC):
    """A model behind its real runtime. This is enough to judge, and to be searched blindly."""

    info: ModelInfo
    space: Space
    task: Task
    detected: Detected | None = None
    """How the task was told, unless the user named it."""
    reading: Reading
    outputs: int
    """Classes, labels or values."""
    class_names: tuple[str, ...] = ()
    preprocess: Preprocess
    """From a batch in units to the tensor that the network takes; differentiable."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as why the model has no gradients."""

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def kind(self) -> str:
        """What `predict` returns, such as "logits", "probabilities" or "values"."""
        return self.reading.kind

    @abstractmethod
    def attempt(self, x: Tensor, *, quick: bool = False) -> Tensor:
        """The real runtime's (N, outputs) answers, with NaN throughout where it gives none.

        With `quick`, kernels may be regrouped. That serves a search, but judges nothing.
        """

    @abstractmethod
    def failure(self, x: Tensor) -> str:
        """What it does on a batch of one input that it does not answer, such as "gives NaN"."""

    def predict(self, x: Tensor) -> Tensor:
        """The real runtime's (N, outputs) answers. Raises `ModelError` unless all are finite."""
        outputs = self.attempt(x)
        for row in outputs[:, 0].isnan().nonzero()[:1]:
            raise ModelError(
                f"{self.name} {self.failure(x[row])} on some inputs. Check its weights, and that "
                "range=, mean= and std= are those it was trained with."
            )
        return outputs

    def scores(self, outputs: Tensor) -> Tensor:
        """Outputs on the task's one scale for all models, such as log-probabilities."""
        return self.reading.scores(outputs)


class Whitebox(Model):
    """A model with gradients, and with neurons where its form exposes them."""

    framework: Literal["torch", "keras", "tensorflow"]
    network: Any
    """The torch module or Keras model that takes `preprocess`'s result. Not to be changed."""
    layers: tuple[Layer, ...]

    @abstractmethod
    def observe(self, x: Tensor) -> tuple[Tensor, Activations]:
        """`attempt`, and the neurons of all layers. Those are zeros where there is no answer."""

    @abstractmethod
    def gradient(
        self, x: Tensor, objective: Objective, layer: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The logits (from behind a final softmax), and the objective's gradient in input units.

        Where the network gives no answer, the logits are NaN and the gradient is zero.
        """
