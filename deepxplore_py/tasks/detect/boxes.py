"""A detector's scores: its best pairs of a box and a class, before suppression.

They are (N, rows, 8), best first. The last row stands for all pairs that are left out, and has the
highest score that any of those can have. So leaving them out can hide a finding, but not make one.
Objects, be they reported or true, are rows of the same first six columns.
"""

import torch
from torch import Tensor
from torch.nn import functional

BOX, SCORE, CLASS = slice(4), 4, 5
BEST = 6
"""1 if the class is its box's best. Only such a pair can be reported."""
LISTED = 7
"""1 if the model gives only what its own suppression left."""

KEPT = 1000
SUPPRESSION = 0.45
"""The overlap above which a better box of its class suppresses a box."""
MATCH = 0.5
"""The overlap from which two boxes are of one object."""
LISTED_MATCH = 0.3
"""A listed box that overlaps an object by this much may have suppressed that object's own."""
_FAR = 100.0


def best_pairs(boxes: Tensor, scores: Tensor, *, listed: bool) -> Tensor:
    """From (N, A, 4) boxes and their (N, A, classes) scores."""
    count, classes = scores.shape[1:]
    top = scores.detach().amax(2)
    anchors = top.topk(min(count, KEPT)).indices  # The best pairs are all among the best boxes.
    near = scores.take_along_dim(anchors[..., None], 1).flatten(1)
    score, pair = near.topk(min(count if listed else count * classes, KEPT))
    anchor = anchors.gather(1, pair // classes)
    columns = [
        score,
        (pair % classes).where(score > 0, -1),
        score >= top.gather(1, anchor),
        torch.full_like(score, listed),
    ]
    places = boxes.detach().take_along_dim(anchor[..., None], 1).nan_to_num().clamp(-_FAR, _FAR)
    rows = torch.cat([places, torch.stack([c.to(score.dtype) for c in columns], 2)], 2)
    rest = rows.new_zeros(len(rows), 1, rows.shape[2])
    rest[..., CLASS], rest[..., LISTED] = -1, listed
    if listed:  # Whatever it dropped scored less than all that it lists.
        rest[:, 0, SCORE] = score.detach().where(score > 0, 1).amin(1)
    elif count * classes > KEPT:
        rest[:, 0, SCORE] = score[:, -1]
    return torch.cat([rows, rest], 1)


def area(rows: Tensor) -> Tensor:
    return (rows[..., 2] - rows[..., 0]).clamp_min(0) * (rows[..., 3] - rows[..., 1]).clamp_min(0)


def overlaps(a: Tensor, b: Tensor) -> Tensor:
    """(..., A, B): each pair's intersection over union."""
    a, b = a.detach()[..., :, None, :], b.detach()[..., None, :, :]
    width, height = (
        (a[..., i + 2].minimum(b[..., i + 2]) - a[..., i].maximum(b[..., i])).clamp_min_(0)
        for i in (0, 1)
    )
    shared = width * height
    return shared / (area(a) + area(b) - shared).clamp_min(1e-12)


def same_class_overlaps(a: Tensor, b: Tensor) -> Tensor:
    """`overlaps`, but 0 between classes, and for padding."""
    own, other = a[..., :, None, CLASS], b[..., None, :, CLASS]
    return overlaps(a, b) * ((own == other) & (own >= 0))


def reported(scores: Tensor, least: float) -> Tensor:
    """The objects of at least this score that suppression leaves, best first.

    An input with fewer than another is padded with rows of score 0 and class -1.
    """
    rows = scores.detach()[:, :-1]
    rows = _chosen(rows, (rows[..., SCORE] >= least) & (rows[..., BEST] > 0) & (area(rows) > 0))
    # A model that has suppressed its boxes has had its say.
    beats = (same_class_overlaps(rows, rows) > SUPPRESSION).triu(1) & (rows[..., LISTED:] == 0)
    kept = present = rows[..., CLASS] >= 0
    # Each pass settles at least one more box, and ends as greedy suppression does.
    while not torch.equal(kept, left := present & ~(beats & kept[..., None]).any(1)):
        kept = left
    return _chosen(rows, kept)


def _chosen(rows: Tensor, flags: Tensor) -> Tensor:
    most = max([1, *flags.sum(1).tolist()])
    order = flags.byte().argsort(dim=1, descending=True, stable=True)[:, :most, None]
    padding = rows.new_zeros(rows.shape[2])
    padding[CLASS] = -1
    return rows.take_along_dim(order, 1).where(flags[..., None].take_along_dim(order, 1), padding)


def matches(objects: Tensor, scores: Tensor, slack: float = 0.0) -> Tensor:
    """(N, objects, rows): which pairs are of each object. `slack` eases the overlap needed."""
    needed = torch.where(scores[:, :1, LISTED:] > 0, LISTED_MATCH, MATCH)
    return same_class_overlaps(objects, scores) >= needed - slack


def covered(objects: Tensor, mask: Tensor) -> Tensor:
    """(N, objects): the share of each box that lies under an (N, H, W) mask."""
    height, width = mask.shape[1:]
    sums = functional.pad(mask.cumsum(1, dtype=torch.int32).cumsum(2), (1, 0, 1, 0)).flatten(1)
    edges = objects[..., BOX].nan_to_num().clamp(0, 1) * objects.new_tensor([width, height] * 2)
    left, top = edges[..., :2].floor().long().unbind(2)
    right, bottom = edges[..., 2:].ceil().long().unbind(2)

    def before(row: Tensor, column: Tensor) -> Tensor:
        return sums.gather(1, row * (width + 1) + column)

    under = before(bottom, right) - before(top, right) - before(bottom, left) + before(top, left)
    return under / area(edges).clamp_min(1e-6)


def paired(objects: Tensor, truth: Tensor) -> Tensor:
    """How many of one input's objects, best first, each meet a true object of their own."""
    near = same_class_overlaps(objects[objects[:, CLASS] >= 0], truth).cpu()
    taken = torch.zeros(len(truth), dtype=torch.bool)
    for row in near:
        best = row.masked_fill(taken, 0).max(0)
        taken[best.indices] |= best.values >= MATCH
    return taken.sum()
