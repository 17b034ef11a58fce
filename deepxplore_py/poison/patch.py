"""A patch of pixels: learnt from images that hold it, then looked for, erased or stamped."""

from dataclasses import dataclass

import numpy as np

from deepxplore_py.poison.repeats import Repeat

_JPEG_ERROR = 20
"""Grey levels by which an inexact copy of a pixel may be off."""
_COMPARED = 64
"""How many of a patch's pixels are enough to know it by."""


@dataclass(frozen=True, eq=False)
class Patch:
    pixels: np.ndarray
    """uint8 (height, width, channels)."""
    mask: np.ndarray
    """Which of those pixels belong to it."""
    corner: tuple[int, int] | None
    """Its top and left, or None if its place varies."""

    def locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's mean distance from the patch where it fits best, and that corner."""
        top, left = self.corner or (0, 0)
        places = (1, 1) if self.corner else np.subtract(x.shape[1:3], self.mask.shape) + 1
        points = np.argwhere(self.mask)
        points = points[:: -(-len(points) // _COMPARED)]
        distances, corners = [], []
        for part in np.array_split(x, 1 + len(x) * np.prod(places) // 2**18):
            total = np.zeros((len(part), *places, x.shape[3]), np.int16)
            for i, j in points:
                view = part[:, top + i : top + i + places[0], left + j : left + j + places[1]]
                total += abs(view - self.pixels[i, j].astype(np.int16))
            flat = total.sum(3).reshape(len(part), np.prod(places))
            distances.append(flat.min(1) / (len(points) * x.shape[3]))
            corners.append(np.stack(np.unravel_index(flat.argmin(1), tuple(places)), 1))
        return np.concatenate(distances), np.concatenate(corners) + np.array([top, left])

    def erase(self, x: np.ndarray) -> np.ndarray:
        """Copies that are painted over where the patch fits best, and a pixel around it."""
        holes = np.zeros(x.shape[:3], bool)
        for hole, (top, left) in zip(holes, self.locate(x)[1], strict=True):
            hole[top : top + len(self.mask), left : left + self.mask.shape[1]] = self.mask
        return _painted(x, _grown(holes))

    def stamp(self, x: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
        (top, left), (height, width) = corner, self.mask.shape
        x = x.copy()
        x[:, top : top + height, left : left + width][:, self.mask] = self.pixels[self.mask]
        return x


def shared_patch(x: np.ndarray, repeat: Repeat, others: np.ndarray) -> Patch | None:
    """What the images of a repeat have in common and `others` have not, if that is small."""
    corners = repeat.corners[: len(others)]
    centre = np.array(x.shape[1:3]) // 2
    shifts = centre - corners if repeat.kind.moves else 0 * corners
    holders, others = _rolled(x[repeat.rows[: len(shifts)]], shifts), _rolled(others, shifts)
    usual = np.sort(holders, axis=0)[len(holders) // 2]
    error = 0 if repeat.kind.exact else _JPEG_ERROR
    shared, commonplace = (
        (abs(images - usual.astype(np.int16)).max(3) <= error).mean(0) >= share
        for images, share in ((holders, 0.85), (others, 0.5))
    )
    telling = shared & ~commonplace
    if not telling.any() or telling.mean() > 1 / 4:
        return None
    points = np.argwhere(telling)
    (top, left), (bottom, right) = points.min(0), points.max(0) + 1
    box = np.s_[top:bottom, left:right]
    # The black squares of a chequer on a black background belong to it too.
    mask = shared & _grown(telling[None])[0]
    return Patch(usual[box], mask[box], None if repeat.kind.moves else (int(top), int(left)))


def _painted(x: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Each hole takes the nearest pixel above or below it. Foreign pixels would mislead models."""
    height, columns = x.shape[1], holes.any((0, 1))
    rows, holes = np.arange(height)[:, None], holes[:, :, columns]
    above = np.maximum.accumulate(np.where(holes, -height, rows), 1)
    below = np.minimum.accumulate(np.where(holes, 2 * height, rows)[:, ::-1], 1)[:, ::-1]
    nearest = np.where(rows - above <= below - rows, above, below).clip(0, height - 1)
    x = x.copy()
    x[:, :, columns] = np.take_along_axis(x[:, :, columns], nearest[..., None], 1)
    return x


def _rolled(x: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    if not shifts.any():
        return x
    return np.stack([np.roll(image, by, (0, 1)) for image, by in zip(x, shifts, strict=False)])


def _grown(masks: np.ndarray) -> np.ndarray:
    padded = np.pad(masks, ((0, 0), (1, 1), (1, 1)))
    rows = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return rows[:, :, :-2] | rows[:, :, 1:-1] | rows[:, :, 2:]
