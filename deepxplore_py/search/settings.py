"""How a search is run."""

import math
from dataclasses import dataclass
from typing import Literal

from deepxplore_py import defaults
from deepxplore_py.errors import UsageError
from deepxplore_py.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Settings:
    strategy: Literal["guided", "paper", "random"] = "guided"
    effort: Literal["default", "thorough"] = "default"
    min_gap: float | None = None
    """How much each of two models must prefer its own label, or one an object, in probability."""
    confidence: float | None = None
    """The score from which a detector reports an object."""
    area: float | None = None
    """The share of the pixels on which segmenters must disagree."""
    tolerance: float | None = None
    """How far values, or embeddings in cosine distance, may be apart."""
    opposite_signs: bool = False
    """Regression outputs disagree only if their signs differ too."""
    lambda1: float | None = None
    """`paper` only: the weight of the chosen model against the others."""
    lambda2: float = defaults.LAMBDA2
    """The weight of neuron coverage against disagreement."""
    step: float | None = None
    """`paper` only: in grey levels for images, in standard deviations for tables."""
    threshold: float = defaults.THRESHOLD
    coverage_target: float | None = None
    max_iterations: int | None = None
    """The most steps, or random tries, for each seed and constraint."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("strategy", defaults.STRATEGIES), ("effort", defaults.EFFORTS)):
            self._check(name, getattr(self, name) in choices, " or ".join(choices))
        for name in ("min_gap", "confidence", "area"):
            value = getattr(self, name)
            self._check(name, value is None or 0 < value < 1, "above 0 and below 1")
        self._check("lambda2", 0 <= self.lambda2 < math.inf, "0 or more")
        self._check("threshold", 0 <= self.threshold < 1, "at least 0 and below 1")
        self._check("seed", self.seed >= 0, "0 or more")
        for name in ("tolerance", "lambda1", "step", "max_iterations"):
            value = getattr(self, name)
            self._check(name, value is None or 0 < value < math.inf, "above 0")
        target = self.coverage_target
        self._check("coverage_target", target is None or 0 < target <= 1, "a share, such as 0.8")
        if self.opposite_signs and self.tolerance is None:
            raise UsageError("--opposite-signs is for regression models. Give --tolerance too.")
        if self.strategy != "paper" and (self.lambda1, self.step) != (None, None):
            raise UsageError(
                "--lambda1 and --step tune the paper's algorithm. Add --strategy paper."
            )

    def _check(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            flag = name.replace("_", "-")
            raise UsageError(f"--{flag} is {getattr(self, name)!r}. It must be {expected}.")

    @property
    def thorough(self) -> bool:
        return self.effort == "thorough"

    def tune(self, task: Task) -> Task:
        """The task with the thresholds that were given."""
        keys = ("min_gap", "confidence", "area", "tolerance", "opposite_signs")
        given = {key: getattr(self, key) for key in keys}
        return task.tuned(**{k: v for k, v in given.items() if v != getattr(Settings, k)})

    def iterations(self, usual: int) -> int:
        return self.max_iterations or usual * (5 if self.thorough else 1)
