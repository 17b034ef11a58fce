"""Models whose every answer can be worked out by hand."""

import numpy as np
import torch
from torch import nn


def line(slope, offset):
    """Outputs of slope * (the mean of the 16 inputs) + offset."""
    layer = nn.Linear(16, len(slope))
    layer.weight.data = torch.tensor(slope).float()[:, None].expand(-1, 16) / 16
    layer.bias.data = torch.tensor(offset).float()
    return nn.Sequential(nn.Flatten(), layer)


def above(level):
    """Class 1 if a 4x4 image's mean grey level is above this one, and else class 0."""
    return line([0, 255], [0, -level - 0.5])


def at_100():
    return above(100)


def at_110():
    return above(110)


def greys(*levels):
    return np.array(levels, np.uint8).reshape(-1, 1, 1, 1).repeat(4, 1).repeat(4, 2)


LIGHT = "lighting:max=20/255"
"""Under it, at_100 and at_110 can be split on the levels 81 to 100, and 111 to 130."""
