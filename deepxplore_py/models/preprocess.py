"""From the shared input space to the tensor that one network takes."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.errors import ModelError
from deepxplore_py.models.spec import ModelSpec

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """Resize, crop, convert colours, scale, normalise and arrange, in that order."""

    size: tuple[int, int] | int | None = None
    """Height and width, or the length of the shorter side."""
    resample: str = "bilinear"
    crop: tuple[int, int] | None = None
    channels: str | None = None
    range: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    layout: str = "nchw"
    shape: tuple[int, ...] | None = None
    """What each input is finally reshaped to, for a network that takes (784,) or (28, 28)."""
    dtype: torch.dtype = torch.float32
    """What feature rows are cast to, once they are standardised in float64."""

    def __call__(self, x: Tensor) -> Tensor:
        image = x.ndim == 4
        if image:
            x = self._recoloured(self._resized(x))
        if self.range != 1:
            x = x * self.range
        if self.mean != (0,):
            x = x - _per_channel(self.mean, x)
        if self.std != (1,):
            x = x / _per_channel(self.std, x)
        if not image:
            x = x.to(self.dtype)
        elif self.layout == "nhwc":
            x = x.permute(0, 2, 3, 1)
        return x if self.shape is None else x.reshape(-1, *self.shape)

    def with_options(self, spec: ModelSpec) -> "Preprocess":
        """These defaults, overridden by what the user set."""
        keys = ("range", "mean", "std", "channels", "layout", "size")
        changes = {key: value for key, value in spec.options.items() if key in keys}
        if spec.size:
            changes["crop"] = None
        if spec.scaler:
            if spec.mean or spec.std:
                raise ModelError("scaler= gives the mean and std. Drop it, or drop mean= and std=.")
            changes["mean"], changes["std"] = _read_scaler(spec.scaler)
        return replace(self, **changes)

    def _resized(self, x: Tensor) -> Tensor:
        if self.size is None and self.crop is None:
            return x
        height, width = x.shape[2:]
        size = self.size or (height, width)
        if isinstance(size, int):
            size = (size * height // min(height, width), size * width // min(height, width))
        crop = self.crop or size
        if size == crop == (height, width):
            return x
        rows = _resampling(height, size[0], crop[0], self.resample, x.dtype, x.device)
        columns = _resampling(width, size[1], crop[1], self.resample, x.dtype, x.device)
        x = x @ columns.T
        if self.resample == "bicubic":  # It overshoots, and image libraries clip after each pass.
            return (rows @ x.clamp(0, 1)).clamp(0, 1)
        return rows @ x

    def _recoloured(self, x: Tensor) -> Tensor:
        if self.channels is None:
            return x
        if x.shape[1] == 1:
            return x if self.channels == "gray" else x.repeat(1, 3, 1, 1)
        if self.channels == "gray":
            return (x * _per_channel(LUMA, x)).sum(1, keepdim=True)
        return x.flip(1) if self.channels == "bgr" else x


def _per_channel(values: tuple[float, ...], x: Tensor) -> Tensor:
    if len(values) not in (1, x.shape[1]):
        unit = "channel" if x.ndim == 4 else "feature"
        raise ModelError(
            f"Its mean or std has {len(values)} values, but the inputs have {x.shape[1]} "
            f"{unit}(s). Give one value, or one per {unit}."
        )
    return _constant(values, x.ndim, x.dtype, x.device)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _constant(
    values: tuple[float, ...], ndim: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device).view(-1, *[1] * (ndim - 2))


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _resampling(
    old: int, new: int, kept: int, mode: str, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The (kept, old) matrix that resizes one axis and keeps its centre.

    Unlike `interpolate`, a product with it has a backward pass that is deterministic on a GPU.
    """
    identity = torch.eye(old, dtype=torch.float64)[None, None]
    matrix = functional.interpolate(identity, (new, old), mode=mode, antialias=True)[0, 0]
    start = (new - kept) // 2
    return functional.pad(matrix, (0, 0, -start, start + kept - new)).to(device, dtype)


def _read_scaler(path: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            mean, std = (tuple(map(float, arrays[key].ravel())) for key in ("mean", "std"))
    except Exception as error:
        raise ModelError(
            f"The scaler {path} cannot be read ({error}). Write it with "
            "numpy.savez(FILE, mean=scaler.mean_, std=scaler.scale_)."
        ) from error
    if not all(map(math.isfinite, mean + std)) or min(std, default=0) <= 0:
        raise ModelError(
            f"The scaler {path} has a value that is not finite, or a std that is not positive. "
            "Set the std of a constant feature to 1."
        )
    return mean, std
