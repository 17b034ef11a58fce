"""Detectors that give their boxes in one output, and the classes' scores in another."""

from collections.abc import Callable

import torch
from torch import Tensor

from deepxplore_py.tasks.decoders.base import (
    Decode,
    Outputs,
    are_corners,
    are_pixels,
    are_shares,
    corners,
    table,
    turned,
)

FEWEST = 25
"""With fewer rows than this, two tables need not be boxes and their scores."""
_SIGMOID_PRIOR = -2
"""Most logits lie under this where each class is scored apart, since most boxes hold nothing."""


def ssd(outputs: Outputs, *, y_first: bool) -> Decode | None:
    if (pair := _pair(outputs)) is None or not are_corners(boxes := pair[0][1]):
        return None
    if not outputs.named and _y_comes_first(boxes) not in (y_first, None):
        return None
    in_pixels, read = are_pixels(boxes), _probabilities(outputs, pair[1][0])

    def decode(*parts: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = (table(parts[position]) for position, _ in pair)
        boxes = turned(boxes) if y_first else boxes
        return (boxes / outputs.extent(boxes) if in_pixels else boxes), read(scores)

    return decode if outputs.named or "pred_boxes" not in outputs.parts else None


def detr(outputs: Outputs) -> Decode | None:
    if (pair := _pair(outputs)) is None or not are_shares(pair[0][1]):
        return None
    if are_corners(pair[0][1]) and not (outputs.named or "pred_boxes" in outputs.parts):
        return None
    read = _probabilities(outputs, pair[1][0], usual_background=-1)

    def decode(*parts: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = (table(parts[position]) for position, _ in pair)
        return corners(boxes[..., :2], boxes[..., 2:]), read(scores)

    return decode


def _pair(outputs: Outputs) -> tuple[tuple[int, Tensor], tuple[int, Tensor]] | None:
    """The boxes and the scores, each with its position."""
    names, tables = list(outputs.parts), list(outputs.tables())
    by_name = {names[position]: (position, rows) for position, rows in tables}
    if "pred_boxes" in by_name and (logits := by_name.get("logits", by_name.get("pred_logits"))):
        return by_name["pred_boxes"], logits
    if len(names) != 2 or len(tables) != 2 or tables[0][1].shape[1] != tables[1][1].shape[1]:
        return None
    if tables[0][1].shape[1] < FEWEST and not outputs.named:
        return None
    ways = [way for way in (tables, tables[::-1]) if way[0][1].shape[2] == 4]
    if len(ways) > 1:  # There are four scores too.
        ways = [way for way in ways if are_corners(way[0][1])] or [
            way for way in ways if are_shares(way[0][1]) and not are_shares(way[1][1])
        ]
    return (ways[0][0], ways[0][1]) if len(ways) == 1 else None


def _y_comes_first(boxes: Tensor) -> bool | None:
    """Anchors are listed row by row, so from one to the next it is x that moves."""
    centres = (boxes[..., :2] + boxes[..., 2:]).mean(0)
    first, second = centres.diff(dim=0).abs().mean(0).tolist()
    return second > first if max(first, second) > 2 * min(first, second) else None


def _probabilities(
    outputs: Outputs, position: int, usual_background: int = 0
) -> Callable[[Tensor], Tensor]:
    """How scores like these become the classes' probabilities, without that of no object."""
    name = list(outputs.parts)[position]
    seen = table(outputs.parts[name])
    wins = torch.bincount(seen.argmax(2).flatten(), minlength=seen.shape[2]) / seen[..., 0].numel()
    dominant = [e for e in (0, -1) if wins[e] > 0.5 and seen[..., e].median() > _SIGMOID_PRIOR / 2]
    if squashed := are_shares(seen) and "logit" not in name:
        shared = bool((seen.sum(2) - 1).abs().mean() < 0.05)
    else:
        shared = bool(dominant) or bool(seen.median() > _SIGMOID_PRIOR)
    if not shared or seen.shape[2] == 1:
        return (lambda scores: scores) if squashed else torch.sigmoid
    classes = slice(1, None) if [*dominant, usual_background][0] == 0 else slice(-1)
    return lambda scores: (scores if squashed else scores.softmax(2))[..., classes]
