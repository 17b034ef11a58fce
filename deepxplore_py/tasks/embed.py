"""A vector for each input, of which only the direction counts. Scores have a length of one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from deepxplore_py import defaults
from deepxplore_py.errors import ModelError
from deepxplore_py.tasks.base import Task, is_numbers
from deepxplore_py.tasks.reading import Evidence, Reading


@dataclass(frozen=True, kw_only=True)
class Directions(Reading):
    kind: str = "embeddings"

    def scores(self, outputs: Tensor) -> Tensor:
        return functional.normalize(outputs, eps=1e-30)


@dataclass(frozen=True)
class Embed(Task):
    """The cosine distance of two embeddings exceeds `tolerance`."""

    tolerance: float = defaults.COSINE_TOLERANCE

    same_outputs = "dimensions"

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.tolerance

    @property
    def options(self) -> dict[str, Any]:
        return asdict(self)

    def read(self, evidence: Evidence) -> Reading:
        evidence.require_row("values. Pool them, or choose another output with head=")
        if evidence.width < 2:
            raise ModelError("It returns one value, which has no direction. Use --task regress.")
        return Directions(ending=evidence.ending)

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        # This is 1 - cosine, without the cancellation, and it is 0 for two vectors of zeros.
        return (a - b).square().sum(1) / 2

    def answers(self, scores: Tensor) -> list[Any]:
        return scores.double().round(decimals=4).tolist()

    def is_answer(self, answer: Any) -> bool:
        return is_numbers(answer)

    def distance(self, a: Any, b: Any) -> float | None:
        return float(np.square(np.subtract(a, b)).sum() / 2) if len(a) == len(b) else None

    def consensus(self, answers: Sequence[Any]) -> Any:
        return np.mean(answers, 0).tolist()

    def show(self, answer: Any, names: Sequence[str]) -> str:
        first = ", ".join(f"{value:.2f}" for value in answer[:3])
        return f"({first}{', …' * (len(answer) > 3)})"
