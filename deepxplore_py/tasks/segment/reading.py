"""From a segmenter's map to its scores in the shared frame.

Scores are (N, 2, ranks, H, W): the log-probabilities of each pixel's few likeliest classes, and
then those classes. Any other class is taken to be as likely as the last of them, which can hide a
disagreement but never make one. One more rank has the least likely class's log-probability.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.spaces.preprocess import Window
from deepxplore_py.tasks.reading import Evidence, Reading

RANKS = 3
NEVER = math.log(1e-30)
"""The log-probability of a class that a model rules out."""
COARSEST = 32
"""The most pixels that one place of a map may stand for, along a side."""


class Grid(NamedTuple):
    """How a model's outputs lie over its input."""

    size: tuple[int, int]
    channels: int
    channels_first: bool

    def maps(self, outputs: Tensor) -> Tensor:
        """(N, values) as (N, channels, H, W)."""
        if self.channels_first:
            return outputs.reshape(len(outputs), self.channels, *self.size)
        return outputs.reshape(len(outputs), *self.size, self.channels).permute(0, 3, 1, 2)


def grid_of(evidence: Evidence) -> Grid | None:
    """The finest map over the network's input that the outputs can be."""
    if evidence.window is None or len(evidence.parts) > 1:
        return None
    (height, width), shape = evidence.window.size, [n for n in evidence.shape if n > 1]
    grids = []
    for sides, rest, first in (
        (shape[-2:], shape[:-2], True),
        (shape[:2], shape[2:], False),
        ([height, width] if shape[-1:] == [height * width] else [], shape[:-1], True),
        ([height, width] if shape[:1] == [height * width] else [], shape[1:], False),
    ):
        if len(sides) == 2 and len(rest) < 2 and height <= COARSEST * sides[0] <= 64 * height:
            stride = height / sides[0]
            if abs(width / stride - sides[1]) < 1.5:
                grids.append(Grid((sides[0], sides[1]), math.prod(rest), first))
    return max(grids, key=lambda grid: math.prod(grid.size), default=None)


def form_of(evidence: Evidence, grid: Grid) -> str:
    """Whether a map holds "labels", "probabilities", "sigmoids" or "logits"."""
    values, summed = evidence.outputs, grid.maps(evidence.outputs).sum(1)
    whole = torch.equal(values, values.round()) and values.min() >= 0
    # A quantised probability may well be 0 at every pixel that it has met so far.
    if grid.channels == 1 and whole and not (evidence.stated or evidence.step or evidence.ending):
        return "labels"
    # Cropping or resizing after a sigmoid hides it, and logits do not all stay within 0..1.
    if not (evidence.squashed or (evidence.bounded and not evidence.stated)):
        return "logits"
    slack = 1e-2 + min(0.5, evidence.step * grid.channels / 2)
    shared = grid.channels == 1 or (summed - 1).abs().max() <= slack
    return "probabilities" if shared else "sigmoids"


@dataclass(frozen=True, kw_only=True)
class Maps(Reading):
    grid: Grid
    window: Window

    def arranged(self, outputs: Tensor) -> Tensor:
        return outputs

    def scores(self, outputs: Tensor) -> Tensor:
        return self._scores(outputs, self.kind)

    def guide(self, inner: Tensor) -> Tensor:
        if self.ending == "sigmoid" and self.kind in ("probabilities", "sigmoids"):
            return self._scores(inner, "logits")
        return super().guide(inner)

    def _scores(self, outputs: Tensor, kind: str) -> Tensor:
        if not len(outputs):
            return self._scores(outputs.new_zeros(1, outputs.shape[1]), kind)[:0]
        # One at a time, since all classes at the frame's size take much room.
        parts = [self._ranked(self.grid.maps(row), kind) for row in outputs.split(1)]
        return torch.cat(parts).masked_fill(outputs[:, 0].isnan().view(-1, 1, 1, 1, 1), torch.nan)

    def _ranked(self, maps: Tensor, kind: str) -> Tensor:
        maps, seen = self._in_frame(maps, "nearest" if kind == "labels" else "bilinear")
        if kind == "labels":
            labels = torch.cat(
                [maps.detach().nan_to_num().round(), torch.full_like(maps, -1).repeat(1, 2, 1, 1)],
                1,
            )
            logs = maps.new_tensor([0, NEVER, NEVER]).view(3, 1, 1).expand_as(labels)
        else:
            logs, labels = _likeliest(_log_probabilities(maps, kind))
        if self.order is not None:
            places = torch.tensor([*torch.tensor(self.order).argsort().tolist(), -1]).to(maps)
            labels = places[labels.long().clamp_max(len(self.order))]
        if seen is not None:  # It has no word on what it does not see.
            logs, labels = logs.where(seen, NEVER), labels.where(seen, -1)
        return torch.stack([logs, labels.to(logs.dtype)], 1)

    def _in_frame(self, maps: Tensor, mode: str) -> tuple[Tensor, Tensor | None]:
        """The maps at each pixel of the frame, and which of those the network sees, if not all."""
        left, top, right, bottom = box = self.window.box
        if box == (0, 0, 1, 1) and maps.shape[2:] == self.window.frame:
            return maps, None
        down, across = (
            ((torch.arange(count).to(maps) + 0.5) / count - low) / (high - low) * 2 - 1
            for count, low, high in zip(
                self.window.frame, (top, left), (bottom, right), strict=True
            )
        )
        places = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2)[None]
        seen = (places.abs() <= 1).all(3)[:, None]
        maps = functional.grid_sample(maps, places, mode, "border", align_corners=False)
        return maps, None if seen.all() else seen


def _log_probabilities(maps: Tensor, kind: str) -> Tensor:
    if maps.shape[1] == 1:
        other = torch.zeros_like(maps) if kind == "logits" else 1 - maps
        maps = torch.cat([other, maps], 1)
    if kind == "probabilities":
        return maps.clamp_min(1e-30).log()
    return (maps.logit(1e-7) if kind == "sigmoids" else maps).log_softmax(1).clamp_min(NEVER)


def _likeliest(logs: Tensor) -> tuple[Tensor, Tensor]:
    """`topk` over the classes, which for a few of many pixels is quicker so."""
    left, labels = logs.detach().clone(), []
    for _ in range(min(RANKS, logs.shape[1])):
        labels.append(left.max(1, keepdim=True).indices)
        left.scatter_(1, labels[-1], -math.inf)
    ranked = torch.cat(labels, 1)
    least = logs.detach().amin(1, keepdim=True)
    return torch.cat([logs.gather(1, ranked), least], 1), functional.pad(
        ranked, (0,) * 5 + (1,), value=-1
    )
