"""TFLite files, float or quantised, through LiteRT. They judge, and have no gradients."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.banners import without_banners
from deepxplore_py.models.runtime import Runtime, as_rows, padded, stored
from deepxplore_py.models.spec import ModelSpec

_SMALL_INPUT = 20_000
"""Below this many values, threads cost more than they gain."""


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    return LiteRuntime(Path(spec.source).read_bytes())


class LiteRuntime(Runtime):
    """Runs at the file's own batch size, as a device would."""

    def __init__(self, content: bytes) -> None:
        self._open = require("ai_edge_litert.interpreter", "tflite").Interpreter
        # The delegate is recorded because it changes some labels of a quantised model.
        self.name = f"ai-edge-litert {version('ai-edge-litert')} with XNNPACK"
        self._content = content
        interpreter = self._open(model_content=content)
        if len(inputs := interpreter.get_input_details()) != 1:
            raise ModelError(f"It takes {len(inputs)} inputs. Convert it with just one.")
        self._input, self._output = inputs[0], interpreter.get_output_details()[0]
        self._batch = int(self._input["shape"][0])
        self.shape = tuple(int(n) if n > 0 else None for n in self._input["shape_signature"][1:])
        self.step = self._output["quantization"][0]
        if not self._input["quantization"][0]:
            self.expect(self._input["dtype"])

    def fit(self, x: Tensor) -> None:
        threads = torch.get_num_threads() if x[0].numel() > _SMALL_INPUT else 1
        with without_banners():
            self._interpreter = self._open(model_content=self._content, num_threads=threads)
            self._interpreter.resize_tensor_input(self._input["index"], [self._batch, *x.shape[1:]])
            self._interpreter.allocate_tensors()
        self.run(x)

    def run(self, x: Tensor) -> Tensor:
        scale, zero = self._input["quantization"]
        inputs = stored(padded(x / scale + zero if scale else x, self._batch), self._input["dtype"])
        parts = []
        for batch in inputs.reshape(-1, self._batch, *x.shape[1:]):
            self._interpreter.set_tensor(self._input["index"], batch)
            self._interpreter.invoke()
            parts.append(np.atleast_1d(self._interpreter.get_tensor(self._output["index"])))
        outputs = as_rows(torch.from_numpy(np.concatenate(parts)), len(inputs))[: len(x)]
        scale, zero = self._output["quantization"]
        return (outputs - zero) * scale if scale else outputs
