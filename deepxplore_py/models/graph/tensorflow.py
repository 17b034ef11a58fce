"""Keras models as torch code, op by op from their traced TensorFlow graph.

Going by ops and not by layers covers nested, shared and subclassed layers alike, and control flow
shows as an op without a rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.errors import require
from deepxplore_py.models.graph.ops import Unsupported


def in_torch(network: Callable[..., Any], x: Tensor) -> Callable[[Tensor], Tensor]:
    """A torch function that does what the network does to batches of the shape of `x`."""
    frozen = _freeze(network, x)
    source, output = frozen.inputs[0], frozen.outputs[0]
    steps, varying = [], {source.name}
    for op in frozen.graph.get_operations():
        if op.type != "Shape" and any(tensor.name in varying for tensor in op.inputs):
            if op.type not in _RULES:
                raise Unsupported(op.type)
            steps.append(op)
            varying.update(tensor.name for tensor in op.outputs)
        elif "Random" in op.type:
            raise Unsupported(op.type)
    fixed = {t.name: t for op in steps for t in op.inputs if t.name not in varying}
    arrays = frozen.prune(source, fixed)(
        require("tensorflow", "tensorflow").constant(x.float().cpu().numpy())
    )
    constants = {name: _constant(np.array(array), x.device) for name, array in arrays.items()}

    def function(x: Tensor) -> Tensor:
        values = constants | {source.name: x.float()}
        for op in steps:
            inputs = (values[tensor.name] for tensor in op.inputs)
            values[op.outputs[0].name] = _RULES[op.type](op, *inputs)
        return values[output.name]

    return function


def _freeze(network: Callable[..., Any], x: Tensor) -> Any:
    """The traced graph, with its weights as constants and its nested functions inlined."""
    tf = require("tensorflow", "tensorflow")
    convert = require("tensorflow.python.framework.convert_to_constants", "tensorflow")
    spec = tf.TensorSpec(x.shape, tf.float32)
    traced = tf.function(lambda batch: network(batch), autograph=False)
    return convert.convert_variables_to_constants_v2(
        traced.get_concrete_function(spec), lower_control_flow=False
    )


def _constant(array: np.ndarray, device: torch.device) -> Any:
    """Integers are shapes and axes, which torch takes as lists."""
    return torch.from_numpy(array).to(device) if array.dtype.kind == "f" else array.tolist()


def _channels_first(op: Any, x: Tensor) -> Tensor:
    if op.get_attr("data_format") != b"NHWC":
        raise Unsupported(f"{op.type} with channels first")
    return x.movedim(-1, 1)


def _padded(
    op: Any, x: Tensor, kernel: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> tuple[Tensor, list[int]]:
    """The input with channels first, and the padding that the op adds, in torch's order."""
    x, padding = _channels_first(op, x), op.get_attr("padding")
    edges: list[int] = []
    if padding == b"EXPLICIT":
        raise Unsupported(f"{op.type} with explicit padding")
    for n, taps, stride, gap in zip(
        x.shape[2:], kernel, _pair(op, "strides"), dilation, strict=True
    ):
        missing = (math.ceil(n / stride) - 1) * stride + (taps - 1) * gap + 1 - n
        total = max(missing, 0) if padding == b"SAME" else 0
        edges = [total // 2, total - total // 2, *edges]
    return x, edges


def _pair(op: Any, name: str) -> list[int]:
    return op.get_attr(name)[1:3]


def _conv(op: Any, x: Tensor, kernel: Tensor) -> Tensor:
    if op.type == "DepthwiseConv2dNative":
        kernel = kernel.flatten(2)[:, :, None]
    weight, dilation = kernel.permute(3, 2, 0, 1), _pair(op, "dilations")
    x, edges = _padded(op, x, weight.shape[2:], dilation)
    groups = x.shape[1] // weight.shape[1]
    y = F.conv2d(F.pad(x, edges), weight, None, _pair(op, "strides"), 0, dilation, groups)
    return y.movedim(1, -1)


def _max_pool(op: Any, x: Tensor) -> Tensor:
    x, edges = _padded(op, x, _pair(op, "ksize"))
    y = F.max_pool2d(F.pad(x, edges, value=-math.inf), _pair(op, "ksize"), _pair(op, "strides"))
    return y.movedim(1, -1)


def _average_pool(op: Any, x: Tensor) -> Tensor:
    x, edges = _padded(op, x, _pair(op, "ksize"))
    total, count = (
        F.avg_pool2d(F.pad(part, edges), _pair(op, "ksize"), _pair(op, "strides"))
        for part in (x, torch.ones_like(x))
    )
    return (total / count).movedim(1, -1)


def _batch_norm(op: Any, x: Tensor, gamma: Tensor, beta: Tensor, *statistics: Tensor) -> Tensor:
    if op.get_attr("is_training"):
        raise Unsupported("batch norm with the statistics of its input")
    mean, variance = statistics
    y = F.batch_norm(
        _channels_first(op, x), mean, variance, gamma, beta, eps=op.get_attr("epsilon")
    )
    return y.movedim(1, -1)


def _matmul(op: Any, a: Tensor, b: Tensor) -> Tensor:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return (a.mT if op.get_attr(flags[0]) else a) @ (b.mT if op.get_attr(flags[1]) else b)


def _pad(op: Any, x: Tensor, paddings: list[list[int]], value: Tensor | float = 0.0) -> Tensor:
    return F.pad(x, [edge for axis in reversed(paddings) for edge in axis], value=float(value))


def _rearrange(op: Any, x: Tensor, *settings: Any) -> Tensor:
    """An op that only moves elements or pads with zeros: let TensorFlow move their positions."""
    tf = require("tensorflow", "tensorflow")
    schema = op.op_def
    arguments = dict(zip([arg.name for arg in schema.input_arg[1:]], settings, strict=True))
    arguments |= {a.name: op.get_attr(a.name) for a in schema.attr if a.type != "type"}
    arguments[schema.input_arg[0].name] = np.arange(1.0, x.numel() + 1).reshape(x.shape)
    moved = getattr(tf.raw_ops, op.type)(**arguments).numpy()
    return F.pad(x.flatten(), (1, 0))[torch.from_numpy(moved).long().to(x.device)]


def _cast(op: Any, x: Tensor) -> Tensor:
    if op.get_attr("DstT").name not in ("float32", "float64"):
        raise Unsupported(f"activations of type {op.get_attr('DstT').name}")
    return x


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


_REARRANGING = """StridedSlice Slice ReverseV2 MirrorPad Tile SpaceToBatchND BatchToSpaceND
    SpaceToDepth DepthToSpace ResizeNearestNeighbor"""

_RULES: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(["Identity", "IdentityN", "StopGradient", "EnsureShape"], lambda _, x, *__: x),
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative"], _conv),
    **dict.fromkeys(["MatMul", "BatchMatMulV2"], _matmul),
    **dict.fromkeys(["Pad", "PadV2"], _pad),
    **dict.fromkeys(_REARRANGING.split(), _rearrange),
    "Reshape": _plain(torch.reshape),
    "ExpandDims": _plain(torch.unsqueeze),
    "Squeeze": lambda op, x: x.squeeze(op.get_attr("squeeze_dims") or list(range(x.ndim))),
    "MaxPool": _max_pool,
    "AvgPool": _average_pool,
    "FusedBatchNormV3": _batch_norm,
    "Cast": _cast,
    "BiasAdd": lambda op, x, bias: _channels_first(op, x).movedim(1, -1) + bias,
    "Transpose": _plain(torch.permute),
    "ConcatV2": lambda _, *inputs: torch.cat(inputs[:-1], inputs[-1]),
    "Mean": lambda op, x, axes: x.mean(axes, op.get_attr("keep_dims")),
    "Sum": lambda op, x, axes: x.sum(axes, op.get_attr("keep_dims")),
    "Max": lambda op, x, axes: x.amax(axes, op.get_attr("keep_dims")),
    "LeakyRelu": lambda op, x: F.leaky_relu(x, op.get_attr("alpha")),
    "Softmax": lambda _, x: x.softmax(-1),
    "LogSoftmax": lambda _, x: x.log_softmax(-1),
    "AddV2": _plain(torch.add),
    "Sub": _plain(torch.sub),
    "Mul": _plain(torch.mul),
    "RealDiv": _plain(torch.div),
    "Neg": _plain(torch.neg),
    "Abs": _plain(torch.abs),
    "Maximum": _plain(torch.maximum),
    "Minimum": _plain(torch.minimum),
    "Relu": _plain(F.relu),
    "Relu6": _plain(F.relu6),
    "Elu": _plain(F.elu),
    "Selu": _plain(F.selu),
    "Softplus": _plain(F.softplus),
    "Sigmoid": _plain(torch.sigmoid),
    "Tanh": _plain(torch.tanh),
    "Erf": _plain(torch.erf),
    "Erfc": _plain(torch.erfc),
}
