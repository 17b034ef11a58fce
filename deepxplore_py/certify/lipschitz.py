"""A global L2 Lipschitz bound for each pair of classes. The proofs are in docs/derivations.md.

Two bounds are made, and the smaller counts: the product of the layers' norms, and an ellipsoid
of reachable changes that is carried through the last layers, as far back as they are small.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.certify.ellipsoid import distances, reach
from deepxplore_py.models.graph.norms import ROUND_UP, matrix_norm
from deepxplore_py.models.graph.ops import Activation, Graph, Linear, MaxPool, Node

_MAX_RANK = 2048
_MAX_ELEMENTS = 1 << 24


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
    pairs = torch.full((classes, classes), math.sqrt(2) * constant * ROUND_UP, dtype=torch.float64)
    pairs = pairs.to(device)
    for chain in _chains(graph):
        axes = reach(chain, device) * products[chain[0]]
        constant = min(constant, matrix_norm(axes))
        pairs = pairs.fmin(distances(axes))
    return Lipschitz(constant, pairs, tuple(layers))


def _chains(graph: Graph) -> Iterator[list[Node]]:
    """The nodes of the final affine map, then those of the whole unbranched end, where small."""
    chain, head, rank = [graph.nodes[-1]], None, graph.nodes[-1].size
    while isinstance(op := chain[0].op, Linear | Activation | MaxPool):
        (source,) = chain[0].inputs
        if not isinstance(op, Linear):
            head, rank = head or chain, max(rank, chain[0].size)
        if rank > _MAX_RANK or source.size * max(rank, _MAX_RANK if head else 0) > _MAX_ELEMENTS:
            break
        chain = [source, *chain]
    if head and head is not chain and len(head) > 1:
        yield head
    if len(chain) > 1:
        yield chain
