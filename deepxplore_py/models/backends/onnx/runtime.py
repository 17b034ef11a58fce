"""ONNX: onnxruntime judges, and a conversion to torch gives gradients and neurons."""

import copy
import hashlib
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.onnx.conversion import to_torch
from deepxplore_py.models.backends.onnx.inputs import Inputs
from deepxplore_py.models.backends.onnx.proto import onnx, tensors
from deepxplore_py.models.backends.torch.runtime import TorchRuntime, twin_tracer
from deepxplore_py.models.runtime import Runtime, Tracer, agree, as_rows, in_fixed_batches
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.spaces import Preprocess, Space

onnxruntime = require("onnxruntime", "onnx")

MAX_BYTES = 2 << 30
"""Protobuf's limit. onnxruntime is handed the model and its weights as one message."""


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    model = onnx.load(spec.source, format="protobuf", load_external_data=False)
    external = [tensor for tensor in tensors(model) if tensor.data_location == tensor.EXTERNAL]
    if (size := sum(map(_byte_size, external))) >= MAX_BYTES:
        raise ModelError(
            f"Its weights are {size / 2**30:.1f} GiB; the limit for ONNX is {MAX_BYTES >> 30} GiB. "
            "Pass the model that it was exported from, or net.py:predict, a function that runs it."
        )
    for tensor in external:
        # onnx reads only within the model's folder. onnxruntime gets the result, never a path.
        onnx.external_data_helper.load_external_data_for_tensor(
            tensor, str(Path(spec.source).parent)
        )
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
    runtime = OnnxRuntime(model)
    runtime.external_weights = bool(external)
    return runtime


class OnnxRuntime(Runtime):
    name = f"onnxruntime {onnxruntime.__version__}"
    preprocess = Preprocess(layout="nchw")
    inside = f"{__package__}.intermediates"

    def __init__(self, model: Any) -> None:
        self.model = model
        self._session = _session(model)
        self.inputs = Inputs(model, self._session)
        self.batch = self._session_batch = self.inputs.batch

    def bind(self, space: Space) -> None:
        self.inputs.bind(space)
        self.shape = self.inputs.shape
        self.expect(self.inputs.dtype)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        names = [output.name for output in self._session.get_outputs()]
        arrays = map(_as_array, self._session.run(names, self.inputs.feed(x)))
        pairs = zip(names, arrays, strict=True)
        return {name: torch.from_numpy(a) for name, a in pairs if a.dtype.kind in "fiub"}

    def fit(self, x: Tensor) -> None:
        try:
            expected = self.run(x)
        except Exception:  # A batch axis that is declared free may be fixed further in.
            self._session_batch = self._session_batch or 1
            expected = self.run(x)
        if self._session_batch:
            with suppress(Exception):
                freed = _session(
                    _with_free_batch(self.model, self.inputs.names, self._session_batch)
                )
                if agree(self._call(freed, x), expected, 1e-5):
                    self._session, self._session_batch = freed, None

    def run(self, x: Tensor) -> Tensor:
        if self._session_batch is None:
            return self._call(self._session, x)
        return in_fixed_batches(lambda b: [self._call(self._session, b)], x, self._session_batch)[0]

    def _call(self, session: Any, x: Tensor) -> Tensor:
        (outputs,) = session.run([self.head], self.inputs.feed(x))
        return as_rows(torch.from_numpy(_as_array(outputs)), len(x))

    def tracer(self, x: Tensor) -> Tracer | None:
        kinds = {node.op_type for node in self.model.graph.node}
        quantised = kinds & {"QuantizeLinear", "DynamicQuantizeLinear"}
        if quantised or self.inputs.dtype.kind != "f" or len(self.inputs.names) > 1:
            return None
        module = to_torch(self.model, str(self.head))
        # Without a batch size it tries a free one, and then 1.
        batch = None if self.batch == 1 else self.batch
        return twin_tracer(TorchRuntime(module, x.device, batch), self, x)

    def digest(self) -> str:
        return hashlib.sha256(self.model.SerializeToString()).hexdigest()


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _as_array(output: Any) -> np.ndarray:
    """scikit-learn's exporter gives a dictionary for each row."""
    if isinstance(output, list):
        return np.array([list(row.values()) if isinstance(row, dict) else row for row in output])
    return output


def _byte_size(tensor: Any) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _with_free_batch(model: Any, inputs: list[str], batch: int) -> Any:
    """A copy that may take any batch. Only a trial shows whether it does."""
    model = copy.deepcopy(model)
    graph = model.graph
    del graph.value_info[:]
    for tensor in [*graph.output, *(t for t in graph.input if t.name in inputs)]:
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for position, node in enumerate(graph.node):
        if (
            node.op_type == "Reshape"
            and node.input[0] not in constants
            and node.input[1] in constants
        ):
            shape = onnx.numpy_helper.to_array(constants[node.input[1]]).copy()
            if shape[0] == batch:
                shape[0], node.input[1] = 0, f"free_batch_{position}"  # 0 keeps the input's length.
                del node.attribute[:]
                graph.initializer.append(onnx.numpy_helper.from_array(shape, node.input[1]))
    model.ir_version = max(model.ir_version, 4)
    return model
