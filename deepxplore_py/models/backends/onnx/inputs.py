"""From a preprocessed batch to the named inputs of an ONNX model."""

from typing import Any

import numpy as np
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.models.backends.onnx.proto import onnx
from deepxplore_py.models.runtime import stored
from deepxplore_py.spaces import Space


class Inputs:
    """What a model declares of its inputs, and how they are fed."""

    def __init__(self, model: Any, session: Any) -> None:
        self._declared = session.get_inputs()
        self.names = [tensor.name for tensor in self._declared]
        first = self._declared[0]
        sizes = [n if isinstance(n, int) and n > 0 else None for n in first.shape] or [None]
        self.batch: int | None = sizes[0]
        self.shape = tuple(sizes[1:]) or None
        """One input of the batch that `feed` takes."""
        (tensor,) = (tensor for tensor in model.graph.input if tensor.name == first.name)
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)

    def bind(self, space: Space) -> None:
        if len(self.names) != 1:
            names = ", ".join(self.names)
            raise ModelError(
                f"It takes {len(self.names)} inputs ({names}). Export it with just one."
            )

    def feed(self, x: Tensor) -> dict[str, np.ndarray]:
        return {self.names[0]: stored(x, self.dtype)}
