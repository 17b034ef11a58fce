"""The TensorFlow ops that may reach a proof.

Going by ops and not by Keras layers covers nested, shared and subclassed layers alike, and control
flow shows as an op without a rule.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.errors import require
from deepxplore_py.models.graph.ops import Unsupported
from deepxplore_py.models.graph.translate.shared import (
    ALL,
    FLAG,
    Sliding,
    folded,
    move,
    plain,
    resize,
)
from deepxplore_py.models.graph.translate.steps import ANY, Rule, Step, translate

tf = require("tensorflow", "tensorflow")
_functions = require("tensorflow.python.framework.function_def_to_graph", "tensorflow")


def in_torch(network: Callable[[Any], Any], x: Tensor) -> Callable[[Tensor], Tensor]:
    """A torch function that does what a function of one tensor does to batches shaped like `x`."""
    function = tf.function(lambda batch: network(batch), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec(x.shape))
    library = {one.signature.name: one for one in traced.graph.as_graph_def().library.function}
    (source, *captures), output = [one.name for one in traced.inputs], traced.outputs[0].name
    arrays = dict(zip(captures, map(_array, traced.captured_inputs), strict=True))
    arrays[source] = np.zeros(x.shape, np.float32)
    steps = _needed(list(_steps(traced.graph, library, "")), output)
    translated = translate(steps, RULES, arrays, source, output)
    return lambda x: translated(x.float())


def _needed(steps: Sequence[Step], output: str) -> list[Step]:
    """Those that lead to the output, or to an assertion, which can leave an input unanswered."""
    kept, names = [], {output}
    for step in reversed(steps):
        if step.op == "Assert" or not names.isdisjoint(step.outputs):
            if "Random" in step.op:
                raise Unsupported(step.op)
            kept.append(step)
            names.update(step.inputs)
    return kept[::-1]


def _steps(graph: Any, library: dict[str, Any], scope: str) -> Iterator[Step]:
    for op in graph.get_operations():
        inputs, outputs = ([scope + t.name for t in side] for side in (op.inputs, op.outputs))
        if op.type.endswith("PartitionedCall"):
            body = _functions.function_def_to_graph(library[op.get_attr("f").name])
            inner = f"{scope}{op.name}>"
            yield from map(_alias, inputs, [inner + tensor.name for tensor in body.inputs])
            yield from _steps(body, library, inner)
            yield from map(_alias, [inner + tensor.name for tensor in body.outputs], outputs)
        elif op.type == "IdentityN":
            yield from map(_alias, inputs, outputs)
        elif op.type == "Assert":
            yield Step(op.type, {}, inputs[:1], [], lambda _: [])
        elif op.op_def.is_stateful and op.type not in ("VarHandleOp", "ReadVariableOp"):
            raise Unsupported(op.type)
        elif op.type != "Placeholder":
            names = [one.name for one in op.op_def.attr if "type" not in one.type]
            values = {name: op.get_attr(name) for name in names}
            attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in values.items()}
            step = Step(op.type, attributes, inputs, outputs, partial(_run, op))
            yield _swapped(step) if op.type == "Split" else step


def _swapped(step: Step) -> Step:
    """For an op that takes its axis ahead of its input."""
    return replace(step, inputs=step.inputs[::-1], native=lambda arrays: step.native(arrays[::-1]))


def _alias(source: str, target: str) -> Step:
    return Step("Identity", {}, [source], [target], list)


def _run(op: Any, arrays: Sequence[Any]) -> list[np.ndarray]:
    """One op by itself."""
    if op.type == "Const":
        return [tf.make_ndarray(op.get_attr("value"))]
    schema, rest = op.op_def, iter(arrays)
    inputs = [
        list(islice(rest, op.get_attr(one.number_attr))) if one.number_attr else next(rest)
        for one in schema.input_arg
    ]
    implied = {name for one in schema.input_arg for name in (one.type_attr, one.number_attr)}
    settings = {
        "axis" if one.name == "squeeze_dims" else one.name: op.get_attr(one.name)
        for one in schema.attr
        if one.name not in implied
    }
    function = getattr(tf.raw_ops, op.type)
    names = inspect.signature(function).parameters
    with tf.device("CPU"):
        results = function(**dict(zip(names, inputs, strict=False)), **settings)
    return list(map(_array, tf.nest.flatten(results)))


def _array(tensor: Any) -> Any:
    """A variable's handle stays as it is, for the op that reads it."""
    return tensor if tensor.dtype == tf.resource else np.array(tensor)


def _sliding(step: Step, x: Tensor, kernel: Sequence[int]) -> Sliding:
    strides, dilations = step.get("strides")[1:3], step.get("dilations", [1] * 4)[1:3]
    before = "last" if step.get("padding") == "SAME" else (0, 0)
    return Sliding(x.shape[1:3], step.shape[1:3], kernel, strides, dilations, before)


def _conv(step: Step, x: Tensor, kernel: Tensor) -> Tensor:
    if step.op == "DepthwiseConv2dNative":
        kernel = kernel.flatten(2)[:, :, None]
    window = _sliding(step, x, kernel.shape[:2])
    return window.convolve(x.movedim(-1, 1), kernel.permute(3, 2, 0, 1)).movedim(1, -1)


def _max_pool(step: Step, x: Tensor) -> Tensor:
    return _sliding(step, x, step.get("ksize")[1:3]).maximum(x.movedim(-1, 1)).movedim(1, -1)


def _average_pool(step: Step, x: Tensor) -> Tensor:
    window = _sliding(step, x, step.get("ksize")[1:3])
    return window.average(x.movedim(-1, 1), np.ones(())).movedim(1, -1)


def _batch_norm(step: Step, x: Tensor, gamma: Tensor, beta: Tensor, *statistics: Tensor) -> Tensor:
    mean, variance = statistics
    return (x - mean) * (gamma * (variance + step.get("epsilon")).rsqrt()) + beta


def _matmul(first: str, second: str, *hints: str) -> Rule:
    def product(step: Step, a: Tensor, b: Tensor) -> Tensor:
        return (a.mT if step.get(first) else a) @ (b.mT if step.get(second) else b)

    return Rule(product, {first: FLAG, second: FLAG, **dict.fromkeys(hints, (False,))}, 2)


def _reduction(function: Callable[..., Tensor]) -> Rule:
    def reduced(step: Step, x: Tensor, axes: list[int] | int) -> Tensor:
        return x if axes == [] else function(x, axes, step.get("keep_dims"))

    return Rule(reduced, {"keep_dims": FLAG})


def _cast(step: Step, x: Tensor) -> Tensor:
    return x.float() if step.run(np.zeros(()))[0].dtype == np.float32 else x.double()


_NHWC = {"data_format": ("NHWC",)}
_WINDOW: dict[str, Any] = {"strides": ANY, "padding": ("SAME", "VALID"), **_NHWC}
_CONV: dict[str, Any] = {**_WINDOW, "dilations": ANY, "explicit_paddings": ([],)}
_GRID = {"align_corners": FLAG, "half_pixel_centers": FLAG}
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_MOVES = "Reshape ExpandDims Transpose Slice ReverseV2 Tile Pad PadV2 SpaceToBatchND BatchToSpaceND"

RULES: dict[str, Rule] = {
    **dict.fromkeys(["Identity", "StopGradient"], plain(lambda x: x)),
    "EnsureShape": Rule(lambda _, x: x, {"shape": ANY}),
    "Cast": Rule(_cast, {"Truncate": (False,)}),
    **dict.fromkeys(_MOVES.split(), Rule(move)),
    **dict.fromkeys(["SpaceToDepth", "DepthToSpace"], Rule(move, {"block_size": ANY, **_NHWC})),
    "Roll": Rule(move),
    **dict.fromkeys(["Split", "SplitV"], Rule(move, {"num_split": ANY})),
    "Unpack": Rule(move, {"num": ANY, "axis": ANY}),
    "Pack": Rule(lambda step, *xs: torch.stack(xs, step.get("axis")), {"N": ANY, "axis": ANY}, ALL),
    "Squeeze": Rule(move, {"squeeze_dims": ANY}),
    "StridedSlice": Rule(move, dict.fromkeys(_MASKS, ANY)),
    "GatherV2": Rule(move, {"batch_dims": (0,)}),
    "MirrorPad": Rule(move, {"mode": ("REFLECT", "SYMMETRIC")}),
    "ConcatV2": Rule(lambda _, *inputs: torch.cat(inputs[:-1], inputs[-1]), {"N": ANY}, ALL),
    "ResizeNearestNeighbor": Rule(move, _GRID),
    **dict.fromkeys(["ResizeBilinear", "ResizeBicubic"], Rule(resize, _GRID)),
    "Conv2D": Rule(_conv, {**_CONV, "use_cudnn_on_gpu": (True,)}),
    "DepthwiseConv2dNative": Rule(_conv, _CONV),
    "MaxPool": Rule(_max_pool, {**_WINDOW, "ksize": ANY, "explicit_paddings": ([],)}),
    "AvgPool": Rule(_average_pool, {**_WINDOW, "ksize": ANY}),
    "Mean": _reduction(torch.mean),
    "Sum": _reduction(torch.sum),
    "Max": _reduction(torch.amax),
    "MatMul": _matmul("transpose_a", "transpose_b", "grad_a", "grad_b"),
    "BatchMatMulV2": _matmul("adj_x", "adj_y", "grad_x", "grad_y"),
    "BiasAdd": Rule(lambda _, x, bias: x + bias, _NHWC),
    "FusedBatchNormV3": Rule(
        _batch_norm,
        {"epsilon": ANY, "exponential_avg_factor": ANY, "is_training": (False,), **_NHWC},
    ),
    "AddV2": plain(torch.add, 2),
    "AddN": replace(folded(torch.add), attributes={"N": ANY}),
    "Sub": plain(torch.sub, 2),
    "Mul": plain(torch.mul, 2),
    "RealDiv": plain(torch.div),
    "Neg": plain(torch.neg),
    "Maximum": plain(torch.maximum, 2),
    "Minimum": plain(torch.minimum, 2),
    "Greater": plain(torch.gt, 2),
    "Less": plain(torch.lt, 2),
    "SelectV2": plain(torch.where, 3),
    "Abs": plain(torch.abs),
    "Relu": plain(F.relu),
    "Relu6": plain(F.relu6),
    "LeakyRelu": Rule(lambda step, x: F.leaky_relu(x, step.get("alpha")), {"alpha": ANY}),
    "Elu": plain(F.elu),
    "Selu": plain(F.selu),
    "Softplus": plain(F.softplus),
    "Sigmoid": plain(torch.sigmoid),
    "Tanh": plain(torch.tanh),
    "Erf": plain(torch.erf),
    "Erfc": plain(torch.erfc),
    "Softmax": plain(lambda x: x.softmax(-1)),
    "LogSoftmax": plain(lambda x: x.log_softmax(-1)),
}
