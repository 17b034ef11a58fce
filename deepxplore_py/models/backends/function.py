"""Any Python function from a batch to scores. It judges, and has no gradients."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data.matching import find_columns
from deepxplore_py.errors import ModelError
from deepxplore_py.models import columns
from deepxplore_py.models.backends import estimators
from deepxplore_py.models.runtime import Runtime, as_rows, is_box_lists, named, pick, reason
from deepxplore_py.spaces import Preprocess, Space


def _array(x: Tensor) -> np.ndarray:
    return x.cpu().numpy()


class FunctionRuntime(Runtime):
    """Passes a NumPy array, a torch tensor or a data frame: the first that the function takes."""

    name = f"python {platform.python_version()}"
    preprocess = Preprocess(layout="nhwc", dtype=torch.float64)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self._estimator = function, getattr(function, "__self__", function)
        self.class_names = estimators.class_names(self._estimator)
        self.task = estimators.task(self._estimator, getattr(function, "__name__", ""))
        self._forms: list[Callable[[Tensor], Any]] = [_array, Tensor.float]
        self._form = self._forms[0]
        self._doubt: str | None = None
        """Why it may not take the inputs, until it is seen to."""

    def bind(self, space: Space) -> None:
        if (table := columns.table_of(space)) is None:
            return
        self._words = estimators.vocabulary(self._estimator)
        self._table = columns.in_its_words(table, self._words)
        own = getattr(self._estimator, "feature_names_in_", None)
        if own is None:
            self._places = dict(zip(table.names, range(table.size), strict=True))
            self._forms = (
                [self._frame, self._objects] if table.text else [*self._forms, self._frame]
            )
            self._doubt = columns.text_refusal(table)
            return
        names = list(map(str, own))
        found = dict(zip(names, find_columns(names, table.names), strict=True))
        self._places = {name: place for name, place in found.items() if place is not None}
        self._forms = [self._frame]
        # A pipeline that drops a column, such as an id, does without it.
        if absent := [name for name in names if name not in self._places]:
            self._doubt = columns.lacking(absent, table)

    def _frame(self, x: Tensor) -> Any:
        frame = self._table.frame(x, list(self._places.values()))
        frame.columns = list(self._places)
        for name, place in self._places.items() if self._words else ():
            column = self._table.column(place)
            if column.categories and column.dtype == "str" and column.missing in self._words:
                frame[name] = frame[name].fillna(column.missing)
        return frame

    def _objects(self, x: Tensor) -> np.ndarray:
        return self._frame(x).to_numpy(object)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        errors = []
        for form in self._forms:
            self._form = form
            try:
                outputs = self._call(x)
            except ModelError:
                raise
            except Exception as error:
                errors.append(error)
            else:
                self._doubt = None
                return outputs
        self._form = self._forms[0]
        if self._doubt:
            raise ModelError(f"{self._doubt} Given what there is, it says: {reason(errors[0])}.")
        raise errors[0]

    def fit(self, x: Tensor) -> None:
        self.outputs(x)

    def run(self, x: Tensor) -> Tensor:
        return as_rows(pick(self._call(x), self.head), len(x))

    def _call(self, x: Tensor) -> dict[str, Tensor]:
        # Always a copy, because the function may change its argument.
        x = x.clone(memory_format=torch.contiguous_format)
        result = self._function(self._form(x))
        if is_box_lists(result):
            result = named(result)
        if isinstance(result, list) and len(result) == len(x) and np.ndim(result[0]) < 2:
            result = np.array(result)
        parts = named(result) or {"0": result}
        arrays = {
            k: np.array(v.numpy(force=True) if isinstance(v, Tensor) else v)
            for k, v in parts.items()
        }
        if not (scores := {k: v for k, v in arrays.items() if v.dtype.kind in "fiub"}):
            raise ModelError(
                "It returns names, not scores. Pass predict_proba in place of predict."
            )
        return {name: torch.from_numpy(array) for name, array in scores.items()}
