"""Any Python function from a batch to scores. It judges, and has no gradients."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.models.runtime import Runtime, as_rows, named, pick
from deepxplore_py.spaces import Preprocess


class FunctionRuntime(Runtime):
    """Passes a NumPy array, or a torch tensor to a function that takes no array."""

    name = f"python {platform.python_version()}"
    preprocess = Preprocess(layout="nhwc", dtype=torch.float64)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        classes = getattr(getattr(function, "__self__", None), "classes_", ())
        self.class_names = tuple(str(name) for name in classes if isinstance(name, str))

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        self._as_array = True
        try:
            return self._call(x)
        except ModelError:
            raise
        except Exception as error:
            self._as_array = False
            try:
                return self._call(x)
            except Exception:
                self._as_array = True
                raise error from None

    def fit(self, x: Tensor) -> None:
        self.outputs(x)

    def run(self, x: Tensor) -> Tensor:
        return as_rows(pick(self._call(x), self.head), len(x))

    def _call(self, x: Tensor) -> dict[str, Tensor]:
        # Always a copy, because the function may change its argument.
        x = x.clone(memory_format=torch.contiguous_format)
        result = self._function(x.cpu().numpy() if self._as_array else x.float())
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
