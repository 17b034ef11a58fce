"""Tiny models whose decision boundaries are known exactly."""

import numpy as np
import torch
from torch import nn


class Threshold(nn.Module):
    """Class 1 once the mean of the input (or of a region of it) passes `level`."""

    def __init__(self, level, slope=100.0, region=...):
        super().__init__()
        self.level, self.slope, self.region = level, slope, region

    def forward(self, x):
        excess = self.slope * (x[self.region].flatten(1).mean(1) - self.level)
        return torch.stack([-excess / 2, excess / 2], 1)


def grey(*levels, side=8):
    """One even grey image for each level."""
    return np.array(levels, np.uint8)[:, None, None] * np.ones((side, side), np.uint8)


def linear(weights, bias=0.0):
    layer = nn.Linear(len(weights), 1)
    layer.load_state_dict({"weight": torch.tensor([weights]), "bias": torch.tensor([bias])})
    return layer
