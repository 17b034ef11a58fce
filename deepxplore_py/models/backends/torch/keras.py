"""Keras models on the torch backend, which are torch modules with Keras's conventions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.models.backends.keras import only_input, output_names
from deepxplore_py.models.backends.tokens import REFUSAL, may_be_tokens
from deepxplore_py.models.backends.torch.runtime import TorchRuntime
from deepxplore_py.spaces import Preprocess


class KerasOnTorch(TorchRuntime):
    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__(model, device)
        self._model, self._positions = model, dict[str, str]()
        self.preprocess = Preprocess(layout="nhwc", dtype=self.preprocess.dtype)
        if (declared := only_input(model)) is not None:
            self.shape, self.dtype = tuple(declared.shape[1:]), getattr(torch, declared.dtype)
            self.expect(np.dtype(declared.dtype))
            tables = (part for part in model.layers if type(part).__name__ == "Embedding")
            if may_be_tokens(self.shape) and any(table.input is declared for table in tables):
                raise ModelError(REFUSAL)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        outputs = super().outputs(x)
        self._positions = dict(zip(output_names(self._model, [*outputs]), outputs, strict=True))
        return {name: outputs[position] for name, position in self._positions.items()}

    def fit(self, x: Tensor) -> None:
        self.head = self._positions.get(self.head or "", self.head)
        super().fit(x)
