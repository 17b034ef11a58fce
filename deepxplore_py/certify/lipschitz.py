"""A global L2 Lipschitz bound for each pair of classes. The proofs are in docs/derivations.md.

Two bounds are made, and the smaller counts: the product of the layers' norms, and an ellipsoid
of reachable changes that is carried through the last layers, as far back as they are small.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.certify.ellipsoid import distances, is_affordable, reach
from deepxplore_py.models import Whitebox
from deepxplore_py.models.graph import Lowered
from deepxplore_py.models.graph.norms import ROUND_UP, matrix_norm
from deepxplore_py.models.graph.ops import Activation, Graph, Linear, MaxPool, Node
from deepxplore_py.spaces import units

_POWER_STEPS = 8


@dataclass(frozen=True)
class LayerBound:
    name: str
    size: int
    """Elements of its output."""
    factor: float
    """Its own constant. For a sum or concatenation, its bound over that of its largest input."""
    product: float
    """The bound from the input up to here, as a product of norms."""


@dataclass(frozen=True, eq=False)
class Lipschitz:
    constant: float
    """Bounds the L2 change of the logits, for each unit of L2 change of the input."""
    pairs: Tensor
    """(classes, classes): the same for the difference of two logits."""
    layers: tuple[LayerBound, ...]
    entry: tuple[Linear, float] | None
    """The one op that reads the input, if that is linear, and a bound on the rest of the graph."""

    def loss(self, labels: Tensor, blur: Tensor) -> Tensor:
        """How far each gap can fall when each input moves by at most `blur` in each element."""
        loss = blur.norm(dim=1, keepdim=True) * self.pairs[labels]
        if self.entry is None:
            return loss
        # Large features mostly have small weights, which the norm of the blur knows nothing of.
        op, rest = self.entry
        return loss.fmin(math.sqrt(2) * rest * op.absolute().apply(blur).norm(dim=1, keepdim=True))

    def radius(self, labels: Tensor, gaps: Tensor) -> Tensor:
        """The L2 radius within which no gap can close."""
        return (gaps / self.pairs[labels]).amin(1)


def lipschitz(graph: Graph, device: torch.device) -> Lipschitz:
    products, layers = {graph.nodes[0]: 1.0}, []
    for node, op in graph.steps():
        before = [products[source] for source in node.inputs]
        products[node] = op.lipschitz(*before)
        factor = products[node] / max(before) if max(before) else 0.0
        layers.append(LayerBound(op.name, node.size, factor, products[node]))
    constant = products[graph.nodes[-1]]
    classes = graph.nodes[-1].size
    any_pair = math.sqrt(2) * constant * ROUND_UP
    pairs = torch.tensor(any_pair, dtype=torch.float64, device=device).expand(classes, classes)
    for chain in _chains(graph):
        axes = reach(chain, device) * products[chain[0]]
        constant = min(constant, matrix_norm(axes))
        pairs = pairs.fmin(distances(axes))
    return Lipschitz(constant, pairs, tuple(layers), _entry(graph, products))


def _entry(graph: Graph, products: dict[Node, float]) -> tuple[Linear, float] | None:
    readers = [(node, op) for node, op in graph.steps() if graph.nodes[0] in node.inputs]
    if len(readers) != 1:
        return None
    ((node, op),) = readers
    if not isinstance(op, Linear) or not products[node]:
        return None
    return op, products[graph.nodes[-1]] / products[node] * ROUND_UP


def _chains(graph: Graph) -> list[list[Node]]:
    """The longest affordable ends of the graph: one that is affine, and one that is unbranched."""
    chain, ends = [graph.nodes[-1]], {}
    while isinstance(chain[0].op, Linear | Activation | MaxPool):
        chain = [*chain[0].inputs, *chain]
        if is_affordable(chain):
            ends[all(isinstance(node.op, Linear) for node in chain[1:])] = chain
    return list(ends.values())


def steepest_slope(lowered: Lowered, x: Tensor) -> float | None:
    """The largest gradient norm found near a batch, over unit combinations of the logits.

    This is a lower bound on the Lipschitz constant, to judge the upper bound by.
    """
    model = lowered.model
    # Where the graph ends in probabilities or a sigmoid, the model's gradients are of other values.
    is_raw = model.kind == "logits" and model.reading.ending != "sigmoid"
    if not isinstance(model, Whitebox) or not (is_raw or lowered.squashed):
        return None
    x = units(x)
    weights = F.one_hot(model.attempt(x).argmax(1), model.outputs).float()

    def combination(rows: slice, logits: Tensor, _: object) -> Tensor:
        return (logits * weights[rows]).sum(1)

    steepest = 0.0
    for _ in range(_POWER_STEPS):
        logits, slope = model.gradient(x, combination)
        steepest = max(steepest, slope.flatten(1).norm(dim=1).max().item())
        # Power iteration, with a small step along the slope in place of the Jacobian's product.
        way = F.normalize(slope.flatten(1), eps=1e-30).view_as(x)
        weights = F.normalize(model.gradient(x + way / 100, combination)[0] - logits, eps=1e-30)
        x = model.space.clip(x - way)
    return steepest
