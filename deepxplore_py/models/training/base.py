"""A private copy of a loaded model, to be trained. The original is never changed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from deepxplore_py.models.adapter import WhiteboxAdapter
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.models.training.recipe import Recipe
from deepxplore_py.spaces import units

Loop = Callable[[Any, Any, Any], object]
"""A user's own training loop: (network, x, y) trains the network in place.

`x` is preprocessed, and `y` holds class numbers. They are tensors for a torch module, and NumPy
arrays for a Keras model.
"""


class Trainee(ABC):
    model: WhiteboxAdapter
    """The copy as it is now, behind the original's name and preprocessing."""
    network: Any
    weights: list[Any]
    """Those that training changes."""

    def train(self, x: Tensor, y: Tensor, how: Recipe | Loop, *, seed: int = 0) -> None:
        """Train on a raw batch of any length."""
        if isinstance(how, Recipe):
            self.fit(x, y, how, seed=seed)
        else:
            self._hand_over(how, self.model.preprocess(units(x)), y, seed)

    @abstractmethod
    def fit(self, x: Tensor, y: Tensor, recipe: Recipe, *, seed: int) -> None:
        """Train with the framework's own small loop."""

    @abstractmethod
    def _hand_over(self, loop: Loop, x: Tensor, y: Tensor, seed: int) -> None: ...

    @abstractmethod
    def save(self, stem: Path) -> ModelSpec:
        """Write `stem` plus a suffix. Returns the MODEL that loads it, preprocessing included."""

    def spec(self, source: Any, **options: Any) -> ModelSpec:
        """A source with the original's name and preprocessing."""
        kept = self.model.spec.options
        kept = {key: kept[key] for key in kept if key not in ("weights", "lam", "width")}
        return ModelSpec(source, **kept | options).resolved()
