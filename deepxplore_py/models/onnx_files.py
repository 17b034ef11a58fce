"""ONNX: onnxruntime judges, and a conversion to torch gives gradients and neurons."""

import copy
import hashlib
import math
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.preprocess import Preprocess
from deepxplore_py.models.pytorch import TorchRuntime, twin_tracer
from deepxplore_py.models.runtime import Runtime, Tracer, agree, as_rows, in_fixed_batches, stored
from deepxplore_py.models.spec import ModelSpec

onnx, onnxruntime = require("onnx", "onnx"), require("onnxruntime", "onnx")

MAX_BYTES = 2 << 30
"""Protobuf's limit. onnxruntime is handed the model and its weights as one message."""


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    model = onnx.load(spec.source, format="protobuf", load_external_data=False)
    external = [tensor for tensor in _tensors(model) if tensor.data_location == tensor.EXTERNAL]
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

    def __init__(self, model: Any) -> None:
        self._model = model
        self._session = _session(model)
        if len(inputs := self._session.get_inputs()) != 1:
            names = ", ".join(tensor.name for tensor in inputs)
            raise ModelError(f"It takes {len(inputs)} inputs ({names}). Export it with just one.")
        self._input, self._output = inputs[0].name, _scores(self._session.get_outputs())
        sizes = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] or [None]
        self.batch = self._session_batch = sizes[0]
        self.shape = tuple(sizes[1:]) or None
        (declared,) = (tensor for tensor in model.graph.input if tensor.name == self._input)
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        self.expect(self._dtype)

    def fit(self, x: Tensor) -> None:
        try:
            expected = self.run(x)
        except Exception:  # A batch axis that is declared free may be fixed further in.
            self._session_batch = self._session_batch or 1
            expected = self.run(x)
        if self._session_batch:
            with suppress(Exception):
                freed = OnnxRuntime(_with_free_batch(self._model, self._input, self._session_batch))
                if agree(freed.run(x), expected, 1e-5):
                    self._session, self._session_batch = freed._session, None

    def run(self, x: Tensor) -> Tensor:
        if self._session_batch is None:
            return self._call(x)
        return in_fixed_batches(lambda batch: [self._call(batch)], x, self._session_batch)[0]

    def _call(self, x: Tensor) -> Tensor:
        (outputs,) = self._session.run([self._output], {self._input: stored(x, self._dtype)})
        if isinstance(outputs, list):  # scikit-learn's exporter gives a dictionary per row.
            outputs = np.array([list(row.values()) for row in outputs])
        return as_rows(torch.from_numpy(outputs), len(x))

    def tracer(self, x: Tensor, classifier: bool) -> Tracer | None:
        kinds = {node.op_type for node in self._model.graph.node}
        if kinds & {"QuantizeLinear", "DynamicQuantizeLinear"} or self._dtype.kind != "f":
            return None
        model = _with_plain_names(self._model, self._output)
        with warnings.catch_warnings(action="ignore"):
            module = require("onnx2fx", "onnx").convert(model)
        # Without a batch size it tries a free one, and then 1.
        batch = None if self.batch == 1 else self.batch
        return twin_tracer(TorchRuntime(module, x.device, batch), self, x, classifier)

    def digest(self) -> str:
        return hashlib.sha256(self._model.SerializeToString()).hexdigest()


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _scores(outputs: list[Any]) -> str:
    """The output named logits, or else the first that is not a label."""
    real = [output.name for output in outputs if "float" in output.type or "double" in output.type]
    return "logits" if "logits" in real else (real or [outputs[0].name])[0]


def _messages(message: Any, kind: type) -> list[Any]:
    """All parts of one type, however deep in branches, loops and functions."""
    found = [message] if isinstance(message, kind) else []
    for field in message.DESCRIPTOR.fields:
        if field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for part in value if field.is_repeated else [value]:
                found += _messages(part, kind)
    return found


def _tensors(model: Any) -> list[Any]:
    return _messages(model, onnx.TensorProto)


def _byte_size(tensor: Any) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _with_free_batch(model: Any, input_name: str, batch: int) -> Any:
    """A copy that may take any batch. Only a trial shows whether it does."""
    model = copy.deepcopy(model)
    graph = model.graph
    del graph.value_info[:]
    for tensor in [*graph.output, *(t for t in graph.input if t.name == input_name)]:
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


def _with_plain_names(model: Any, output: str) -> Any:
    """A copy with one output and names of ours, since the conversion writes them into code."""
    model = copy.deepcopy(model)
    for tensor in [tensor for tensor in model.graph.output if tensor.name != output]:
        model.graph.output.remove(tensor)
    names: dict[str, str] = defaultdict(lambda: f"v{len(names)}", {"": ""})
    for part in _messages(model, onnx.ValueInfoProto) + _tensors(model):
        part.name = names[part.name]
    for node in _messages(model, onnx.NodeProto):
        node.name = ""
        node.input[:], node.output[:] = (
            [names[n] for n in side] for side in (node.input, node.output)
        )
    return model
