"""TFLite files, float or quantised, through LiteRT. They judge, and have no gradients."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.banners import without_banners
from deepxplore_py.models.runtime import Runtime, as_rows, padded, stored
from deepxplore_py.models.spec import ModelSpec

_SMALL_INPUT = 20_000
"""Below this many values, threads cost more than they gain."""


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    return LiteRuntime(Path(spec.source).read_bytes())


class LiteRuntime(Runtime):
    """Runs at the file's own batch size, as a device would."""

    inside = f"{__package__}.intermediates"

    def __init__(self, content: bytes) -> None:
        self._open = require("ai_edge_litert.interpreter", "tflite").Interpreter
        # The delegate is recorded because it changes some labels of a quantised model.
        self.name = f"ai-edge-litert {version('ai-edge-litert')} with XNNPACK"
        self._content = content
        interpreter = self._open(model_content=content)
        if len(inputs := interpreter.get_input_details()) != 1:
            raise ModelError(f"It takes {len(inputs)} inputs. Convert it with just one.")
        self._input = inputs[0]
        self._interpreter: Any = None
        self._outputs = {output["name"]: output for output in interpreter.get_output_details()}
        self.batch = self._batch = int(self._input["shape"][0])
        self.shape = tuple(int(n) if n > 0 else None for n in self._input["shape_signature"][1:])
        if not self._input["quantization"][0]:
            self.expect(self._input["dtype"])

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        self._allocate(x)
        self._invoke(self._quantised(x))
        return {name: self._read(output) for name, output in self._outputs.items()}

    def fit(self, x: Tensor) -> None:
        self._output = self._outputs[self.head or next(iter(self._outputs))]
        self.step = self._output["quantization"][0]
        self._allocate(x)

    def run(self, x: Tensor) -> Tensor:
        inputs, parts = self._quantised(padded(x, self._batch)), []
        for batch in inputs.reshape(-1, self._batch, *x.shape[1:]):
            self._invoke(batch)
            parts.append(as_rows(self._read(self._output), self._batch))
        return torch.cat(parts)[: len(x)]

    def _allocate(self, x: Tensor) -> None:
        shape = [self._batch, *x.shape[1:]]
        if (
            self._interpreter
            and self._interpreter.get_input_details()[0]["shape"].tolist() == shape
        ):
            return
        threads = torch.get_num_threads() if x[0].numel() > _SMALL_INPUT else 1
        with without_banners():
            interpreter = self._open(model_content=self._content, num_threads=threads)
            interpreter.resize_tensor_input(self._input["index"], shape)
            interpreter.allocate_tensors()
        self._interpreter = interpreter

    def _quantised(self, x: Tensor) -> np.ndarray:
        scale, zero = self._input["quantization"]
        return stored(x / scale + zero if scale else x, self._input["dtype"])

    def _invoke(self, batch: np.ndarray) -> None:
        self._interpreter.set_tensor(self._input["index"], batch)
        self._interpreter.invoke()

    def _read(self, output: dict[str, Any]) -> Tensor:
        values = torch.from_numpy(np.atleast_1d(self._interpreter.get_tensor(output["index"])))
        scale, zero = output["quantization"]
        return (values.float() - zero) * scale if scale else values
