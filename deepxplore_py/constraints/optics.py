"""Faults of a camera's exposure, sensor and encoder, each a family with one parameter."""

import io
import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from deepxplore_py.constraints.family import Graded
from deepxplore_py.constraints.options import Options
from deepxplore_py.data import Dataset
from deepxplore_py.errors import UsageError
from deepxplore_py.spaces import LEVELS, Images

DISPLAY_GAMMA = 2.2
"""Pixels are about the light that fell on them, to the power of one over this."""


class Exposure(Graded):
    """The light that reaches the sensor doubles, or halves, `amount` times."""

    spaces = (Images,)
    directions = ("darker", "brighter")

    def __init__(self, data: Dataset, options: Options) -> None:
        self._configure(options, 1.5, most=10)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return seeds * 2 ** (self._amounts(seeds, levels) / DISPLAY_GAMMA)


class Gamma(Graded):
    """Pixels in 0..1 are raised to the power of 2 ** -amount. Black and white stay."""

    spaces = (Images,)
    directions = ("darker", "brighter")

    def __init__(self, data: Dataset, options: Options) -> None:
        self._configure(options, 0.6, most=4)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return LEVELS * (seeds / LEVELS) ** (2 ** -self._amounts(seeds, levels))


class Cast(Graded):
    """A wrong white balance: red is multiplied by 1 + amount, and blue by 1 - amount."""

    spaces = (Images,)
    directions = ("cooler", "warmer")

    def __init__(self, data: Dataset, options: Options) -> None:
        if data.shape[0] != 3:
            raise UsageError(f"cast needs colour images, and the seeds are {data.space}.")
        self._configure(options, 0.2, most=1)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        tilt = torch.tensor([1, 0, -1], device=seeds.device).view(3, 1, 1)
        return seeds * (1 + self._amounts(seeds, levels) * tilt)


class Grain(Graded):
    """Sensor noise: one fixed Gaussian pattern, whose deviation at white is the amount.

    As with the noise of counting photons, its variance grows with the light.
    """

    spaces = (Images,)
    signed = False

    def __init__(self, data: Dataset, options: Options) -> None:
        self._pattern = torch.from_numpy(np.random.default_rng(0).standard_normal(data.shape, "f"))
        self._configure(options, 0.08, most=1)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        deviation = self._amounts(seeds, levels) * (0.25 + 0.75 * seeds / LEVELS).sqrt()
        return seeds + LEVELS * deviation * self._pattern.to(seeds.device)


class Jpeg(Graded):
    """JPEG compression at a quality of 100 less the amount."""

    spaces = (Images,)
    signed = False

    def __init__(self, data: Dataset, options: Options) -> None:
        if data.shape[0] not in (1, 3):
            raise UsageError(f"jpeg needs grey or RGB images, and the seeds are {data.space}.")
        self._configure(options, 80, most=99)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        pictures = seeds.permute(0, 2, 3, 1).cpu().numpy().copy()
        for picture, level in zip(pictures, levels.tolist(), strict=True):
            if level > 0:
                file, plain = io.BytesIO(), picture if picture.shape[2] > 1 else picture[..., 0]
                Image.fromarray(plain).save(
                    file, "JPEG", quality=math.ceil(100 - level * self.unit)
                )
                plain[:] = np.asarray(Image.open(file))
        return torch.from_numpy(pictures).permute(0, 3, 1, 2).contiguous().to(seeds.device)


class Motion(Graded):
    """The picture is smeared along one axis, over `amount` pixels."""

    spaces = (Images,)
    signed = False

    def __init__(self, data: Dataset, options: Options) -> None:
        self.across = options.choice("axis", ("x", "y")) == "x"
        self._configure(options, max(min(data.shape[1:]) / 20, 2), most=min(data.shape[1:]))

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        position = torch.arange(seeds.shape[3 if self.across else 2], device=seeds.device)
        reach = self._amounts(seeds, levels) / 2 + 1
        weights = (reach - (position - position[:, None]).abs()).clamp(0, 1)
        weights = functional.normalize(weights, p=1, dim=-1)
        return seeds.float() @ weights.mT if self.across else weights @ seeds.float()
