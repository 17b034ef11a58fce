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
from deepxplore_py.models.backends.onnx import metadata
from deepxplore_py.models.backends.onnx.conversion import to_torch
from deepxplore_py.models.backends.onnx.inputs import Inputs
from deepxplore_py.models.backends.onnx.proto import onnx, tensors
from deepxplore_py.models.backends.tokens import refuse_token_ids
from deepxplore_py.models.backends.torch.runtime import TorchRuntime, twin_tracer
from deepxplore_py.models.runtime import (
    ALL,
    Runtime,
    Tracer,
    agree,
    as_list,
    as_rows,
    in_fixed_batches,
    padded,
    pick,
)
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
        _read_external(tensor, Path(spec.source))  # onnxruntime gets the result, never a path.
    runtime = OnnxRuntime(model, head_is_given=spec.head is not None)
    runtime.external_weights = bool(external)
    return runtime


class OnnxRuntime(Runtime):
    name = f"onnxruntime {onnxruntime.__version__}"
    preprocess = Preprocess(layout="nchw")
    inside = f"{__package__}.intermediates"

    def __init__(self, model: Any, *, head_is_given: bool = False) -> None:
        self.model, self._head_is_given = model, head_is_given
        self._session = _session(model)
        graph = [(node.op_type, node.input, node.output) for node in model.graph.node]
        for tensor in self._session.get_inputs():
            refuse_token_ids(tensor.name, tensor.shape[1:], graph)
        self.inputs = Inputs(model, self._session)
        self._lists = metadata.list_axes(model)
        self.batch = self._session_batch = self.inputs.batch or (1 if self._lists else None)
        self._label = metadata.label_of(model)
        self._classes = {o.name: metadata.classes_of(model, o.name) for o in model.graph.output}
        self._columns: dict[str, list[int]] = {}
        """Where an output has each class, if that is not where it belongs."""
        for name, classes in self._classes.items():
            if (order := metadata.column_order(classes)) != sorted(order):
                self._columns[name] = order

    def bind(self, space: Space) -> None:
        self.inputs.bind(space)
        self.shape = self.inputs.shape
        self.expect(self.inputs.dtype)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        results = self._session.run([*self._classes], self.inputs.feed(x))
        return {n: self._numbers(n, r) for n, r in zip(self._classes, results, strict=True)}

    def fit(self, x: Tensor) -> None:
        try:
            self.run(x)
        except Exception:  # A batch axis that is declared free may be fixed further in.
            self._session_batch = self._session_batch or 1
        self._follow_label(x)
        expected = self.run(x)
        classes = self._classes[self._tested[0]]
        fits = len(classes) == max(expected.shape[1], 2) or metadata.is_of_places(self.model)
        if fits and self.head != self._label:
            self.class_names = metadata.names_of(classes) or self.class_names
        self.task = metadata.task_of(self.model, str(self.head))
        if self._session_batch and not self._lists:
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
        results = zip(self._tested, session.run(self._tested, self.inputs.feed(x)), strict=True)
        return as_rows(pick({n: self._numbers(n, r) for n, r in results}, self.head), len(x))

    @property
    def _tested(self) -> list[str]:
        return [*self._classes] if self.head == ALL else [self.head or next(iter(self._classes))]

    def _numbers(self, name: str, result: Any) -> Tensor:
        """Text has no values, but keeps its place among the outputs."""
        if isinstance(result, list) and result and isinstance(result[0], dict):
            # A ZipMap gives a dictionary for each row, in an order of its own.
            result = [[row[key] for key in self._classes[name] or row] for row in result]
        if (array := np.asarray(result)).dtype.kind not in "fiub":
            return torch.empty(0)
        if (axis := self._lists.get(name)) is not None:
            return as_list(array, axis) if axis else as_list(array, 0)[None]
        order = self._columns.get(name)
        fits = order and name != self._label and array.shape[-1:] == (len(order),)
        return torch.from_numpy(array[..., order] if fits else array)

    def _follow_label(self, x: Tensor) -> None:
        """Hold the scores against the file's own label, which is what its users go by."""
        if self._label is None or self.head in (None, ALL, self._label):
            return
        head, size = str(self.head), self.batch or 1
        batches = padded(x, size).split(size)
        parts = [self._session.run([self._label], self.inputs.feed(b))[0] for b in batches]
        labels = np.concatenate([np.ravel(part) for part in parts])
        scores = in_fixed_batches(lambda b: [self._call(self._session, b)], x, size)[0].numpy()
        if len(labels) != len(batches) * size or scores.shape[1] < 2:
            return
        labels, classes = labels[: len(x)], self._classes[head]
        if not (wrong := metadata.contradictions(labels, scores, classes)):
            return
        margin = scores.shape[1] == 2 and not scores.sum(1).any()
        cause = f"{head} output puts another class first than its {self._label} output"
        if margin and not metadata.contradictions(labels, -scores, classes):
            # The sign of a two-class margin is a convention, which the label settles.
            self._columns[head] = self._columns.get(head, [0, 1])[::-1]
            self.notes += (f"{cause}, so the sign of those scores is turned",)
        elif 4 * wrong < len(x) or self._head_is_given:
            self.notes += (f"{cause} on some inputs, and only the scores are tested",)
        else:
            raise ModelError(
                f"Its {cause} on {wrong} of {len(x)} inputs, so the two contradict each other. "
                "Export it with one score for each class, of which the label is the largest. "
                f"To test the scores as they are, add ,head={head}."
            )

    def tracer(self, x: Tensor) -> Tracer | None:
        kinds = {node.op_type for node in self.model.graph.node}
        quantised = kinds & {"QuantizeLinear", "DynamicQuantizeLinear"}
        if quantised or self.inputs.dtype.kind != "f" or len(self.inputs.names) > 1:
            return None
        if self.head in self._columns:  # A proof of its graph would miss that they are moved.
            return None
        if self._lists:
            raise ValueError("it suppresses its own boxes")
        module = to_torch(self.model, *self._tested)
        # Without a batch size it tries a free one, and then 1.
        batch = None if self.batch == 1 else self.batch
        twin = TorchRuntime(module, x.device, batch)
        twin.head = ALL if self.head == ALL else None
        return twin_tracer(twin, self, x)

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


def _read_external(tensor: Any, file: Path) -> None:
    """From the model's folder. If the file is a link, its weights may link to the same place."""
    folder = file.parent
    for entry in (entry for entry in tensor.external_data if entry.key == "location"):
        target = (folder / entry.value).resolve()
        for own in (folder.resolve(), file.resolve().parent):
            if target.is_relative_to(own):  # onnx refuses any link, and any other place.
                folder, entry.value = own, target.relative_to(own).as_posix()
                break
    onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.data_location = tensor.DEFAULT
    del tensor.external_data[:]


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
