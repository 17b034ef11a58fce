"""Three small trained LeNets, and 500 MNIST digits that they were not trained on.

README.md in this folder has the credits.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from deepxplore_py.data import Dataset, load_data
from deepxplore_py.defaults import DEMO_DIGITS

FOLDER = Path(__file__).parent
WIDTHS = {"lenet1": (4, 12), "lenet4": (6, 16, 84), "lenet5": (6, 16, 120, 84)}
"""Each network's two convolutions, then its hidden dense layers."""


def untrained(name: str) -> nn.Sequential:
    """A LeNet from (N, 1, 28, 28) pixels in 0..1 to ten logits."""
    first, second, *dense = WIDTHS[name]
    layers: list[nn.Module] = []
    for before, after in ((1, first), (first, second)):
        layers += [nn.Conv2d(before, after, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    width = second * 7 * 7
    for after in dense:
        layers += [nn.Linear(width, after), nn.ReLU()]
        width = after
    return nn.Sequential(*layers, nn.Linear(width, 10))


def _trained(name: str) -> nn.Sequential:
    network = untrained(name)
    with np.load(FOLDER / f"{name}.npz") as weights:
        network.load_state_dict({key: torch.from_numpy(weights[key]) for key in weights})
    return network.eval()


def lenet1() -> nn.Sequential:
    return _trained("lenet1")


def lenet4() -> nn.Sequential:
    return _trained("lenet4")


def lenet5() -> nn.Sequential:
    return _trained("lenet5")


def faulty_lenet5() -> nn.Sequential:
    """`lenet5` with a planted fault: its second convolution pads with the edge, not with zeros."""
    network = lenet5()
    network[3].padding_mode = "replicate"  # type: ignore[assignment]
    return network


def digits() -> Dataset:
    """50 of each digit, shuffled, with their labels."""
    return load_data(DEMO_DIGITS)
