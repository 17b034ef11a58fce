"""From the shared input space to the tensor that one network takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from deepxplore_py.errors import ModelError

LUMA = (0.299, 0.587, 0.114)
LETTERBOX = 114 / 255
"""The grey of the bars, as YOLO models are trained with."""


class Window(NamedTuple):
    """Where a network's input lies in an image."""

    frame: tuple[int, int]
    """The image's height and width."""
    size: tuple[int, int]
    """Those of the network's input."""
    box: tuple[float, float, float, float]
    """Its left, top, right and bottom, as shares of the image. Bars lie beyond 0..1."""


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """Resize, crop, convert colours, scale, normalise and arrange, in that order."""

    size: tuple[int, int] | int | None = None
    """Height and width, or the length of the shorter side."""
    fit: str = "stretch"
    """How a picture of another shape meets a height and width: stretch, cover or letterbox."""
    corner: bool = False
    """Whether a letterboxed picture lies at the top left, and not in the middle."""
    resample: str = "bilinear"
    crop: tuple[int, int] | None = None
    channels: str | None = None
    range: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    layout: str = "nchw"
    """Whether the channels come first (nchw) or last (nhwc)."""
    shape: tuple[int, ...] | None = None
    """What each input is finally reshaped to, for a network that takes (784,) or (28, 28)."""
    dtype: torch.dtype = torch.float32
    """What float64 values are cast to, once they are standardised."""

    def __call__(self, x: Tensor) -> Tensor:
        x = self._recoloured(self._resized(x))
        if self.range != 1:
            x = x * self.range
        if self.mean != (0,):
            x = x - _per_channel(self.mean, x)
        if self.std != (1,):
            x = x / _per_channel(self.std, x)
        if x.dtype == torch.float64:
            x = x.to(self.dtype)
        if self.layout == "nhwc" and x.ndim > 2:
            x = x.permute(0, *range(2, x.ndim), 1)
        return x if self.shape is None else x.reshape(-1, *self.shape)

    def transposed(self) -> "Preprocess":
        return replace(self, layout="nhwc" if self.layout == "nchw" else "nchw")

    def with_options(self, options: Mapping[str, Any]) -> "Preprocess":
        """These defaults, overridden by the options of a MODEL."""
        keys = ("range", "mean", "std", "channels", "layout", "size", "crop", "fit")
        changes = {key: value for key, value in options.items() if key in keys}
        if "size" in options:  # A size and a crop together are how torchvision's presets read.
            changes = {"crop": None, "fit": "cover" if "crop" in options else "stretch"} | changes
        elif "fit" in options and not isinstance(self.size, tuple):
            raise ModelError("fit= says how images meet a size. Give size= too.")
        if "scaler" in options:
            if "mean" in options or "std" in options:
                raise ModelError("scaler= gives the mean and std. Drop it, or drop mean= and std=.")
            changes["mean"], changes["std"] = _read_scaler(options["scaler"])
        return replace(self, **changes)

    def geometry(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """What an image is resized to, and the frame about its centre that the network sees."""
        size = self.size or (height, width)
        if isinstance(size, int):
            size = (size * height // min(height, width), size * width // min(height, width))
        elif self.fit != "stretch":
            by_height = (size[0] * width >= size[1] * height) == (self.fit == "cover")
            new, old = (size[0], height) if by_height else (size[1], width)
            # torchvision cuts the longer side short, and YOLO's letterbox rounds it.
            whole = int if self.fit == "cover" else round
            rows, columns = (max(whole(side * new / old), 1) for side in (height, width))
            return (rows, columns), self.crop or size
        return size, self.crop or size

    def window(self, height: int, width: int) -> Window:
        size, frame = self.geometry(height, width)
        top, left = self._starts(height, width)
        box = left / size[1], top / size[0], (left + frame[1]) / size[1], (top + frame[0]) / size[0]
        return Window((height, width), frame, box)

    def _starts(self, height: int, width: int) -> list[int]:
        """The first row and column of the resized image that the network sees."""
        size, frame = self.geometry(height, width)
        boxed = (
            replace(self, crop=None).geometry(height, width)[1] if self.fit == "letterbox" else size
        )
        # An odd pixel is cut from the far side, or added there. A crop is of the bars too.
        return [
            (0 if self.corner else int((new - whole) / 2)) + int((whole - kept) / 2)
            for new, whole, kept in zip(size, boxed, frame, strict=True)
        ]

    def _resized(self, x: Tensor) -> Tensor:
        if self.size is None and self.crop is None:
            return x
        height, width = x.shape[2:]
        size, frame = self.geometry(height, width)
        if size == frame == (height, width):
            return x
        if self.fit == "letterbox" and self.crop:  # The crop is of the picture with its bars.
            boxed = replace(self, crop=None)._resized(x)
            return Preprocess(crop=self.crop)._resized(boxed)
        top, left = self._starts(height, width)
        rows = _resampling(height, size[0], top, frame[0], self.resample, x.dtype, x.device)
        columns = _resampling(width, size[1], left, frame[1], self.resample, x.dtype, x.device)
        x = x @ columns.T
        # Bicubic overshoots, and image libraries clip after each pass.
        x = (rows @ x.clamp(0, 1)).clamp(0, 1) if self.resample == "bicubic" else rows @ x
        if self.fit == "letterbox":
            x = x + LETTERBOX * ~(rows.any(1)[:, None] & columns.any(1))
        return x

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
        unit = "channel" if x.ndim > 2 else "feature"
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
    old: int, new: int, start: int, kept: int, mode: str, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The (kept, old) matrix that resizes one axis and keeps a part of it.

    Unlike `interpolate`, a product with it has a backward pass that is deterministic on a GPU.
    """
    identity = torch.eye(old, dtype=torch.float64)
    if mode == "nearest":  # Torch breaks its ties otherwise than Pillow does.
        places = Image.fromarray(np.arange(old, dtype=np.int32)[None])
        matrix = identity[np.array(places.resize((new, 1), Image.Resampling.NEAREST))[0]]
    else:
        matrix = functional.interpolate(identity[None, None], (new, old), mode=mode, antialias=True)
        matrix = matrix[0, 0]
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
