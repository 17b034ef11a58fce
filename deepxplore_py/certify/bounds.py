"""Interval and linear (CROWN) bounds on the gaps between logits, over a region of inputs.

Forms are of each element's deviation from its value at the region's middle, so no bias has to be
carried back. That also keeps rounding small enough to carry forms in float32, and pay for every
rounding with a proved allowance (docs/derivations.md). All else is float64.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.certify.patches import Forms, Patches, total
from deepxplore_py.certify.regions import Ball, Box
from deepxplore_py.certify.relaxation import Lines, image, looseness, relax
from deepxplore_py.models.graph.ops import (
    Activation,
    Add,
    Concat,
    Conv,
    Frame,
    Graph,
    Linear,
    MaxPool,
    Node,
    Opaque,
    Unsupported,
)

_WORK = 6e10
"""The multiplications of one pass. Neurons beyond that keep their interval bounds."""
_CHUNK = 1 << 19
"""The coefficients that are carried back together."""
_LARGEST = 1e25
"""Past this, a coefficient that underflows could matter, and nothing is proved."""
_PATCHES_PER_FORM = 8
"""About how many receptive fields are as large as a whole layer."""


def check_supported(graph: Graph) -> None:
    for _, op in graph.steps():
        if isinstance(op, Opaque):
            raise Unsupported(f"no linear bounds for {op.name}")
    if graph.work() * graph.nodes[-1].size > _WORK:
        raise Unsupported("too large for linear bounds")


def least_gaps(
    graph: Graph, region: Box, label: int, *, linear: bool = True, rounding: float = 0.0
) -> Tensor:
    """Lower bounds on the label's lead over each class; infinite for the label itself.

    Without `linear`, only intervals are propagated. `rounding` times the largest sum in the region
    is taken off, for a runtime whose errors grow with its values. NaN stands for no bound.
    """
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        bounds, output = _Bounds(graph, region, linear), graph.nodes[-1]
        gaps = bounds.known[output].lower[label] - bounds.known[output].upper
        if linear:
            leads = -torch.eye(output.size, dtype=bounds.dtype, device=gaps.device)
            leads[label] += 1
            chunks = leads.split(bounds.chunk(output), 1)
            gaps = gaps.fmax(torch.cat([bounds.least(output, Forms(part)) for part in chunks]))
        gaps -= rounding * bounds.largest_sum
        if not bounds.are_in_range():
            gaps.fill_(math.nan)
        gaps[label] = math.inf
    return gaps


@dataclass(frozen=True)
class _Known:
    """What holds of a node's elements over the region."""

    middle: Tensor
    lower: Tensor
    upper: Tensor
    magnitude: Tensor
    """The deviations, had nothing cancelled since the last nonlinear op. Rounding grows with it."""
    frame: Frame | None = None

    @classmethod
    def between(cls, middle: Tensor, lower: Tensor, upper: Tensor, frame: Frame | None) -> "_Known":
        return cls(
            middle, lower, upper, (upper - middle).abs().maximum((middle - lower).abs()), frame
        )


class _Bounds:
    """An interval for every node, and lines around every nonlinear op."""

    def __init__(self, graph: Graph, region: Box, linear: bool) -> None:
        self._region, self._order = region, graph.nodes
        self.largest_sum = 0.0
        """Of the absolute values of the terms that any linear op adds up."""
        self.dtype = _fastest_exact_type(region.lower.device)
        self._carriers = {
            node: replace(op, weight=op.weight.to(self.dtype))
            for node, op in graph.steps()
            if isinstance(op, Linear)
        }
        self._product_error, self._sum_error = _rounding(graph, self.dtype)
        self.known = {
            graph.nodes[0]: _Known.between(region.middle(), region.lower, region.upper, None)
        }
        self._lines: dict[Node, tuple[Lines, Lines]] = {}
        layers, work = sum(isinstance(op, Activation | MaxPool) for _, op in graph.steps()), 1
        for node, op in graph.steps():
            if linear and isinstance(op, Activation | MaxPool):
                self._tighten(node.inputs[0], op, int(_WORK / layers / work / 2))
                z = self.known[node.inputs[0]]
                self._lines[node] = relax(
                    op, z.lower, z.upper, z.middle, z.magnitude * self._product_error
                )
            self.known[node] = self._propagate(node)
            work += node.size * op.work()

    def are_in_range(self) -> bool:
        values = [part for z in self.known.values() for part in (z.lower, z.upper, z.magnitude)]
        return bool(torch.cat(values).abs().max() < _LARGEST)

    def _propagate(self, node: Node) -> _Known:
        op, inputs = node.op, [self.known[source] for source in node.inputs]
        z = inputs[0]
        if isinstance(op, Linear):
            middle, mean = op(torch.stack([z.middle, (z.lower + z.upper) / 2]))
            sizes = (z.upper - z.lower) / 2, z.magnitude, z.lower.abs().maximum(z.upper.abs())
            radius, magnitude, sums = op.absolute().apply(torch.stack(sizes))
            sums = sums + op.bias.abs()
            self.largest_sum = max(self.largest_sum, sums.max().item())
            # On a wide box, the near end of an interval is a difference of two huge numbers.
            radius = radius + (op.work() + 4) * torch.finfo(torch.float64).eps * sums
            frame = op.window.target if isinstance(op, Conv) else None
            return _Known(middle, mean - radius, mean + radius, magnitude, frame)
        if isinstance(op, Activation | MaxPool):
            frame = op.window.target if isinstance(op, MaxPool) else z.frame
            return _Known.between(op(z.middle[None])[0], *image(op, z.lower, z.upper), frame)
        assert isinstance(op, Add | Concat)
        middle, lower, upper, magnitude = op(
            *(torch.stack([z.middle, z.lower, z.upper, z.magnitude]) for z in inputs)
        )
        return _Known(middle, lower, upper, magnitude, z.frame if isinstance(op, Add) else None)

    def _tighten(self, node: Node, reader: Activation | MaxPool, count: int) -> None:
        """Bound linearly those `count` elements that gain most from it."""
        is_first = not any(source.op for source in node.inputs)
        if node.op is None or (is_first and not isinstance(self._region, Ball)):
            return  # Intervals are exact here.
        z = self.known[node]
        lower, upper = z.lower.clone(), z.upper.clone()
        # Upper bounds come first: many then show that a neuron is off, and needs no lower one.
        for bound, sign in ((upper, -1.0), (lower, 1.0)):
            gain = looseness(reader, lower, upper)
            elements = gain.topk(min(count, int((gain > 0).sum()))).indices.sort().values
            for part in elements.split(self.chunk(node)) if len(elements) else ():
                least = self.least(node, self._picking(node, part, sign))
                bound[part] = sign * least.fmax(sign * bound[part])
        self.known[node] = replace(z, lower=lower, upper=upper)

    def _picking(self, node: Node, elements: Tensor, sign: float) -> Forms:
        signs = torch.full_like(elements, sign, dtype=self.dtype)
        if frame := self.known[node].frame:
            return Patches.picking(elements, signs, frame)
        return Forms(
            signs.new_zeros(node.size, len(signs)).scatter_(0, elements[None], signs[None])
        )

    def chunk(self, node: Node) -> int:
        widest = max(earlier.size for earlier in self.known)
        budget = _CHUNK * (_PATCHES_PER_FORM if self.known[node].frame else 1)
        return batch_size(widest, budget, least=16)

    def least(self, start: Node, forms: Forms) -> Tensor:
        """A lower bound on each form of a node's elements; NaN where one overflows."""
        z, exact = self.known[start], replace(forms, values=forms.values.double())
        value = total(exact.values * exact.align(z.middle))
        drop = self._product_error * total(exact.values.abs() * exact.align(z.magnitude))
        pending = {start: forms}
        for node in reversed(self._order[1:]):
            if node not in pending:
                continue
            earlier, lost = self._step_back(node, pending.pop(node))
            drop += lost
            for source, part in zip(node.inputs, earlier, strict=True):
                if source in pending:
                    part = Forms(part.whole().values + pending[source].whole().values)
                pending[source] = part
        drop += self._region.drop(pending[self._order[0]])
        least = value - drop * (1 + self._sum_error)
        return least.where(least.isfinite(), math.nan)

    def _step_back(self, node: Node, forms: Forms) -> tuple[list[Forms], Tensor | float]:
        """Forms of the node's inputs, and by how much the given forms can be below their sum."""
        op = self._carriers.get(node, node.op)
        if isinstance(op, Add):
            return [forms, forms], 0.0
        if isinstance(op, Concat):
            parts = forms.whole().values.split([source.size for source in node.inputs])
            return list(map(Forms, parts)), 0.0
        if isinstance(op, Conv):
            forms = forms.within(op.window.target)
            return [forms.behind(op.window, op.spread(forms.values))], 0.0
        if isinstance(op, Linear):
            return [Forms(op.transpose(forms.whole().values))], 0.0
        if isinstance(op, MaxPool):
            forms = forms.within(op.window.target)
            taps, lost = _substitute(forms, *self._lines[node])
            return [forms.behind(op.window, op.window.spread(taps))], lost
        taps, lost = _substitute(forms, *self._lines[node])
        return [replace(forms, values=taps[0])], lost


def _substitute(forms: Forms, below: Lines, above: Lines) -> tuple[Tensor, Tensor]:
    """Put the line below in place of each output that counts positively, else the line above."""
    positive, negative, align = forms.values.clamp_min(0), forms.values.clamp_max(0), forms.align
    taps = (positive * align(below.slopes)).addcmul_(negative, align(above.slopes))
    offsets = positive.mul_(align(below.offset)).addcmul_(negative, align(above.offset))
    return taps, -total(offsets)


def _fastest_exact_type(device: torch.device) -> torch.dtype:
    """float32 only where its products are known to round as IEEE 754 says."""
    precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    return (
        torch.float32 if device.type == "cpu" and precision in ("none", "ieee") else torch.float64
    )


def _rounding(graph: Graph, dtype: torch.dtype) -> tuple[float, float]:
    """The worst relative error of a chain of the graph's products, and of a sum over a layer."""
    chain = sum(
        4 + (op.readers() if isinstance(op, Linear) else op.work()) for _, op in graph.steps()
    )
    widest = max(node.size for node in graph.nodes)
    # Twice the unit roundoff: the second half covers errors of errors.
    eps = torch.finfo(dtype).eps
    return math.expm1(chain * eps), math.expm1((widest + 8) * eps)
