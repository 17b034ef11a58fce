"""An ONNX model as a torch module, which gives gradients and neurons but never judges."""

import copy
import warnings
from collections import defaultdict
from functools import partial
from typing import Any

from torch import nn

from deepxplore_py.errors import require
from deepxplore_py.models.backends.onnx.handlers import HANDLERS
from deepxplore_py.models.backends.onnx.proto import onnx, parts, tensors


def to_torch(model: Any, *outputs: str) -> nn.Module:
    """A module that returns some of the model's outputs."""
    with warnings.catch_warnings(action="ignore"):
        module = _builder(_with_plain_names(model, *outputs)).build()
    # A sigmoid that has become part of a SiLU would count as a layer of its own.
    module.graph.eliminate_dead_code(is_impure_node=lambda node: "merged" not in node.meta)
    module.recompile()
    return module


def _builder(model: Any) -> Any:
    """onnx2fx's, with our handlers. Its own registry is left alone, since others may use it."""

    class Builder(require("onnx2fx.graph_builder", "onnx").GraphBuilder):  # type: ignore[misc]
        def _resolve_handler(self, node: Any) -> tuple[Any, str, int]:
            theirs, domain, opset = super()._resolve_handler(node)
            ours = None if domain else HANDLERS.get(node.op_type)
            return (partial(ours, theirs) if ours else theirs), domain, opset

    return Builder(model)


def _with_plain_names(model: Any, *outputs: str) -> Any:
    """A copy with those outputs and names of ours, since the conversion writes them into code."""
    model = copy.deepcopy(model)
    for tensor in [tensor for tensor in model.graph.output if tensor.name not in outputs]:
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
