"""Models with suppression inside, which list the boxes that are left, each with one class."""

import re

import torch
from torch import Tensor

from deepxplore_py.tasks.decoders.base import (
    LARGEST_SHARE,
    Decode,
    Outputs,
    are_corners,
    are_shares,
    table,
    turned,
)

MOST_CLASSES = 4096
FEWEST = 10
"""A shorter table need not be a list of boxes."""
_COLUMNS = {6: [(0, 4, 5)], 7: [(1, 6, 5), (3, 2, 1)]}
"""By a table's width, where its box, score and class may be: as YOLOv10 and Ultralytics have
them; as YOLOv7 has; and as Caffe and OpenVINO have."""
_TENSORFLOW = re.compile("detection_boxes|TFLite_Detection_PostProcess")


def listed(outputs: Outputs, *, y_first: bool) -> Decode | None:
    return _in_several(outputs, y_first=y_first) or _in_one(outputs, y_first=y_first)


def _in_one(outputs: Outputs, *, y_first: bool) -> Decode | None:
    for position, rows in outputs.tables():
        if not outputs.named and (y_first or rows.shape[1] < FEWEST):
            return None
        ways = [
            (box, score, label)
            for box, score, label in _COLUMNS.get(rows.shape[2], ())
            if _are_scores(rows[..., score])
            and _are_whole(rows[..., label])
            and are_corners(rows[..., box : box + 4][rows[..., score] > 0])
        ]
        if len(ways) != 1:
            continue

        def decode(*parts: Tensor, at: int = position, way: tuple[int, ...] = ways[0]) -> tuple:
            rows, (box, score, label) = table(parts[at]), way
            boxes = rows[..., box : box + 4]
            return _spread(outputs, boxes, rows[..., score], rows[..., label], y_first=y_first)

        return decode
    return None


def _in_several(outputs: Outputs, *, y_first: bool) -> Decode | None:
    names, seen = list(outputs.parts), list(outputs.parts.values())
    found = []
    for box, boxes in outputs.tables():
        columns = [i for i, part in enumerate(seen) if part[0].numel() == boxes.shape[1]]
        scores = [i for i in columns if "score" in names[i].lower()]
        scores = scores or [i for i in columns if _are_scores(seen[i])]
        labels = [i for i in columns if i not in scores and _are_whole(seen[i])]
        labels = [i for i in labels if re.search("class|label", names[i].lower())] or labels
        if boxes.shape[2] == 4 and len(scores) == len(labels) == 1:
            found.append((box, scores[0], labels[0]))
    if len(found) != 1:
        return None
    ((box, scored, labelled),) = found
    # Shares of the input come in both orders, and only TensorFlow's names tell them apart.
    evident = True if _TENSORFLOW.search(names[box]) else None
    if seen[box].max() > LARGEST_SHARE or names == ["boxes", "scores", "labels"]:
        evident = bool(evident)
    if not outputs.named and evident not in (y_first, None):
        return None
    counts = [i for i, part in enumerate(seen) if part[0].numel() == 1 and i != labelled]
    counts = [i for i in counts if _are_whole(seen[i])]

    def decode(*parts: Tensor) -> tuple[Tensor, Tensor]:
        score, label = parts[scored].flatten(1), parts[labelled].flatten(1)
        if len(counts) == 1:  # What follows the last box may be anything.
            places = torch.arange(score.shape[1], device=score.device)
            score = score * (places < parts[counts[0]].reshape(-1, 1))
        return _spread(outputs, table(parts[box]), score, label, y_first=y_first)

    return decode


def _are_whole(values: Tensor) -> bool:
    return torch.equal(values, values.round())


def _are_scores(values: Tensor) -> bool:
    """Some pad their lists with -1."""
    return are_shares(values.where(values != -1, 0)) and not _are_whole(values)


def _spread(
    outputs: Outputs, boxes: Tensor, score: Tensor, label: Tensor, *, y_first: bool
) -> tuple[Tensor, Tensor]:
    """Each box with its score in the column of its class."""
    score = score.clamp_min(0) * (label >= 0)
    boxes = (turned(boxes) if y_first else boxes) * (score > 0)[..., None]
    # For each input, since those by which the layout was told may have had no boxes.
    in_pixels = boxes.amax((1, 2), keepdim=True) > LARGEST_SHARE
    label = (label * (score > 0)).long().clamp(0, MOST_CLASSES - 1)
    scores = score.new_zeros(*score.shape, int(label.max()) + 1)
    return (
        torch.where(in_pixels, boxes / outputs.extent(boxes), boxes),
        scores.scatter(2, label[..., None], score[..., None]),
    )
