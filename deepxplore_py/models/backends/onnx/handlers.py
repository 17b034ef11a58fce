"""The ONNX ops that onnx2fx gets wrong, builds on the CPU, or spells so that no neurons show.

A handler takes onnx2fx's own handler, its graph builder and a node.
"""

import math
from collections.abc import Callable
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import wrap_torch_function

from deepxplore_py.models.backends.onnx.proto import onnx

Handler = Callable[[Any, Any, Any], Any]

_HARDTANHS = ((0, 6), (-1, 1))
"""The limits of ReLU6 and Hardtanh. A Clip with others is more likely a plain clamp."""

_one_call = wrap_torch_function(lambda x, *_, **__: (x,))
"""Makes a function one call to whatever watches torch, which finds neurons by the call's name."""


@_one_call
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x >= 0, x, x * slope)


@_one_call
def silu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x * torch.sigmoid(alpha * x)


@_one_call
def hardsigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


@_one_call
def selu(x: Tensor, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return gamma * F.elu(x, alpha)


def _pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: bytes = b"constant"
) -> Tensor:
    pads, edges = torch.as_tensor(pads).view(2, -1).T.tolist(), [[0, 0]] * x.ndim
    for axis, pair in zip(range(x.ndim) if axes is None else axes.tolist(), pads, strict=True):
        edges[axis] = pair
    if mode == b"constant":
        flat = [edge for pair in reversed(edges) for edge in pair]
        return F.pad(x, flat, value=0.0 if value is None else float(value))
    way: Any = mode.decode()
    for axis, (before, after) in enumerate(edges):
        if before or after:
            kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
            index = np.pad(kept, (max(before, 0), max(after, 0)), way)
            x = x.index_select(axis, torch.from_numpy(index).to(x.device))
    return x


def _inputs(builder: Any, node: Any) -> list[Any]:
    return [builder.get_value(name) if name else None for name in node.input]


def _attributes(node: Any) -> dict[str, Any]:
    return {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}


def _calling(function: Callable[..., Tensor]) -> Handler:
    """For a function that takes the node's inputs in order, and its attributes by name."""
    return lambda _, builder, node: builder.call_function(
        function, _inputs(builder, node), _attributes(node)
    )


def _clip(theirs: Any, builder: Any, node: Any) -> Any:
    attributes = _attributes(node)
    x, *given = _inputs(builder, node)
    limits = tuple(_number(builder, limit) for limit in given)
    limits = limits or (attributes.get("min"), attributes.get("max"))
    if limits not in _HARDTANHS:
        return theirs(builder, node)
    return builder.call_function(F.hardtanh, (x, *limits))


def _product(theirs: Any, builder: Any, node: Any) -> Any:
    """Exporters spell SiLU as `x * sigmoid(x)`, and GELU as `x / 2 * (1 + erf(x / sqrt(2)))`."""
    call = builder.call_function
    for other, gate in permutations(_inputs(builder, node)):
        if gate.meta.get("onnx_op_type") == "Sigmoid" and gate.args == (other,):
            gate.meta["merged"] = True
            return call(F.silu, (other,))
        (x, outer), (total, inner) = _unscaled(builder, other), _unscaled(builder, gate)
        terms = permutations(total.args) if total.meta.get("onnx_op_type") == "Add" else ()
        for erf, one in terms:
            if erf.meta.get("onnx_op_type") == "Erf" and _number(builder, one) == 1:
                source, factor = _unscaled(builder, erf.args[0])
                if source is x:
                    gelu = call(F.gelu, (call(torch.mul, (x, factor * math.sqrt(2))),))
                    return call(torch.mul, (gelu, outer * inner * math.sqrt(2) / factor))
    return theirs(builder, node)


def _unscaled(builder: Any, value: Any) -> tuple[Any, float]:
    """What a value is a constant multiple of, and that constant."""
    kind = value.meta.get("onnx_op_type")
    pairs = permutations(value.args) if kind == "Mul" else [value.args] if kind == "Div" else ()
    for source, constant in (pair for pair in pairs if len(pair) == 2):
        if number := _number(builder, constant):
            source, factor = _unscaled(builder, source)
            return source, factor * number if kind == "Mul" else factor / number
    return value, 1.0


def _number(builder: Any, source: Any) -> float | None:
    """The value of a node of the torch graph, if it is one constant."""
    if getattr(source, "op", None) != "get_attr":
        return None
    constant = builder._constants[source.target]
    return float(constant) if constant.numel() == 1 and constant.ndim <= 1 else None


def _beside_its_input(theirs: Any, builder: Any, node: Any) -> Any:
    both = (theirs(builder, node), builder.get_value(node.input[0]))
    return builder.call_function(lambda made, like: made.to(like.device), both)


HANDLERS: dict[str, Handler] = {
    "Clip": _clip,
    "Mul": _product,
    "PRelu": _calling(prelu),
    "Swish": _calling(silu),
    "HardSigmoid": _calling(hardsigmoid),
    "Selu": _calling(selu),
    "Pad": _calling(_pad),
    **dict.fromkeys(["Shape", "Size", "ConstantOfShape", "Range"], _beside_its_input),
}
