"""The YOLO family: a box for each cell of a few grids, or for each anchor of each cell."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.tasks.decoders.base import (
    Decode,
    Outputs,
    are_corners,
    are_pixels,
    are_shares,
    corners,
    table,
)

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
USUAL_ANCHORS = 3


def yolox(outputs: Outputs) -> Decode | None:
    for position, rows in _whole_tables(outputs):
        cells = _cells(outputs.size, rows.shape[1])
        if cells is None or rows.shape[2] < 6 or not are_shares(rows[..., 4:]):
            continue
        if _are_placed(rows, cells):
            return _placed(outputs, position, objectness=True)
        return partial(_offsets, outputs, position, cells)
    return None


def yolov5(outputs: Outputs) -> Decode | None:
    for position, rows in _whole_tables(outputs):
        evident = _cells(outputs.size, rows.shape[1] / USUAL_ANCHORS) is not None
        if (evident or outputs.named) and rows.shape[2] > 5 and are_shares(rows[..., 4:]):
            return _placed(outputs, position, objectness=True)
    return _on_grids(outputs, squared=True)


def yolov8(outputs: Outputs) -> Decode | None:
    for position, part in _whole_tables(outputs):
        # In a table of shares either way would do, and then there are more boxes than classes.
        for across in sorted((True, False), key=lambda across: part.shape[1 if across else 2]):
            rows = part.mT if across else part
            cells = _cells(outputs.size, rows.shape[1])
            evident = cells is not None and (across or _are_placed(rows, cells))
            if (evident or outputs.named) and are_shares(rows[..., 4:]):
                return _placed(outputs, position, objectness=False, across=across)
    return None


def yolov3(outputs: Outputs) -> Decode | None:
    # In PyTorch, YOLOv5 gives its grids beside what it has made of them.
    return (
        None if any(outputs.tables()) and not outputs.named else _on_grids(outputs, squared=False)
    )


def _whole_tables(outputs: Outputs) -> list[tuple[int, Tensor]]:
    """Those that may hold both boxes and scores. Beside a table of boxes, one has only scores."""
    tables = list(outputs.tables())
    boxed = [rows.shape[1] for _, rows in tables if rows.shape[2] == 4]
    return [(position, rows) for position, rows in tables if rows.shape[1] not in boxed]


def _grid(rows: int, columns: int) -> Tensor:
    """Each cell's (x, y), row by row."""
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).float()


def _cells(size: tuple[int, int], count: float) -> Tensor | None:
    """Each cell's (x, y, stride), if some usual grids have this many together."""
    for strides in STRIDES:
        grids = [_grid(-(-size[0] // stride), -(-size[1] // stride)) for stride in strides]
        if sum(map(len, grids)) == count:
            steps = (torch.full((len(g), 1), s) for g, s in zip(grids, strides, strict=True))
            return torch.cat([torch.cat(grids), torch.cat(list(steps))], 1)
    return None


def _are_placed(rows: Tensor, cells: Tensor) -> bool:
    """Whether the boxes have their cells' places in them already."""
    across = torch.stack([rows[..., 0].mean(0), cells[:, 0] * cells[:, 2]])
    return bool(across.corrcoef()[0, 1] > 0.9) or bool(rows[..., :4].abs().mean() > 8)


def _offsets(
    outputs: Outputs, position: int, cells: Tensor, *parts: Tensor
) -> tuple[Tensor, Tensor]:
    rows = table(parts[position])
    places, strides = cells.to(rows.device).split([2, 1], 1)
    sizes = rows[..., 2:4].exp()
    boxes = corners(rows[..., :2] + places, sizes) * strides / outputs.extent(rows)
    return boxes, rows[..., 4:5] * rows[..., 5:]


def _placed(outputs: Outputs, position: int, *, objectness: bool, across: bool = False) -> Decode:
    def rows_of(parts: Sequence[Tensor]) -> Tensor:
        return table(parts[position]).mT if across else table(parts[position])

    seen = rows_of(list(outputs.parts.values()))[..., :4]
    in_pixels, cornered = are_pixels(seen), seen.shape[1] > 100 and are_corners(seen)

    def decode(*parts: Tensor) -> tuple[Tensor, Tensor]:
        rows = rows_of(parts)
        boxes = rows[..., :4] if cornered else corners(rows[..., :2], rows[..., 2:4])
        scores = rows[..., 4:5] * rows[..., 5:] if objectness else rows[..., 4:]
        return (boxes / outputs.extent(rows) if in_pixels else boxes), scores

    return decode


def _maps(outputs: Outputs) -> Iterator[tuple[int, int, tuple[int, int]]]:
    """The outputs that are grids over the input: each one's position, its rows' axis and size."""
    strides = (4, 8, 16, 32, 64)
    sizes = [(-(-outputs.size[0] // s), -(-outputs.size[1] // s)) for s in strides]
    for position, part in enumerate(outputs.parts.values()):
        axes = (1, 2) if part.ndim in (4, 5) else ()
        for axis in [axis for axis in axes if part.shape[axis : axis + 2] in sizes][-1:]:
            yield position, axis, (part.shape[axis], part.shape[axis + 1])


def _on_grids(outputs: Outputs, *, squared: bool) -> Decode | None:
    """Raw grids. `squared` is YOLOv5's way with offsets and sizes, and the other is Darknet's."""
    maps = sorted(_maps(outputs), key=lambda found: found[2], reverse=True)
    seen = list(outputs.parts.values())
    depths = {
        seen[position][0].numel() // (rows * columns) for position, _, (rows, columns) in maps
    }
    each, left = divmod(len(outputs.anchors), max(len(maps), 1))
    if len(depths) != 1 or not (outputs.anchors or outputs.named or len(maps) > 1):
        return None
    depth, anchored = depths.pop(), each or USUAL_ANCHORS
    if left or depth % anchored or depth // anchored < 6:
        return None
    squashed = all(are_shares(seen[position]) for position, _, _ in maps)
    if outputs.named and not outputs.anchors:
        raise ModelError(
            "Its boxes are relative to anchors, which it does not hold. Give their widths and "
            "heights in pixels, those of the finest grid first: anchors=10x13/16x30/33x23/..."
        )

    def decode(*parts: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = [], []
        anchors = parts[0].new_tensor(outputs.anchors).view(len(maps), each, 2)
        for (position, axis, (rows, columns)), priors in zip(maps, anchors, strict=True):
            raw = parts[position].movedim((axis, axis + 1), (1, 2))
            raw = raw.reshape(len(raw), rows * columns, each, depth // each)
            shares = raw if squashed else raw.sigmoid()
            logs = raw[..., 2:4].logit(1e-6) if squashed else raw[..., 2:4]
            offsets = 2 * shares[..., :2] - 0.5 if squared else shares[..., :2]
            sizes = (2 * shares[..., 2:4]) ** 2 if squared else logs.exp()
            places = _grid(rows, columns).to(raw.device)[:, None]
            centres = (places + offsets) / raw.new_tensor([columns, rows])
            boxes.append(corners(centres, sizes * priors / outputs.extent(raw)[:2]).flatten(1, 2))
            scores.append((shares[..., 4:5] * shares[..., 5:]).flatten(1, 2))
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    return decode
