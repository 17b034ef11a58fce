"""Pictures of 8-bit pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.spaces.base import LEVELS, PLAIN, Alternative, Space, units
from deepxplore_py.spaces.preprocess import Preprocess, Window

_ANY: list[dict[str, Any]] = [{"range": 1.0}, {"range": 255.0}, {"mean": (0.5,), "std": (0.5,)}]
_GRAY: list[dict[str, Any]] = [{"mean": (0.1307,), "std": (0.3081,)}]
_COLOUR: list[dict[str, Any]] = [
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.2435, 0.2616)},
    {"range": 255.0, "mean": (103.939, 116.779, 123.68), "channels": "bgr"},
]


@dataclass(frozen=True, kw_only=True)
class Images(Space):
    """Stored images are (N, H, W, C), and raw ones (N, C, H, W)."""

    kind = "image"
    plural = "images"
    unit = "pixel units of 0 to 1"
    default_constraints = ("lighting", "occlusion", "blackout")
    model_options = frozenset(
        {"size", "crop", "fit", "like", "channels", "layout", "decode", "anchors"}
    )
    bounds = (0.0, 1.0)
    step = 1 / LEVELS
    dtype = np.uint8
    paper = (1.0, 10.0)

    @classmethod
    def of(cls, x: np.ndarray) -> "Images":
        """The space of some stored images."""
        return cls(shape=(x.shape[3], *x.shape[1:3]))

    def __str__(self) -> str:
        return "{1}x{2} images with {0} channel(s)".format(*self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape[1:], self.shape[0])

    @property
    def suffix(self) -> str:
        return ".png" if self.shape[0] in (1, 3) else ".npz"

    def batch(self, x: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        return torch.from_numpy(x.transpose(0, 3, 1, 2).copy()).to(device)

    def stored(self, x: Tensor) -> np.ndarray:
        return x.permute(0, 2, 3, 1).cpu().numpy()

    def sizes(self, seeds: Tensor, x: Tensor) -> dict[str, Tensor]:
        sizes = super().sizes(seeds, x)
        pixels = (x != seeds).any(1).flatten(1).sum(1)
        return {"linf": sizes["linf"] / LEVELS, "l2": sizes["l2"] / LEVELS, "l0": pixels}

    def unlike(self, x: Tensor) -> Tensor:
        """Noise, and the negatives."""
        random = torch.Generator().manual_seed(0)
        noise = torch.randint(LEVELS + 1, x.shape, generator=random, dtype=torch.uint8)
        return torch.cat([units(noise).to(x.device), 1 - x])

    def arrangements(self, wanted: Preprocess, *, free_layout: bool) -> list[Preprocess]:
        plain = [wanted, wanted.transposed()] if free_layout else [wanted]
        if self.shape[0] > 1 or wanted.channels is not None:
            return plain
        coloured = [replace(preprocess, channels="rgb") for preprocess in plain]
        return coloured if 3 in (len(wanted.mean), len(wanted.std)) else plain + coloured

    def remedies(self, declared: tuple[int | None, ...]) -> list[dict[str, Any]]:
        sides = [n for n in declared if n and n > 4]
        sizes = [tuple(sides)] if len(sides) == 2 else [(n, n) for n in (28, 32, 224)]
        changes: list[dict[str, Any]] = [{"channels": "gray"}, *({"size": size} for size in sizes)]
        return changes + [{"size": size, "channels": "gray"} for size in sizes]

    def alternatives(self, now: Preprocess, x: Tensor) -> Iterator[Alternative]:
        colour = now.channels != "gray" and (self.shape[0] == 3 or now.channels is not None)
        orders: list[dict[str, Any]] = [{}]
        if colour and self.shape[0] == 3:
            orders.append({"channels": "rgb" if now.channels == "bgr" else "bgr"})
            if now.shape:  # A flat input does not show in which order it was flattened.
                orders.append({"layout": now.transposed().layout})
        yield from ((order, order) for order in orders[1:])
        for order in orders:
            for scaling in _ANY + (_COLOUR if colour else _GRAY):
                yield scaling | order, PLAIN | scaling | order

    def view(self, preprocess: Preprocess) -> str:
        size, frame = preprocess.geometry(*self.shape[1:])
        share = min(frame[0] / size[0], 1) * min(frame[1] / size[1], 1)
        return "all" if share > 0.99 else f"the central {share:.0%}"

    def window(self, preprocess: Preprocess) -> Window:
        return preprocess.window(*self.shape[1:])

    def picture(self, x: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
        return x[..., :3] if x.shape[2] >= 3 else x[..., :1]
