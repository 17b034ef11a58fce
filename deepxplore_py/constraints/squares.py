"""Rectangles of one size on an image. A *place* numbers a top left corner, row by row."""

import torch
from torch import Tensor

from deepxplore_py.constraints.base import Rng


class Squares:
    def __init__(self, size: tuple[int, int], image: tuple[int, ...]) -> None:
        self.height, self.width = size
        self.image = image
        self.rows, self.columns = image[0] - self.height + 1, image[1] - self.width + 1
        self.places = self.rows * self.columns
        self._offsets = (
            torch.arange(self.height)[:, None] * image[1] + torch.arange(self.width)
        ).flatten()
        self._down, self._across = _windows(image[0], self.height), _windows(image[1], self.width)

    def corner(self, place: int) -> list[int]:
        return list(divmod(place, self.columns))

    def _index(self, places: Tensor, x: Tensor) -> Tensor:
        first = places + places // self.columns * (self.width - 1)
        return (first[:, None] + self._offsets.to(x.device))[:, None].expand(-1, x.shape[1], -1)

    def cut(self, x: Tensor, places: Tensor) -> Tensor:
        """The (N, C, pixels) contents of one square of each image."""
        return x.flatten(2).gather(2, self._index(places, x))

    def paste(self, x: Tensor, places: Tensor, contents: Tensor | int) -> Tensor:
        return x.flatten(2).scatter(2, self._index(places, x), contents).view(x.shape)

    def mask(self, places: Tensor) -> Tensor:
        """The (N, 1, H, W) union of each row's squares. Negative places stand for no square."""
        down = torch.arange(self.image[0], device=places.device) - places[..., None] // self.columns
        across = (
            torch.arange(self.image[1], device=places.device) - places[..., None] % self.columns
        )
        in_rows = (down >= 0) & (down < self.height) & (places[..., None] >= 0)
        in_columns = (across >= 0) & (across < self.width)
        return (in_rows.float().mT @ in_columns.float() > 0)[:, None]

    def best(self, gain: Tensor, count: int, rng: Rng | None) -> Tensor:
        """The (N, count) places that hold most of a per-pixel gain, shaken up if `rng` is given."""
        # Two band matrices sum every window many times faster than a stride-1 pooling does.
        down, across = self._down.to(gain.device), self._across.to(gain.device)
        total = down @ (gain.sum(1) @ across.T)
        if rng:
            total *= rng.uniform(len(gain), self.rows, 1) + 0.25
            total *= rng.uniform(len(gain), 1, self.columns) + 0.25
        picks = [total.flatten(1).argmax(1)]
        while len(picks) < count:
            # Neighbours of a pick would be much the same candidate again.
            row, column = picks[-1] // self.columns, picks[-1] % self.columns
            near_rows = _near(row, self.rows, self.height)
            near_columns = _near(column, self.columns, self.width)
            total.masked_fill_(near_rows[:, :, None] & near_columns[:, None], -torch.inf)
            picks.append(total.flatten(1).argmax(1))
        return torch.stack(picks, 1)


def _windows(length: int, size: int) -> Tensor:
    offset = torch.arange(length) - torch.arange(length - size + 1)[:, None]
    return ((offset >= 0) & (offset < size)).float()


def _near(centre: Tensor, length: int, size: int) -> Tensor:
    return (torch.arange(length, device=centre.device) - centre[:, None]).abs() <= (size - 1) // 2
