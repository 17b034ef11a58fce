"""The true masks of photos. In a Dataset they are (N, H, W) classes, and -1 for no label."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from deepxplore_py.data import annotations, frames, images
from deepxplore_py.data.dataset import Dataset
from deepxplore_py.errors import DataError

_FOLDERS = ("masks", "labels", "annotations", "SegmentationClass")
_WHITE = 255


def with_masks(data: Dataset, classes: int) -> Dataset:
    """The data with the masks that came with it, or lie beside its photos.

    `classes` is 0 if it is not known.
    """
    if data.y is None or data.y.shape != data.x.shape[:3]:
        data = _from_files(annotations.unlabelled(data))
    if (y := data.y) is None:
        return data
    # Black and white are two classes. Among numbers, white is no label.
    if classes <= _WHITE:
        two = classes == 2 and not ((y > 0) & (y != _WHITE)).any()
        y = np.where(y == _WHITE, np.int16(1 if two else -1), y)
    if classes and y.max() >= classes:
        why = f"the masks have classes up to {y.max()}, and the models have {classes} classes"
        return annotations.unlabelled(data, why)
    return replace(data, y=y)


def _from_files(data: Dataset) -> Dataset:
    photos = frames.photos(data)
    places = (annotations.counterparts(photo, _FOLDERS, ".png") for photo in photos)
    found = [
        next((file for file in options if file != photo and file.is_file()), None)
        for photo, options in zip(photos, places, strict=True)
    ]
    if (first := next(filter(None, found), None)) is None:
        return data
    y = np.full(data.x.shape[:3], -1, np.int16)
    for frame, photo, file in zip(y, photos, found, strict=True):
        if file is None:
            return annotations.unlabelled(data, f"{photo.name} has no mask in {first.parent.name}")
        if (mask := _read(file, images.upright_size(photo))) is None:
            return annotations.unlabelled(data, f"{file.name} holds colours, not class numbers")
        frames.paste(Image.fromarray(mask), frame, data.framing, Image.Resampling.NEAREST)
    return replace(data, y=y, notes=(*data.notes, f"Read the masks in {first.parent.name}/."))


def _read(file: Path, size: images.Size) -> np.ndarray | None:
    """A palette's indices are the classes. None for a mask of colours."""
    with images.open_image(file) as image:
        mask = np.atleast_3d(np.asarray(image)).astype(np.int32)[..., :3]
    if mask.shape[:2] != size:
        raise DataError(
            "The mask {} is {}x{}, and its photo {}x{}. Give each mask its photo's size.".format(
                file, *mask.shape[:2], *size
            )
        )
    plain = mask.shape[2] == 2 or (mask == mask[..., :1]).all()
    return np.where(mask[..., 0] < 2**15, mask[..., 0], -1) if plain else None


def as_image(mask: np.ndarray) -> Image.Image:
    """No label is white, as in the masks that people train on."""
    return Image.fromarray(mask.astype(np.uint8 if mask.max() < _WHITE else np.uint16))


def _write(folder: Path, data: Dataset) -> None:
    assert data.y is not None
    (folder / "masks").mkdir()
    for file, mask in zip(data.files, data.y, strict=True):
        as_image(mask).save(folder / "masks" / Path(file).name)
    annotations.write_names(folder, data.class_names)


WRITERS = {"masks": _write}
