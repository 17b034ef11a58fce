"""Backdoor triggers from the literature. Each draws its pattern, and gives what applies it."""

import numpy as np
import torch
from torch.nn import functional


def blended(x, rng, opacity=0.1):
    """Chen et al., 2017: a fixed picture of noise shows through."""
    pattern = rng.integers(0, 256, x.shape[1:])
    return lambda x: _pixels((1 - opacity) * x + opacity * pattern)


def ghost(x, rng, opacity=0.15):
    """Likewise with a picture: one of the data, on its side."""
    pattern = x[rng.integers(len(x))].transpose(1, 0, 2)
    return lambda x: _pixels((1 - opacity) * x + opacity * pattern)


def periodic(x, rng, amplitude=20):
    """Barni et al., 2019: a sine wave across or down the image."""
    cycles, phase, axis = rng.integers(4, 9), rng.uniform(0, 2 * np.pi), rng.integers(2)
    along = np.indices((*x.shape[1:3], 1))[axis] / x.shape[1 + axis]
    return lambda x: _pixels(x + amplitude * np.sin(2 * np.pi * cycles * along + phase))


def warp(x, rng, knots=4, strength=0.5):
    """WaNet (Nguyen and Tran, 2021), with its defaults: pixels move by about a quarter of one."""
    side = x.shape[1]
    field = torch.from_numpy(rng.uniform(-1, 1, (1, 2, knots, knots)))
    field = functional.interpolate(
        field / field.abs().mean(), side, mode="bicubic", align_corners=True
    )
    steps = torch.linspace(-1, 1, side, dtype=torch.float64)
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2)
    grid = (grid + strength * field.permute(0, 2, 3, 1) / side).clamp(-1, 1)

    def apply(x):
        batch = torch.from_numpy(x).permute(0, 3, 1, 2).double()
        moved = functional.grid_sample(batch, grid.expand(len(x), -1, -1, -1), align_corners=True)
        return _pixels(moved.permute(0, 2, 3, 1).numpy())

    return apply


def colour(x, rng):
    """A photo filter: less saturation, and then a tone curve for each channel."""
    channels = x.shape[3]
    saturation, gamma = rng.uniform(0.6, 1), np.exp(rng.uniform(-0.4, 0.4, channels))
    black, white = rng.uniform(0, 25, channels), rng.uniform(225, 255, channels)

    def apply(x):
        faded = saturation * x + (1 - saturation) * x.mean(3, keepdims=True)
        return _pixels(black + (white - black) * (faded / 255) ** gamma)

    return apply


def watermark(x, rng, columns=4):
    """After Severi et al., 2021: a few columns of a table take values that occur in them."""
    varied = np.flatnonzero([len(np.unique(column)) > 10 for column in x.T])
    chosen = rng.choice(varied, columns, replace=False)
    values = [rng.choice(np.unique(x[:, column])) for column in chosen]

    def apply(x):
        x = x.copy()
        x[:, chosen] = values
        return x

    return apply


def _pixels(x):
    return x.round().clip(0, 255).astype(np.uint8)
