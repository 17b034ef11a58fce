"""The true boxes of photos, as YOLO text files or COCO JSON.

In a Dataset they are (N, MOST_OBJECTS, 6): corners as shares of the frame, a score of 1, and the
class. Rows that are not needed have class -1.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from deepxplore_py.data import annotations, frames, images
from deepxplore_py.data.dataset import Dataset
from deepxplore_py.data.text import listing, read_text
from deepxplore_py.errors import DataError

MOST_OBJECTS = 1000


@dataclass(frozen=True)
class _Labelled:
    objects: list[np.ndarray]
    """For each photo, rows of a class and corners as shares of that photo."""
    names: tuple[str, ...]
    origin: Path


def no_boxes(count: int) -> np.ndarray:
    return np.tile(np.array([0, 0, 0, 0, 0, -1], np.float32), (count, MOST_OBJECTS, 1))


def with_boxes(data: Dataset, classes: int, names: Sequence[str]) -> Dataset:
    """The data with the boxes that lie beside its photos. `classes` is 0 if it is not known."""
    if data.y is not None and data.y.shape[1:] == (MOST_OBJECTS, 6):
        return data
    data, photos = annotations.unlabelled(data), frames.photos(data)
    if not photos or not (found := _yolo(photos) or _coco(photos, Path(str(data.source)), classes)):
        return data
    names = tuple(names) or data.class_names
    present = np.unique(np.concatenate([rows[:, 0] for rows in found.objects])).astype(int)
    numbers = annotations.renumbering(found.names, present, names)
    count = max(len(found.names), present.max(initial=0) + 1)
    if numbers is None and names and not all(map(str.isdecimal, found.names)):
        return annotations.unlabelled(
            data, f"{found.origin.name} names other classes than the models"
        )
    if numbers is None and classes and (count > classes or len(found.names) not in (0, classes)):
        why = f"{found.origin.name} has {count} classes, and the models {classes}"
        return annotations.unlabelled(data, f"{why}. --classes names those of the models")
    y = no_boxes(len(data))
    for row, (photo, rows) in enumerate(zip(photos, found.objects, strict=True)):
        if len(rows) > MOST_OBJECTS:
            raise DataError(f"{photo} has {len(rows):,} objects. The limit is {MOST_OBJECTS:,}.")
        low, high = np.tile(frames.place(images.upright_size(photo), data.framing).reshape(2, 2), 2)
        labels = rows[:, 0] if numbers is None else numbers[rows[:, 0].astype(int)]
        y[row, : len(rows)] = np.c_[low + rows[:, 1:] * (high - low), np.ones(len(rows)), labels]
    note = f"Read the true boxes in {found.origin.name}{'/' * found.origin.is_dir()}."
    return replace(data, y=y, class_names=names or found.names, notes=(*data.notes, note))


def _yolo(photos: Sequence[Path]) -> _Labelled | None:
    """A photo without a file has no objects."""
    places = [
        [*annotations.counterparts(p, ["labels"], ".txt"), p.with_suffix(".txt")] for p in photos
    ]
    files = [next(filter(Path.is_file, options), None) for options in places]
    if (first := next(filter(None, files), None)) is None:
        return None
    objects = [np.array(list(_lines(file)) if file else []).reshape(-1, 5) for file in files]
    return _Labelled(objects, annotations.listed_names(first), first.parent)


def _lines(file: Path) -> Iterator[list[float]]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
            points = np.reshape(values, (-1, 2))
            if not (0 <= label < 2**15 and label.is_integer() and len(points) > 1):
                raise ValueError
            if not ((points > -0.5) & (points < 1.5)).all():
                raise ValueError
        except ValueError:
            raise DataError(
                f"Line {number} of {file} is not a YOLO label. That is a class number, and then "
                "the centre and the size of a box, as shares of the photo from 0 to 1."
            ) from None
        if len(points) == 2:
            points = points[0] + np.outer([-0.5, 0.5], points[1])
        yield [label, *points.min(0), *points.max(0)]  # More points are an outline.


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int
    name: str


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _coco(photos: Sequence[Path], root: Path, classes: int) -> _Labelled | None:
    above = list(dict.fromkeys([photos[0].parent, root, *root.parents[:1]]))
    folders = [*above, *(folder / "annotations" for folder in [*above, *root.parents[1:2]])]
    files = [file for folder in folders for file in sorted(folder.glob("*.json"))]
    # COCO's own folder also has captions and key points, for each split.
    files = [file for file in files if file.name.startswith("instances")] or files
    files = [file for file in files if photos[0].parent.name in file.stem] or files
    read = {file: found for file in files if (found := _coco_of(file, photos))}
    if len(read) > 1:
        raise DataError(
            f"Several files have boxes for these photos: {listing([f.name for f in read])}. "
            "Keep one of them beside the photos."
        )
    for file, (coco, ids) in read.items():
        return _numbered(coco, ids, photos, classes, file)
    return None


def _coco_of(file: Path, photos: Sequence[Path]) -> tuple[_Coco, list[int | str]] | None:
    """The file's contents and each photo's id, if it is a COCO file of these photos."""
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        if "annotations" in (file.parent.name, *file.stem.replace(".", "_").split("_")):
            raise DataError(f"Cannot read {file}: {error}. Mend or remove it.") from error
        return None
    if not isinstance(content, dict) or not {"images", "annotations", "categories"} <= {*content}:
        return None
    try:
        coco = msgspec.convert(content, _Coco)
    except msgspec.ValidationError as error:
        raise DataError(f"{file} is not a COCO file of boxes: {error}.") from error
    by_name = defaultdict(list)
    for image in coco.images:
        by_name[Path(image.file_name).name].append(image)
    ids = []
    for photo in photos:
        named = by_name[photo.name]
        own = [i for i in named if len(named) == 1 or photo.as_posix().endswith(f"/{i.file_name}")]
        ids.append(own[0].id if own else None)
    if all(found is None for found in ids):
        return None
    if None in ids:
        raise DataError(f"{file} does not list {photos[ids.index(None)]}. Add it, or move it away.")
    return coco, ids  # type: ignore[return-value]


def _numbered(
    coco: _Coco, ids: list[int | str], photos: Sequence[Path], classes: int, file: Path
) -> _Labelled:
    """Classes count in the order of their ids, unless the models have a class for each id."""
    categories = {category.id: category.name for category in coco.categories}
    order = sorted(categories)
    if classes != len(order) and 0 <= min(order, default=-1) <= order[-1] < (classes or 2**12):
        order = list(range(classes or order[-1] + 1))
    numbers, rows = {number: place for place, number in enumerate(order)}, defaultdict(list)
    for each in coco.annotations:
        if each.category_id not in categories:
            raise DataError(
                f"{file} has a box of category {each.category_id}, but does not list it."
            )
        if not each.iscrowd:
            x, y, width, height = each.bbox
            rows[each.image_id].append([numbers[each.category_id], x, y, x + width, y + height])
    objects = [
        np.reshape(rows[own], (-1, 5)) / [1, *images.upright_size(photo)[::-1] * 2]
        for own, photo in zip(ids, photos, strict=True)
    ]
    return _Labelled(objects, tuple(categories.get(n, str(n)) for n in order), file)


def _in_frame(data: Dataset) -> Iterator[list[tuple[int, np.ndarray, np.ndarray]]]:
    """For each image, each object's class, top left corner and size, cut to the frame."""
    assert data.y is not None
    for rows in data.y.astype(float):
        rows = rows[rows[:, 5] >= 0]
        boxes = zip(rows[:, 5], rows[:, :4].clip(0, 1).reshape(-1, 2, 2), strict=True)
        yield [(int(label), low, high - low) for label, (low, high) in boxes if (high > low).all()]


def _write_yolo(folder: Path, data: Dataset) -> None:
    (folder / "labels").mkdir()
    for file, objects in zip(data.files, _in_frame(data), strict=True):
        lines = (
            "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *(low + size / 2), *size)
            for label, low, size in objects
        )
        (folder / "labels" / f"{Path(file).stem}.txt").write_text("".join(lines))
    annotations.write_names(folder, data.class_names)


def _write_coco(folder: Path, data: Dataset) -> None:
    height, width = data.x.shape[1:3]
    found = [
        {"image_id": row, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for row, objects in enumerate(_in_frame(data), 1)
        for label, *sides in objects
        for box in [(np.array(sides) * [width, height]).round(3).ravel().tolist()]
    ]
    names = {each["category_id"]: str(each["category_id"]) for each in found}
    names |= enumerate(data.class_names)
    content = {
        "images": [
            {"id": row, "file_name": Path(file).name, "height": height, "width": width}
            for row, file in enumerate(data.files, 1)
        ],
        "annotations": [{"id": number, **each} for number, each in enumerate(found, 1)],
        "categories": [{"id": i, "name": name} for i, name in sorted(names.items())],
    }
    (folder / "annotations").mkdir()
    (folder / "annotations" / "instances.json").write_text(json.dumps(content), encoding="utf-8")


WRITERS = {"yolo": _write_yolo, "coco": _write_coco}
