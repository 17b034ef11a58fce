"""A rule for each torch op. Views need none: the recorder follows memory.

A rule takes the call and then the op's own arguments, in which a `Value` stands for each tensor
that depends on the input, and constant tensors are float64.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.models.graph import activations as act
from deepxplore_py.models.graph import values
from deepxplore_py.models.graph.norms import Pair
from deepxplore_py.models.graph.ops import Activation, Unsupported, Window
from deepxplore_py.models.graph.values import Positive, Value, activate

Operand = Value | Tensor | float


@dataclass(frozen=True)
class Call:
    run: Callable[..., Tensor]
    """The op itself."""
    shape: torch.Size
    """Of the result."""
    arguments: Sequence[Any]
    """As the op was given them."""


def _constant(*arguments: Any) -> None:
    if any(isinstance(argument, Value) for argument in arguments):
        raise Unsupported("weights that depend on the input")


def _scaled(x: Operand, factor: Tensor | float) -> Operand:
    return x.affine(factor) if isinstance(x, Value) else x * factor


def _sum(a: Any, b: Any) -> Value:
    if not isinstance(a, Value):
        return b.affine(1.0, a)
    return values.add(a, b) if isinstance(b, Value) else a.affine(1.0, b)


def _multiply(_: Call, a: Any, b: Any) -> Value:
    if not isinstance(a, Value):
        return b.affine(a)
    return values.multiply(a, b) if isinstance(b, Value) else a.affine(b)


def _divide(_: Call, a: Value, b: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode or isinstance(b, Value):
        raise Unsupported("division by an activation, or with rounding")
    return a.affine(1 / b)


def _move(call: Call, x: Value, *args: Any, **kwargs: Any) -> Value:
    """Run an op that only picks elements on their positions, and see where they go."""
    positions = torch.arange(x.shape.numel()).to(x.scale).view(x.shape)
    moved = call.run(positions, *args, **kwargs).long()
    return x.map(lambda part: part.flatten()[moved])


def _nearest(call: Call, x: Value, *settings: Any) -> Value:
    """Rounding decides between two neighbours, so the op must run in its own type and place."""
    real = call.arguments[0]
    if real.shape[2:].numel() * torch.finfo(real.dtype).eps > 2:
        raise Unsupported(f"resizing of more pixels than {real.dtype} can number")
    pixels = torch.arange(real.shape[2:].numel()).view(real.shape[2:])
    moved = call.run(torch.empty_like(real).copy_(pixels), *settings).to(x.index.device).long()
    return x.map(lambda part: part.flatten(2).gather(2, moved.flatten(2)))


def _copy(call: Call, _: Operand, source: Value, *__: bool) -> Value:
    return source.map(lambda part: part.expand(call.shape))


def _pad(call: Call, x: Value, edges: Sequence[int], value: float = 0.0) -> Value:
    padded = x.map(lambda part: call.run(part, edges))
    return padded.affine(1.0, call.run(torch.zeros_like(x.shift), edges, value))


def _join(call: Call, parts: Sequence[Value | Tensor], *args: Any, **kwargs: Any) -> Value:
    return values.concatenate(parts, lambda fields: call.run(fields, *args, **kwargs))


def _transposed(x: Value) -> Value:
    return x.map(lambda part: part.mT)


def _matmul(call: Call, a: Any, b: Any) -> Value:
    if not isinstance(a, Value):
        return _transposed(_matmul(call, _transposed(b), a.mT))
    _constant(b)
    matrices = b.reshape(-1, *b.shape[-2:])
    if not (matrices == matrices[0]).all():
        raise Unsupported("a batch of different matrices")
    return values.dense(a, matrices[0].T.contiguous())


def _addmm(call: Call, bias: Operand, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Value:
    return _sum(_matmul(call, a, b).affine(alpha), _scaled(bias, beta))


def _pair(sizes: Sequence[int] | int) -> Pair:
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])


def _window(source: torch.Size, target: torch.Size, *geometry: Sequence[int] | int) -> Window:
    """Leading axes count as channels."""
    frames = [(shape[:-2].numel(), shape[-2], shape[-1]) for shape in (source, target)]
    return Window(frames[0], frames[1], *map(_pair, geometry))


def _convolution(
    call: Call, x: Value, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Value:
    stride, padding, dilation, transposed, _, groups = settings[:6]
    _constant(weight, bias)
    if transposed or weight.ndim > 4:
        raise Unsupported("a transposed or 3-D convolution")
    shape = call.shape
    if weight.ndim == 3:
        x, weight = x.map(lambda part: part[:, :, None]), weight[:, :, None]
        shape = torch.Size((*shape[:2], 1, shape[2]))
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    window = _window(x.shape, shape, weight.shape[2:], stride, padding, dilation)
    y = values.convolve(x, weight.repeat(shape[0], 1, 1, 1), window, groups * shape[0])
    return y.reshape(*shape).affine(1.0, 0.0 if bias is None else bias.view(-1, 1, 1))


def _batch_norm(_: Call, x: Value, *settings: Any) -> Value:
    weight, bias, mean, variance, *flags, eps = settings
    _constant(*settings)
    if flags[0] is True or not isinstance(variance, Tensor):
        raise Unsupported("batch norm with the statistics of its input")
    scale = (variance + eps).rsqrt() * (1.0 if weight is None else weight)
    shift = (0.0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (len(x.shape) - 2))
    return x.affine(scale.view(shape), shift.view(shape))


def _max_pool(
    call: Call,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    *_: bool,
) -> Value:
    window = _window(x.shape, call.shape, kernel, stride or kernel, padding, dilation)
    return values.max_pool(x, window)


def _average_pool(call: Call, x: Value, kernel: Any, *settings: Any) -> Value:
    stride, padding = (*settings, *((), 0)[len(settings) :])[:2]
    window = _window(x.shape, call.shape, kernel, stride or kernel, padding)
    channels, ones = window.source[0], torch.ones_like(x.scale)
    sums = values.convolve(x, ones.new_ones(channels, 1, *window.kernel), window, channels)
    # The op itself knows best what each window is divided by.
    counts = window.gather(ones.reshape(1, -1), 0.0).sum(0).view(window.target)
    return sums.affine(call.run(ones, kernel, *settings).view(window.target) / counts)


def _resample(call: Call, x: Value, size: Sequence[int], *settings: Any) -> Value:
    """An op that acts on the height and on the width apart: one matrix for each."""
    for axis in (0, 1):
        length = x.shape[-2]
        impulses = torch.eye(length).to(x.scale)[:, None, :, None].repeat(1, 1, 1, 2)
        response = call.run(impulses.mT if axis else impulses, size, *settings)
        matrix = response[:, 0, 0, :] if axis else response[:, 0, :, 0]
        x = values.dense(_transposed(x), matrix.T.contiguous())
    return x


def _resample_line(call: Call, x: Value, *settings: Any) -> Value:
    response = call.run(torch.eye(x.shape[-1]).to(x.scale)[None], *settings)
    return values.dense(x, response[0].T.contiguous())


def _reduced_last(call: Call, x: Value, dim: Sequence[int] | int | None) -> Value:
    """A row for each element of a reduction's result."""
    axes = [dim] if isinstance(dim, int) else list(dim or range(len(x.shape)))
    moved = x.map(
        lambda part: part.movedim(sorted(a % part.ndim for a in axes), [*range(-len(axes), 0)])
    )
    return moved.reshape(call.shape.numel(), -1)


def _total(call: Call, x: Value, dim: Any = None, *_: bool, mean: bool, dtype: Any = None) -> Value:
    rows = _reduced_last(call, x, dim)
    count = rows.shape[1]
    return values.dense(rows, x.scale.new_full((1, count), 1 / count if mean else 1))


def _largest(call: Call, x: Value, dim: Any = None, *_: bool) -> Value:
    rows = _reduced_last(call, x, dim)
    groups, count = rows.shape
    return values.max_pool(
        rows, Window((groups, 1, count), (groups, 1, 1), (1, count), (1, 1), (0, 0))
    )


def _adaptive_max_pool(call: Call, x: Value, size: Sequence[int]) -> Value:
    if any(n % parts for n, parts in zip(x.shape[-2:], size, strict=True)):
        raise Unsupported("adaptive max pooling with uneven windows")
    return _max_pool(call, x, [n // parts for n, parts in zip(x.shape[-2:], size, strict=True)])


def _clamp(_: Call, x: Value, low: Any = None, high: Any = None) -> Value:
    _constant(low, high)
    if any(isinstance(limit, Tensor) and limit.numel() > 1 for limit in (low, high)):
        raise Unsupported("clamp with a limit for each element")
    limits = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
    return activate(x, act.clamp(*limits))


def _maximum(_: Call, a: Operand, b: Operand, sign: float) -> Value:
    excess = activate(_sum(_scaled(a, sign), _scaled(b, -sign)), act.RELU)
    if isinstance(a, Value) or not isinstance(b, Value):
        return _sum(excess.affine(sign), b)
    return _maximum(_, b, a, sign)


def _compare(_: Call, a: Operand, b: Operand, sign: float) -> Positive:
    return Positive(_sum(_scaled(a, sign), _scaled(b, -sign)))


def _where(_: Call, condition: Positive, a: Operand, b: Operand) -> Value:
    if isinstance(a, Value) and isinstance(b, Value) and values.is_softplus(condition, a, b):
        return b
    return _sum(values.rectified(_sum(a, _scaled(b, -1.0)), condition.value), b)


def _prelu(_: Call, x: Value, slope: Tensor) -> Value:
    _constant(slope)
    return values.add(activate(x, act.RELU), activate(x.affine(-1.0), act.RELU).affine(-slope))


def _elu(_: Call, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale != 1:
        raise Unsupported("elu with an input scale")
    return activate(x, act.elu(alpha)).affine(scale)


def _softplus(_: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    if threshold < act.SOFTPLUS_THRESHOLD:
        raise Unsupported("softplus with a jump at its threshold")
    return activate(x.affine(beta), act.SOFTPLUS).affine(1 / beta)


def _plain(activation: Activation) -> Callable[[Call, Value], Value]:
    return lambda _, x: activate(x, activation)


def _dropout(_: Call, x: Value, p: float, train: bool | None) -> Value:
    if train is not False and p:
        raise Unsupported("active dropout")
    return x


_GELUS = {"none": act.GELU, "tanh": act.GELU_TANH}
_MOVES = """flip roll repeat index index_select gather pixel_shuffle pixel_unshuffle channel_shuffle
    reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d"""
_NEAREST = """upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d
    _upsample_nearest_exact2d"""
_RESAMPLES = """_adaptive_avg_pool2d upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa
    _upsample_bicubic2d_aa"""
_NORMS = "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training"

RULES: dict[str, Callable[..., Value | Positive]] = {
    **dict.fromkeys(_NEAREST.split(), _nearest),
    **dict.fromkeys(_MOVES.split(), _move),
    **dict.fromkeys(_RESAMPLES.split(), _resample),
    **dict.fromkeys([*_NORMS.split(), "cudnn_batch_norm"], _batch_norm),
    **dict.fromkeys(["clone", "_to_copy"], lambda _, x, **__: x),
    **dict.fromkeys(["cat", "stack"], _join),
    **dict.fromkeys(["mm", "bmm"], _matmul),
    **dict.fromkeys(["addmm", "baddbmm"], _addmm),
    **dict.fromkeys(["convolution", "_convolution"], _convolution),
    **dict.fromkeys(["max_pool2d_with_indices", "max_pool2d"], _max_pool),
    **dict.fromkeys(["amax", "max"], _largest),
    "adaptive_max_pool2d": _adaptive_max_pool,
    "upsample_linear1d": _resample_line,
    "copy": _copy,
    "constant_pad_nd": _pad,
    "native_dropout": _dropout,
    "avg_pool2d": _average_pool,
    "mean": partial(_total, mean=True),
    "sum": partial(_total, mean=False),
    "add": lambda _, a, b, alpha=1: _sum(a, _scaled(b, alpha)),
    "sub": lambda _, a, b, alpha=1: _sum(a, _scaled(b, -alpha)),
    "rsub": lambda _, a, b, alpha=1: _sum(b, _scaled(a, -alpha)),
    "neg": lambda _, x: x.affine(-1.0),
    "mul": _multiply,
    "div": _divide,
    "relu": _plain(act.RELU),
    "sigmoid": _plain(act.SIGMOID),
    "tanh": _plain(act.TANH),
    "silu": _plain(act.SILU),
    "hardswish": _plain(act.HARDSWISH),
    "hardsigmoid": _plain(act.HARDSIGMOID),
    "abs": _plain(act.leaky_relu(-1.0)),
    "leaky_relu": lambda _, x, slope=0.01: activate(x, act.leaky_relu(slope)),
    "gelu": lambda _, x, approximate="none": activate(x, _GELUS[approximate]),
    "erf": lambda _, x: activate(x.affine(math.sqrt(2)), act.NORMAL_CDF).affine(2.0, -1.0),
    "erfc": lambda _, x: activate(x.affine(-math.sqrt(2)), act.NORMAL_CDF).affine(2.0),
    "elu": _elu,
    "softplus": _softplus,
    "_prelu_kernel": _prelu,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda call, x, high: _clamp(call, x, None, high),
    "hardtanh": lambda call, x, low=-1, high=1: _clamp(call, x, low, high),
    "maximum": partial(_maximum, sign=1.0),
    "minimum": partial(_maximum, sign=-1.0),
    **dict.fromkeys(["gt", "ge"], partial(_compare, sign=1.0)),
    **dict.fromkeys(["lt", "le"], partial(_compare, sign=-1.0)),
    "where": _where,
}
