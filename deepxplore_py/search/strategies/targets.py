"""The coverage term of the objective: an uncovered neuron for each input to raise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.constraints import Rng
from deepxplore_py.coverage import NeuronCoverage


@dataclass(frozen=True)
class NeuronTarget:
    """Neurons of a single layer, since pooling all layers would double the cost of a gradient."""

    layer: int
    first: int
    """The index in the whole model of the layer's first neuron."""
    neurons: Tensor
    """For each input, an index within the layer."""

    def value(self, rows: Tensor, layer_values: Tensor) -> Tensor:
        return layer_values.gather(1, self.neurons[rows, None])[:, 0]


def choose_target(
    coverage: NeuronCoverage, count: int, rng: Rng, *, near: bool
) -> NeuronTarget | None:
    """Draw uncovered neurons. With `near`, those closer to the threshold are likelier."""
    targets = coverage.targets()
    if not len(targets):
        return None
    weights = coverage.best[targets] + 0.02 if near else torch.ones(len(targets))
    ends = torch.tensor([layer.size for layer in coverage.layers]).cumsum(0)
    layers = torch.bucketize(targets, ends, right=True)
    layer = int(layers[_draw(weights, 1, rng)])
    first = int(ends[layer]) - coverage.layers[layer].size
    neurons = targets[_draw(weights * (layers == layer), count, rng)] - first
    return NeuronTarget(layer, first, neurons.to(rng.device))


def _draw(weights: Tensor, count: int, rng: Rng) -> Tensor:
    sums = weights.double().cumsum(0)
    return torch.searchsorted(sums, rng.uniform(count).cpu() * sums[-1], right=True)
