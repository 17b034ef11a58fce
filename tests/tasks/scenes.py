"""Small pictures of coloured blocks, and models of them whose answers can be worked out by hand."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

SIDE = 32


def scenes(count, seed=0):
    """Each is dark, but for one quarter that is red, green or blue."""
    rng = np.random.default_rng(seed)
    x = rng.integers(40, 60, (count, SIDE, SIDE, 3), dtype=np.uint8)
    for picture in x:
        row, column = 16 * rng.integers(2, size=2)
        picture[row : row + 16, column : column + 16, rng.integers(3)] = rng.integers(150, 170)
    return x


class Blocks(nn.Module):
    """As YOLOv8 answers. Each cell is a box, and a class is as likely as its colour is bright.

    With a `bend`, it is blinded by glare and by darkness in a way that no scene shows.
    """

    def __init__(self, bend=0.0):
        super().__init__()
        self.bend = bend
        boxes = [
            [(column + 0.5) * stride, (row + 0.5) * stride, stride, stride]
            for stride in (8, 16, 32)
            for row in range(SIDE // stride)
            for column in range(SIDE // stride)
        ]
        self.register_buffer("boxes", torch.tensor(boxes).T)

    def forward(self, x):
        x = x - self.bend * functional.relu((x.amin(1, keepdim=True) - 0.2).abs() - 0.06)
        means = [functional.avg_pool2d(x, stride).flatten(2) for stride in (8, 16, 32)]
        logits = 20 * (torch.cat(means, 2) - 0.55)
        logits = logits - 20 * (self.boxes[2] != 16)
        return torch.cat([self.boxes.expand(len(x), -1, -1), logits.sigmoid()], 1)


class Colours(nn.Module):
    """Logits for each pixel: of the background, and then of each colour."""

    def __init__(self, bend=0.0):
        super().__init__()
        self.bend = bend

    def forward(self, x):
        x = x - self.bend * functional.relu((x.amin(1, keepdim=True) - 0.2).abs() - 0.06)
        return 10 * torch.cat([torch.full_like(x[:, :1], 0.52), x], 1)
