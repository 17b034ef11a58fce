"""An ONNX model as a torch module, which gives gradients and neurons but never judges."""

import copy
import warnings
from collections import defaultdict
from typing import Any

from torch import nn

from deepxplore_py.errors import require
from deepxplore_py.models.backends.onnx.proto import onnx, parts, tensors


def to_torch(model: Any, output: str) -> nn.Module:
    """A module that returns one of the model's outputs."""
    with warnings.catch_warnings(action="ignore"):
        return require("onnx2fx", "onnx").convert(_with_plain_names(model, output))


def _with_plain_names(model: Any, output: str) -> Any:
    """A copy with one output and names of ours, since the conversion writes them into code."""
    model = copy.deepcopy(model)
    for tensor in [tensor for tensor in model.graph.output if tensor.name != output]:
        model.graph.output.remove(tensor)
    names: dict[str, str] = defaultdict(lambda: f"v{len(names)}", {"": ""})
    for part in parts(model, onnx.ValueInfoProto) + tensors(model):
        part.name = names[part.name]
    for node in parts(model, onnx.NodeProto):
        node.name = ""
        node.input[:], node.output[:] = (
            [names[n] for n in side] for side in (node.input, node.output)
        )
    return model
