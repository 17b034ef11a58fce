"""Faults, planted in a copy of a torch network before it is exported."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

WEIGHTED, NORMS = (nn.Conv2d, nn.Linear), (nn.BatchNorm2d, nn.LayerNorm)
ACTIVATIONS = (nn.ReLU, nn.GELU)


class Apply(nn.Module):
    def __init__(self, function) -> None:
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def places(network: nn.Module, fault: str) -> list[str]:
    """The layers that can have this fault."""

    def suits(layer: nn.Module) -> bool:
        if fault == "padding":
            return isinstance(layer, nn.Conv2d) and layer.padding != (0, 0)
        if fault == "transposed":
            return isinstance(layer, WEIGHTED) and layer.weight.shape[-1] == layer.weight.shape[-2]
        if fault == "bias":
            return isinstance(layer, (nn.Linear, nn.BatchNorm2d))
        if fault == "sleeping-any":
            return isinstance(layer, (*NORMS, nn.Linear))
        kinds = {"epsilon": NORMS, "scale": WEIGHTED, "channels": WEIGHTED}
        return isinstance(layer, kinds.get(fault, ACTIVATIONS))

    return [name for name, layer in network.named_modules() if suits(layer)]


def fused_with(network: nn.Module, name: str) -> list[str]:
    """A weighted layer, its batch norm and its activation, which an export may make one."""
    groups: list[list[str]] = []
    for own, layer in network.named_modules():
        if isinstance(layer, (nn.BatchNorm2d, *ACTIVATIONS)):
            groups[-1].append(own)
        elif not list(layer.children()):
            groups.append([own])
    return next(group for group in groups if name in group)


@torch.no_grad()
def plant(network: nn.Module, fault: str, name: str, seeds: np.ndarray, rng) -> nn.Module:
    network = copy.deepcopy(network)
    if fault == "softmax":
        once = [] if isinstance(list(network.modules())[-1], nn.Softmax) else [nn.Softmax(1)]
        return nn.Sequential(network, *once, nn.Softmax(1)).eval()
    if fault == "classes":
        return nn.Sequential(network, Apply(lambda y: y.roll(1, 1))).eval()
    if fault == "normalised":
        return nn.Sequential(Apply(lambda x: (x - 0.5) / 0.5), network).eval()
    layer, peaks = network.get_submodule(name), []
    with layer.register_forward_hook(lambda _, __, y: peaks.append(float(y.max()))):
        network(torch.from_numpy(seeds))

    def then(function) -> None:
        network.set_submodule(name, nn.Sequential(layer, Apply(function)))

    if fault == "padding" and layer.stride == (2, 2):  # As TensorFlow's "same" pads.
        layer.padding = (0, 0)
        shifted = Apply(lambda x: functional.pad(x, (0, 1, 0, 1)))
        network.set_submodule(name, nn.Sequential(shifted, layer))
    elif fault == "padding":
        layer.padding_mode = str(rng.choice(["reflect", "replicate"]))
    elif fault == "epsilon":
        layer.eps = 1e-3 if isinstance(layer, nn.BatchNorm2d) else 1e-5 * rng.choice([1, 100])
    elif fault == "scale":
        layer.weight *= rng.choice([0.7, 1.25])
    elif fault == "transposed":
        layer.weight.copy_(layer.weight.mT.clone())
    elif fault == "channels":
        layer.weight.copy_(layer.weight.roll(1, 1))
    elif fault == "bias":
        layer.bias.zero_()
    elif fault == "activation":
        others = [nn.LeakyReLU(0.1), nn.SiLU(), nn.ELU(), nn.Hardswish()]
        network.set_submodule(name, others[rng.integers(len(others))])
    elif fault == "no-activation":
        network.set_submodule(name, nn.Identity())
    elif fault == "clip":
        then(lambda y: y.clamp(max=0.25 * peaks[0]))
    elif fault.startswith("sleeping"):
        then(lambda y: y.clamp(max=1.05 * peaks[0]))
    elif fault == "wrap":  # As an integer does that is too small for its values.
        then(lambda y: torch.where(y > 0.4 * peaks[0], y - 0.8 * peaks[0], y))
    return network.eval()
