"""Tensors that depend on the model's input, and the ops that they turn into.

Moving, scaling and shifting elements adds no op: it is noted in the value, and folded into a
neighbour when a real op needs it. So batch norm and changes of layout vanish, and the same weights
give the same graph whichever framework they come from.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepxplore_py.models.graph.activations import (
    GATED,
    HARDSIGMOID,
    RELU,
    SOFTPLUS,
    SOFTPLUS_THRESHOLD,
)
from deepxplore_py.models.graph.ops import (
    Activation,
    Add,
    Concat,
    Conv,
    Dense,
    Graph,
    MaxPool,
    Node,
    Op,
    Select,
    Unsupported,
    Window,
)


@dataclass(frozen=True, eq=False)
class Value:
    """`scale * node[index] + shift`. The three tensors have the value's shape."""

    node: Node
    index: Tensor
    scale: Tensor
    shift: Tensor
    argument: "Value | None" = None
    """What `node` is an activation of, in its order. This shows `x * gate(x)` for what it is."""

    @classmethod
    def of(cls, node: Node, shape: Sequence[int], device: torch.device) -> "Value":
        one = torch.ones(node.size, dtype=torch.float64, device=device).view(shape)
        return cls(node, torch.arange(node.size, device=device).view(shape), one, one * 0)

    @property
    def shape(self) -> torch.Size:
        return self.index.shape

    def map(self, move: Callable[[Tensor], Tensor]) -> "Value":
        """The value after an op that only moves, copies or drops elements."""
        return replace(self, index=move(self.index), scale=move(self.scale), shift=move(self.shift))

    def affine(self, scale: Tensor | float, shift: Tensor | float = 0.0) -> "Value":
        index, scales, shifts = torch.broadcast_tensors(
            self.index, self.scale * scale, self.shift * scale + shift
        )
        return replace(self, index=index, scale=scales, shift=shifts)

    def reshape(self, *shape: int) -> "Value":
        return self.map(lambda part: part.reshape(shape))

    def is_in_order(self) -> bool:
        order = torch.arange(self.node.size, device=self.index.device)
        return torch.equal(self.index.flatten(), order)

    def settle(self) -> Node:
        """A node whose elements are this value's, in order."""
        flat = self.reshape(-1)
        if self.is_in_order():
            if (flat.scale == 1).all() and not flat.shift.any():
                return self.node
            op = self.node.op
            if isinstance(op, Conv | Dense) and (folded := _fold(op, flat)):
                return replace(self.node, op=folded)
        select = Select(flat.scale, flat.shift, flat.index, self.node.size)
        return Node(select, (self.node,), len(flat.index))

    def then(self, op: Op, shape: Sequence[int]) -> "Value":
        return Value.of(Node(op, (self.settle(),), math.prod(shape)), shape, self.index.device)

    def graph(self, source: Node) -> Graph:
        """The graph from `source` to this value."""
        done: dict[Node, None] = {}
        stack = [self.settle()]
        while stack:
            waiting = [node for node in stack[-1].inputs if node not in done]
            if waiting:
                stack.append(waiting[0])
            else:
                done[stack.pop()] = None
        return Graph((source, *(node for node in done if node is not source)))


@dataclass(frozen=True, eq=False)
class Positive:
    """Where a value is above zero. A choice that is continuous makes no matter of zero itself."""

    value: Value


def _fold(op: Conv | Dense, after: Value) -> Op | None:
    """The op with a later scale and shift inside it, if each channel has one scale."""
    channels = len(op.weight)
    scales = (
        after.scale.view(channels, -1) if isinstance(op, Conv) else after.scale.view(-1, channels).T
    )
    if not (scales == scales[:, :1]).all():
        return None
    weight = (op.weight.flatten(1) * scales[:, :1]).view_as(op.weight)
    return replace(op, weight=weight, bias=op.bias * after.scale + after.shift)


def _elementwise(build: Callable[..., Value], *values: Value) -> Value:
    """Build on flat values in the order of the first one's node, and restore the layout."""
    index = values[0].index
    if values[0].is_in_order():
        return build(*(value.reshape(-1) for value in values)).reshape(*index.shape)
    order = index.flatten().argsort(stable=True)
    result = build(*(value.map(lambda part: part.flatten()[order]) for value in values))
    restore = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)).to(order))
    return result.map(lambda part: part[restore.view(index.shape)])


def activate(x: Value, activation: Activation) -> Value:
    def build(flat: Value) -> Value:
        node = flat.settle()
        if activation is RELU and isinstance(node.op, MaxPool):
            node = replace(node, op=replace(node.op, floor=0.0))
        else:
            node = Node(activation, (node,), node.size)
        return replace(Value.of(node, flat.shape, x.index.device), argument=flat)

    return _elementwise(build, x)


def add(a: Value, b: Value) -> Value:
    shape = torch.broadcast_shapes(a.shape, b.shape)
    a, b = (value.map(lambda part: part.expand(shape)) for value in (a, b))
    if a.node is b.node and torch.equal(a.index, b.index):
        return replace(a, scale=a.scale + b.scale, shift=a.shift + b.shift)

    def build(*terms: Value) -> Value:
        node = Node(Add(), tuple(term.settle() for term in terms), shape.numel())
        return Value.of(node, (-1,), a.index.device)

    return _elementwise(build, a, b)


def _ratio(a: Value, b: Value) -> Tensor | None:
    """The constants `k` for which `a = k * b`, if there are any."""
    if a.node is not b.node or not torch.equal(*torch.broadcast_tensors(a.index, b.index)):
        return None
    ratio = a.scale / b.scale
    error = (a.shift - ratio * b.shift).abs()
    fits = ratio.isfinite() & (error <= 1e-12 * (a.shift.abs() + ratio.abs()))
    return ratio if fits.all() else None


def _before(y: Value) -> tuple[Activation, Value] | None:
    """The activation that is a value's node, and what each element is that activation of."""
    if not (isinstance(y.node.op, Activation) and y.argument):
        return None
    return y.node.op, y.argument.map(lambda part: part[y.index])


def multiply(a: Value, b: Value) -> Value:
    """`x * gate(x)`, up to constant factors, as one activation."""
    for gate, other in ((a, b), (b, a)):
        if not (found := _before(gate)) or gate.shift.any():
            continue
        (op, x), factor = found, gate.scale
        if op.label == "clamp" and op.kinks == (0, 6):  # Keras spells its hard sigmoid with ReLU6.
            op, x, factor = HARDSIGMOID, x.affine(1.0, -3.0), factor * 6
        if op in GATED and (ratio := _ratio(other, x)) is not None:
            return activate(x, GATED[op]).affine(factor * ratio)
    raise Unsupported("a product of two activations")


def rectified(y: Value, x: Value) -> Value:
    """`y` where `x` is positive, and 0 elsewhere. So that nothing jumps, `y` is 0 where `x` is."""
    if (ratio := _ratio(y, x)) is not None:
        return activate(x, RELU).affine(ratio)
    if (found := _before(y)) and not y.shift.any():
        (op, argument), unit = found, replace(y, scale=torch.ones_like(y.scale))
        keeps_sign = op.slopes[0] >= 0 and not op(y.scale.new_zeros(1)).any()
        if keeps_sign and (ratio := _ratio(argument, x)) is not None:
            side = ratio.sign()
            if side.all():
                return activate(unit.affine(side), RELU).affine(y.scale * side)
    raise Unsupported("a choice between two pieces that are not seen to meet")


def is_softplus(condition: Positive, a: Value, b: Value) -> bool:
    """Whether `a` only stands in for a softplus `b` beyond its threshold, as exporters write it."""
    if not (found := _before(b)) or found[0] is not SOFTPLUS:
        return False
    side = _ratio(condition.value, found[1].affine(1.0, -SOFTPLUS_THRESHOLD))
    ratio = _ratio(a, found[1].affine(b.scale, b.shift))
    if side is None or ratio is None:
        return False
    return bool((side > 0).all() and ((ratio - 1).abs() < 1e-12).all())


def concatenate(parts: Sequence[Value | Tensor], join: Callable[[list[Tensor]], Tensor]) -> Value:
    nodes = tuple(dict.fromkeys(part.node for part in parts if isinstance(part, Value)))
    starts = {node: sum(earlier.size for earlier in nodes[:i]) for i, node in enumerate(nodes)}
    fields = [
        (part.index + starts[part.node], part.scale, part.shift)
        if isinstance(part, Value)
        else (torch.zeros_like(part, dtype=torch.long), torch.zeros_like(part), part)
        for part in parts
    ]
    index, scale, shift = (join(list(field)) for field in zip(*fields, strict=True))
    whole = Node(Concat(), nodes, sum(node.size for node in nodes)) if nodes[1:] else nodes[0]
    return Value(whole, index, scale, shift)


def dense(x: Value, weight: Tensor) -> Value:
    """`x @ weight.T`."""
    shape = (*x.shape[:-1], len(weight))
    if x.shape[:-1].numel() > 1:
        return x.then(Dense(weight, weight.new_zeros(math.prod(shape))), shape)
    flat = x.reshape(-1)
    if x.node.size > len(flat.index):
        flat = Value.of(flat.settle(), flat.shape, weight.device)
    folded = weight.new_zeros(len(weight), flat.node.size)
    folded.index_add_(1, flat.index, weight * flat.scale)
    node = Node(Dense(folded, weight @ flat.shift), (flat.node,), len(weight))
    return Value.of(node, shape, weight.device)


def convolve(x: Value, weight: Tensor, window: Window, groups: int) -> Value:
    x, window = _without_border(x, window, 0.0)
    conv = Conv(weight, weight.new_zeros(math.prod(window.target)), window, groups)
    scales = x.scale[:, :1, :1]
    if not isinstance(x.node.op, Conv | Dense) and (x.scale == scales).all():
        if x.shift.any():
            conv = replace(conv, bias=conv.apply(x.shift.reshape(1, -1))[0])
        if (scales != 1).any():
            weight = weight.unflatten(0, (groups, -1)) * scales.reshape(groups, 1, -1, 1, 1)
            conv = replace(conv, weight=weight.flatten(0, 1))
        x = replace(x, scale=torch.ones_like(x.scale), shift=torch.zeros_like(x.shift))
    return x.then(conv, window.target)


def _without_border(x: Value, window: Window, padding: float) -> tuple[Value, Window]:
    """Hand explicit padding over to the window."""
    x = x.reshape(*window.source)
    rows, columns = ((x.scale != 0) | (x.shift != padding)).any(0).nonzero().T
    if not len(rows):
        return x, window
    top, bottom, left, right = map(int, (*rows.aminmax(), *columns.aminmax()))
    inner = x.map(lambda part: part[:, top : bottom + 1, left : right + 1])
    if padding == 0 and inner.shape.numel() != x.node.size:
        return x, window
    channels, height, width = inner.shape
    margins = (window.padding[0] + top, window.padding[1] + left)
    return inner, replace(window, source=(channels, height, width), padding=margins)


def max_pool(x: Value, window: Window) -> Value:
    x, window = _without_border(x, window, -math.inf)
    node, floor = x.settle(), -math.inf
    if node.op is RELU:
        node, floor = node.inputs[0], 0.0
    pooled = Node(MaxPool(window, floor), (node,), math.prod(window.target))
    return Value.of(pooled, window.target, x.index.device)
