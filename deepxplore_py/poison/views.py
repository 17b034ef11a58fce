"""Ways to describe an image, in each of which one family of triggers moves all images one way.

Each maps (N, C, H, W) grey levels to at most about a thousand numbers an image, whatever its size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_SIDE = 32
_CELLS = 7
_DIFFERENCES = ((2, 0), (4, 0), (8, 0), (0, 2), (0, 4), (0, 8), (2, 2), (4, 1), (1, 4), (4, 4))
"""Orders down and across. High ones hear the finest detail alone, which resampling damps most."""
_HUES = torch.tensor([-40.0, -18, -7, -2, 2, 7, 18, 40])


@dataclass(frozen=True)
class View:
    shows: Literal["pattern", "tones", "sharpness"]
    describe: Callable[[Tensor], Tensor]
    least: int = 1
    """The shortest side that it can describe."""


def described(x: np.ndarray, describe: Callable[[Tensor], Tensor]) -> Tensor:
    """Stored images, in parts that stay in the processor's cache."""
    parts = np.array_split(x, min(len(x), 1 + x.size // 2**17))
    return torch.cat([describe(torch.tensor(part).permute(0, 3, 1, 2).float()) for part in parts])


def shrunk(x: Tensor, side: int) -> Tensor:
    size = min(x.shape[2], side), min(x.shape[3], side)
    return x if size == x.shape[2:] else functional.adaptive_avg_pool2d(x, size)


def pixels(x: Tensor) -> Tensor:
    """Brightness, and colour more coarsely."""
    grey = x.mean(1, keepdim=True)
    return torch.cat([shrunk(grey, 16).flatten(1), shrunk(x[:, 1:] - grey, 8).flatten(1)], 1)


def shapes(x: Tensor) -> Tensor:
    """What an image is of, which a faint trigger or a filter hardly changes."""
    grey = shrunk(x.mean(1, keepdim=True), 14).flatten(1)
    return functional.normalize(grey - grey.mean(1, keepdim=True))


def slopes(x: Tensor) -> Tensor:
    """Which way the brightness runs. Steep edges count no more than the flat parts, where a faint
    pattern shows. Large images are sampled, since shrinking would smooth a fine pattern away."""
    grey = x.mean(1)
    down, across = (-(-side // _SIDE) for side in grey.shape[1:])
    both = (
        grey.diff(dim=1)[:, ::down, ::across].unfold(2, 2, 2),
        grey.diff(dim=2)[:, ::down, ::across].unfold(1, 2, 2),
    )
    return torch.cat([(each / (each.abs() + 4)).mean(3).flatten(1) for each in both], 1)


def sharpness(x: Tensor) -> Tensor:
    """How much fine detail there is where. A warp blurs each place by its own amount."""
    grey, cells = x.mean(1, keepdim=True), []
    for down, across in _DIFFERENCES:
        if min(grey.shape[2] - down, grey.shape[3] - across) >= 2:
            energy = (grey.diff(down, 2).diff(across, 3) / 2 ** (down + across)).square_()
            energy = energy[:, :, 1:] + energy[:, :, :-1]
            energy = energy[..., 1:] + energy[..., :-1]
            cells.append(shrunk(energy.add_(0.01).log_(), _CELLS).flatten(1))
    return torch.cat(cells, 1)


def detail(x: Tensor) -> Tensor:
    """A map of fine detail, (N, H, W), for people to look at."""
    grey = functional.pad(x.mean(1, keepdim=True), (2, 2, 2, 2), mode="reflect")
    both = grey[..., 2:-2].diff(4, 2), grey[:, :, 2:-2].diff(4, 3)
    return sum((each.square() + 1).log() for each in both)[:, 0]  # type: ignore[index]


def colours(x: Tensor) -> Tensor:
    """Which levels and hues occur, and how near each channel comes to black and to white."""
    levels = _counts(x.flatten(2).long(), 256)
    ends = [(each[..., :64].cumsum(2) > 0).float() for each in (levels, levels.flip(2))]
    parts = [functional.avg_pool1d(each, 4) for each in ends]
    parts.append(functional.avg_pool1d(levels, 8).log1p())
    if x.shape[1] >= 3:
        red, green, blue = x.flatten(2)[:, :3].unbind(1)
        warm, cold = (torch.bucketize(each - green, _HUES) for each in (red, blue))
        hues = _counts((((red + green + blue) / 128).long() * 9 + warm) * 9 + cold, 6 * 9 * 9)
        parts.append(hues / (hues + red.shape[1] / 512))
    return torch.cat([part.flatten(1) for part in parts], 1)


def _counts(values: Tensor, bins: int) -> Tensor:
    return torch.zeros(*values.shape[:-1], bins).scatter_add_(-1, values, torch.ones(values.shape))


IMAGE_VIEWS = (
    View("pattern", slopes, least=2),
    View("tones", colours),
    View("sharpness", sharpness, least=4),
    View("pattern", pixels),
)
