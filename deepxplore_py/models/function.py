"""Any Python function from a batch to scores. It judges, and has no gradients."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.models.preprocess import Preprocess
from deepxplore_py.models.runtime import Runtime, as_rows, first_output


class FunctionRuntime(Runtime):
    """Passes a NumPy array, or a torch tensor to a function that takes no array."""

    name = f"python {platform.python_version()}"
    preprocess = Preprocess(layout="nhwc", dtype=torch.float64)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        classes = getattr(getattr(function, "__self__", None), "classes_", ())
        self.class_names = tuple(str(name) for name in classes if isinstance(name, str))

    def fit(self, x: Tensor) -> None:
        self._as_array = True
        try:
            self.run(x)
        except ModelError:
            raise
        except Exception as error:
            self._as_array = False
            try:
                self.run(x)
            except Exception:
                raise error from None

    def run(self, x: Tensor) -> Tensor:
        # Always a copy, because the function may change its argument.
        x = x.clone(memory_format=torch.contiguous_format)
        result = self._function(x.cpu().numpy() if self._as_array else x.float())
        if not (isinstance(result, list) and len(result) == len(x) and np.ndim(result[0]) < 2):
            result = first_output(result)
        scores = np.array(result.numpy(force=True) if isinstance(result, Tensor) else result)
        if scores.dtype.kind not in "fiub":
            raise ModelError(
                "It returns names, not scores. Pass predict_proba in place of predict."
            )
        return as_rows(torch.from_numpy(scores), len(x))
