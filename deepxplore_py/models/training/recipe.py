"""How long and how fast to train, in either framework."""

import math
from dataclasses import dataclass
from typing import Literal

from deepxplore_py.errors import UsageError

_WARM_UP = 0.1


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Settings of a training loop, whose optimiser is Adam."""

    epochs: int = 4
    batch_size: int = 128
    learning_rate: float = 3e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    """Cosine rises to the learning rate over the first tenth of the steps, then falls to 0."""

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise UsageError(f"{name} is {value}. It must be positive and finite.")

    def batches(self, samples: int) -> int:
        """Steps per epoch. Batches are of even size, so that batch norm never gets a lone row."""
        return max(1, round(samples / self.batch_size))

    def rate(self, step: int, samples: int) -> float:
        """The share of the learning rate to use at a step, counted from 0."""
        if self.schedule == "constant":
            return 1.0
        done = (step + 0.5) / (self.epochs * self.batches(samples))
        if done < _WARM_UP:
            return done / _WARM_UP
        return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
