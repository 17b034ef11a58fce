"""OpenVINO IR: an .xml file with its weights in a .bin. It judges, and has no gradients."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.tokens import refuse_token_ids
from deepxplore_py.models.runtime import Runtime, as_rows, in_fixed_batches, pick, stored
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.spaces import Preprocess

_CONVERTER = "openvino.tools.ovc"
_PRECISION = "INFERENCE_PRECISION_HINT"


def import_quietly() -> ModuleType:
    """Without its converter, whose import reports to Intel. The package does without that."""
    if "openvino" in sys.modules:
        return require("openvino", "openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = require("openvino", "openvino")
    finally:
        del sys.modules[_CONVERTER]

    def on_request(name: str) -> Any:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return importlib.import_module(_CONVERTER).convert_model

    vars(openvino).setdefault("__getattr__", on_request)  # For a program that goes on to convert.
    return openvino


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    weights = Path(spec.source).with_suffix(".bin")
    if not weights.is_file():
        raise ModelError(f"Its weights, {weights.name}, are not beside it. Copy both files.")
    return OpenVinoRuntime(Path(spec.source).read_bytes(), weights.read_bytes())


class OpenVinoRuntime(Runtime):
    preprocess = Preprocess(layout="nchw")
    external_weights = True

    def __init__(self, graph: bytes, weights: bytes) -> None:
        openvino = import_quietly()
        core = openvino.Core()
        self.model = model = core.read_model(graph, weights)
        self._digest = hashlib.sha256(graph + weights).hexdigest()
        for port in model.inputs:
            refuse_token_ids(_key(port), _lengths(port)[1:], map(_step, model.get_ordered_ops()))
        if len(model.inputs) != 1:
            raise ModelError(f"It takes {len(model.inputs)} inputs. Convert it with just one.")
        self.batch, *shape = _lengths(model.input())
        self.shape, self._dtype = tuple(shape) or None, model.input().element_type.to_dtype()
        self.expect(self._dtype)
        # Left to itself, it would compute in bfloat16 on some processors and not on others.
        asked = ["runtime_options", _PRECISION]
        precision = model.get_rt_info(asked).astype(str) if model.has_rt_info(asked) else "f32"
        settings = {_PRECISION: precision, "INFERENCE_NUM_THREADS": str(torch.get_num_threads())}
        compiled = core.compile_model(model, "CPU", settings)
        precision = compiled.get_property(_PRECISION).get_type_name()
        self.name = f"openvino {openvino.__version__.partition('-')[0]} in {precision}"
        self._request = compiled.create_infer_request()
        ports = enumerate(model.outputs)
        self._names = [port.any_name if port.names else str(place) for place, port in ports]

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        self._request.reset_state()
        results = self._request.infer([stored(x, self._dtype)]).to_tuple()
        return {n: torch.from_numpy(np.array(r)) for n, r in zip(self._names, results, strict=True)}

    def run(self, x: Tensor) -> Tensor:
        def answer(batch: Tensor) -> list[Tensor]:
            return [as_rows(pick(self.outputs(batch), self.head), len(batch))]

        return in_fixed_batches(answer, x, self.batch or len(x))[0]

    def fit(self, x: Tensor) -> None:
        try:
            self.run(x)
        except Exception:  # A batch axis that is declared free may be fixed further in.
            self.batch = self.batch or 1
            self.run(x)

    def digest(self) -> str:
        return self._digest


def _lengths(port: Any) -> list[int | None]:
    shape = port.partial_shape
    lengths = [n.get_length() if n.is_static else None for n in shape if shape.rank.is_static]
    return lengths or [None]


def _key(port: Any) -> tuple[str, int]:
    return port.get_node().get_name(), port.get_index()


def _step(node: Any) -> Any:
    return node.get_type_name(), [*map(_key, node.input_values())], [*map(_key, node.outputs())]
