"""The ONNX ops that may reach a proof.

The graph is taken as onnxruntime rewrites it before a run. That inlines functions, those that
define Swish and HardSwish among them, and folds constants.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.errors import require
from deepxplore_py.models.graph.ops import Unsupported
from deepxplore_py.models.graph.translate import shared
from deepxplore_py.models.graph.translate.shared import ALL, FLAG, Sliding, folded, move, plain
from deepxplore_py.models.graph.translate.steps import ANY, Rule, Step, translate

onnx, onnxruntime = require("onnx", "onnx"), require("onnxruntime", "onnx")

OPSETS = range(7, 29)
"""Each rule is tested with every version that its op has in these."""
_RANDOM = ("Random", "Multinomial", "Bernoulli", "Dropout")


def in_torch(model: Any, output: str, x: Tensor) -> Callable[[Tensor], Tensor]:
    """A torch function that gives one output of a `ModelProto` for batches shaped like `x`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rewritten.onnx")
        _session(model, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC, str(path))
        return as_written(onnx.load(path, load_external_data=False), output, x)


def as_written(model: Any, output: str, x: Tensor) -> Callable[[Tensor], Tensor]:
    arrays = {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}
    source, *others = (one for one in model.graph.input if one.name not in arrays)
    if others:
        raise Unsupported("an ONNX file with several inputs")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    arrays[source.name] = example = np.zeros(x.shape, dtype)
    function = translate(_steps(model, output), RULES, arrays, source.name, output)
    return lambda x: function(x.to(torch.from_numpy(example).dtype))


def _steps(model: Any, output: str) -> Iterator[Step]:
    opset = next(one.version for one in model.opset_import if one.domain in ("", "ai.onnx"))
    if opset not in OPSETS:
        raise Unsupported(f"ONNX opset {opset}")
    nodes, needed = [], {output}
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            needed.update(node.input)
    for node in reversed(nodes):
        if node.domain not in ("", "ai.onnx"):
            raise Unsupported(f"{node.domain}.{node.op_type}")
        # A subgraph can read the model's input without naming it among its own.
        if node.op_type.startswith(_RANDOM) or any(one.HasField("g") for one in node.attribute):
            raise Unsupported(node.op_type)
        values = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in values.items()}
        outputs = [name for name in node.output if name]
        yield Step(node.op_type, attributes, node.input, outputs, partial(_run, node, opset))


def _run(node: Any, opset: int, arrays: Sequence[Any]) -> list[np.ndarray]:
    """One node by itself."""
    helper = onnx.helper
    given = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    feed = {name: array for name, array in given.items() if array.size}
    # Resize takes an empty input for one that is left out, but only if it is a constant.
    empty = [onnx.numpy_helper.from_array(a, name) for name, a in given.items() if not a.size]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "step", inputs, outputs, empty)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    return _session(model, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, feed)


def _session(model: Any, level: Any, save_to: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level, options.optimized_model_filepath = level, save_to
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _sliding(step: Step, x: Tensor, kernel: Sequence[int]) -> Sliding:
    ones, pads = [1] * len(kernel), step.get("pads", [0] * len(kernel))
    before = {"SAME_UPPER": "last", "SAME_LOWER": "first"}.get(step.get("auto_pad"), pads)
    strides, dilations = step.get("strides", ones), step.get("dilations", ones)
    return Sliding(x.shape[2:], step.shape[2:], kernel, strides, dilations, before)


def _conv(step: Step, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _sliding(step, x, weight.shape[2:]).convolve(x, weight, bias)


def _max_pool(step: Step, x: Tensor) -> Tensor:
    return _sliding(step, x, step.get("kernel_shape")).maximum(x)


def _average_pool(step: Step, x: Tensor) -> Tensor:
    return _sliding(step, x, step.get("kernel_shape")).average(x, step.run(np.ones(()))[0])


def _gemm(step: Step, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    y = (a.T if step.get("transA") else a) @ (b.T if step.get("transB") else b)
    return y * step.get("alpha", 1.0) + (0.0 if c is None else c * step.get("beta", 1.0))


def _batch_norm(step: Step, x: Tensor, gamma: Tensor, beta: Tensor, *statistics: Tensor) -> Tensor:
    if step.outputs[1:]:
        raise Unsupported("batch norm with the statistics of its input")
    mean, variance = statistics
    return F.batch_norm(x, mean, variance, gamma, beta, eps=step.get("epsilon", 1e-5))


def _reduction(function: Callable[..., Tensor]) -> Rule:
    def reduced(step: Step, x: Tensor, axes: list[int] | None = None) -> Tensor:
        axes = axes or step.get("axes")
        if not axes and step.get("noop_with_empty_axes"):
            return x
        return function(x, axes or list(range(x.ndim)), bool(step.get("keepdims", 1)))

    attributes = {"axes": ANY, "keepdims": FLAG, "noop_with_empty_axes": FLAG}
    return Rule(reduced, attributes, optional=(1,))


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Rule:
    """Versions differ in their axes, but all must span the classes, and so the whole row."""
    return Rule(lambda _, x: function(x.flatten(min(x.ndim - 1, 1)), -1).view(x.shape), _AXIS)


def _clip(step: Step, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x.clamp(
        step.get("min", -math.inf) if low is None else float(low),
        step.get("max", math.inf) if high is None else float(high),
    )


def _selu(step: Step, x: Tensor) -> Tensor:
    return F.elu(x, step.get("alpha", 1.67326319)) * step.get("gamma", 1.05070102)


def _hard_sigmoid(step: Step, x: Tensor) -> Tensor:
    return F.hardsigmoid(x * (6 * step.get("alpha", 0.2)) + (6 * step.get("beta", 0.5) - 3))


def _resize(step: Step, x: Tensor, *_: Any) -> Tensor | list[Tensor]:
    return (move if step.get("mode", "nearest") == "nearest" else shared.resize)(step, x)


def _cast(step: Step, x: Tensor) -> Tensor:
    return x.float() if step.get("to") == onnx.TensorProto.FLOAT else x.double()


_AXIS, _AXES, _ALPHA = {"axis": ANY}, {"axes": ANY}, {"alpha": ANY}
_WINDOW: dict[str, Any] = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    **dict.fromkeys(["kernel_shape", "strides", "dilations", "pads"], ANY),
}
_RESIZING = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "coordinate_transformation_mode": (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
        *("asymmetric", "tf_half_pixel_for_nn"),
    ),
    "keep_aspect_ratio_policy": ("stretch",),
    "extrapolation_value": (0,),
    "cubic_coeff_a": ANY,
    "exclude_outside": FLAG,
    "antialias": FLAG,
    **_AXES,
}
_PADDING = {"mode": ("constant", "reflect", "edge", "wrap"), "pads": ANY, "value": ANY}
_CASTS = {"to": (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)}

RULES: dict[str, Rule] = {
    "Identity": plain(lambda x: x),
    "Cast": Rule(_cast, {**_CASTS, "saturate": (1,), "round_mode": ("up",)}),
    "Reshape": Rule(move, {"allowzero": FLAG}),
    "Flatten": Rule(move, _AXIS),
    "Squeeze": Rule(move, _AXES, optional=(1,)),
    "Unsqueeze": Rule(move, _AXES),
    "Transpose": Rule(move, {"perm": ANY}),
    "Slice": Rule(move, {"starts": ANY, "ends": ANY, **_AXES}, optional=(3, 4)),
    "Split": Rule(move, {"split": ANY, "num_outputs": ANY, **_AXIS}, optional=(1,)),
    "Gather": Rule(move, _AXIS),
    "GatherElements": Rule(move, _AXIS),
    "GatherND": Rule(move, {"batch_dims": FLAG}),
    "Expand": Rule(move),
    "Tile": Rule(move),
    "Pad": Rule(move, _PADDING, optional=(2, 3)),
    "DepthToSpace": Rule(move, {"blocksize": ANY, "mode": ("DCR", "CRD")}),
    "SpaceToDepth": Rule(move, {"blocksize": ANY}),
    "Concat": Rule(lambda step, *parts: torch.cat(parts, step.get("axis")), _AXIS, ALL),
    "Resize": Rule(_resize, _RESIZING, optional=(1, 2, 3)),
    "Upsample": Rule(_resize, {"mode": ("nearest", "linear"), "scales": ANY}),
    "Conv": Rule(_conv, {**_WINDOW, "group": ANY}, optional=(2,)),
    "MaxPool": Rule(_max_pool, {**_WINDOW, "ceil_mode": FLAG, "storage_order": (0,)}),
    "AveragePool": Rule(_average_pool, {**_WINDOW, "ceil_mode": FLAG, "count_include_pad": FLAG}),
    "GlobalAveragePool": plain(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "GlobalMaxPool": plain(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True)),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "Gemm": Rule(_gemm, {"transA": FLAG, "transB": FLAG, "beta": ANY, **_ALPHA}, 3, (2,)),
    "MatMul": plain(torch.matmul, 2),
    "Einsum": Rule(lambda step, *xs: torch.einsum(step.get("equation"), xs), {"equation": ANY}, 2),
    "BatchNormalization": Rule(
        _batch_norm, {"epsilon": ANY, "momentum": ANY, "spatial": (1,), "training_mode": (0,)}
    ),
    "Add": plain(torch.add, 2),
    "Sub": plain(torch.sub, 2),
    "Mul": plain(torch.mul, 2),
    "Div": plain(torch.div),
    "Neg": plain(torch.neg),
    "Sum": folded(torch.add),
    "Mean": plain(lambda *terms: reduce(torch.add, terms) / len(terms), ALL),
    "Max": folded(torch.maximum),
    "Min": folded(torch.minimum),
    "Greater": plain(torch.gt, 2),
    "Less": plain(torch.lt, 2),
    "Where": plain(torch.where, 3),
    "Abs": plain(torch.abs),
    "Relu": plain(F.relu),
    "Clip": Rule(_clip, {"min": ANY, "max": ANY}, optional=(1, 2)),
    "LeakyRelu": Rule(lambda step, x: F.leaky_relu(x, step.get("alpha", 0.01)), _ALPHA),
    "PRelu": plain(lambda x, slope: F.relu(x) - slope * F.relu(-x)),
    "Elu": Rule(lambda step, x: F.elu(x, step.get("alpha", 1.0)), _ALPHA),
    "Selu": Rule(_selu, {"gamma": ANY, **_ALPHA}),
    "Gelu": Rule(
        lambda step, x: F.gelu(x, approximate=step.get("approximate", "none")),
        {"approximate": ("none", "tanh")},
    ),
    "Sigmoid": plain(torch.sigmoid),
    "HardSigmoid": Rule(_hard_sigmoid, {"beta": ANY, **_ALPHA}),
    "Tanh": plain(torch.tanh),
    "Erf": plain(torch.erf),
    "Softplus": plain(F.softplus),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
}
