"""Fresh copies of a scikit-learn estimator, or of anything else with `fit` and `predict_proba`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError
from deepxplore_py.models.columns import table_of
from deepxplore_py.models.runtime import FAILURES, reason
from deepxplore_py.poison.judges import logarithms
from deepxplore_py.spaces import units


def is_estimator(model: object) -> bool:
    """Keras models have `fit` and `predict` too, but they can be called."""
    return hasattr(model, "fit") and not callable(model)


class Estimator:
    def __init__(self, original: Any, data: Dataset, classes: int) -> None:
        self._original, self._data, self._classes = original, data, classes
        if not hasattr(original, "predict_proba"):
            raise ModelError(
                f"{type(original).__name__} has no predict_proba. Give a classifier that has, such "
                "as scikit-learn's CalibratedClassifierCV around this one."
            )

    def train(self, rows: np.ndarray, labels: Tensor, seed: int) -> None:
        # Some estimators insist on classes without gaps, and a fold may lack a rare one.
        self._known, y = np.unique(labels.numpy(), return_inverse=True)
        with self._explaining():
            self._copy = _fresh(self._original, seed)
            self._copy.fit(self._inputs(self._data.x[rows]), y)

    def scores(self, x: np.ndarray) -> Tensor:
        with self._explaining():
            answers = np.asarray(self._copy.predict_proba(self._inputs(x)), np.float32)
        if answers.shape != (len(x), len(self._known)) or not (answers >= 0).all():
            raise ModelError(
                f"{type(self._original).__name__}.predict_proba must give a probability for each "
                f"of {len(x):,} samples and {len(self._known)} classes, and does not."
            )
        probabilities = np.zeros((len(x), self._classes), np.float32)
        probabilities[:, self._known] = answers
        return logarithms(torch.from_numpy(probabilities))

    def _inputs(self, x: np.ndarray) -> Any:
        """A pipeline may pick columns by name, and only a data frame holds text."""
        table = table_of(self._data.space)
        if table and (table.text or hasattr(self._original, "steps")):
            return table.frame(x)
        return units(torch.tensor(x)).flatten(1).numpy()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            raise ModelError(
                f"A copy of {type(self._original).__name__} failed on this data: "
                f"{type(error).__name__}: {reason(error)}."
            ) from error


def _fresh(original: Any, seed: int) -> Any:
    """An unfitted copy, whose randomness the audit's seed decides unless the user fixed it."""
    if not hasattr(original, "__sklearn_clone__"):
        return copy.deepcopy(original)
    fresh = original.__sklearn_clone__()
    unset = (k for k, v in fresh.get_params().items() if k.endswith("random_state") and v is None)
    return fresh.set_params(**dict.fromkeys(unset, seed))
