"""The true masks of photos. In a Dataset they are (N, H, W) classes, and -1 for no label."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from deepxplore_py.data import annotations, frames, images
from deepxplore_py.data.dataset import Dataset
from deepxplore_py.errors import DataError

_FOLDERS = ("masks", "labels", "annotations", "SegmentationClass")
_IGNORED = 255


def with_masks(data: Dataset, classes: int) -> Dataset:
    """The data with the masks that lie beside its photos. `classes` is 0 if it is not known."""
    if data.y is not None and data.y.shape == data.x.shape[:3]:
        return data
    data, photos = annotations.unlabelled(data), frames.photos(data)
    places = (annotations.counterparts(photo, _FOLDERS, ".png") for photo in photos)
    found = [
        next((file for file in options if file != photo and file.is_file()), None)
        for photo, options in zip(photos, places, strict=True)
    ]
    if (first := next(filter(None, found), None)) is None:
        return data
    y, values = np.full(data.x.shape[:3], -1, np.int16), set()
    for frame, photo, file in zip(y, photos, found, strict=True):
        if file is None:
            return annotations.unlabelled(data, f"{photo.name} has no mask in {first.parent.name}")
        if (mask := _read(file, images.upright_size(photo))) is None:
            return annotations.unlabelled(data, f"{file.name} holds colours, not class numbers")
        values.update(np.unique(mask).tolist())
        frames.paste(Image.fromarray(mask), frame, data.framing, Image.Resampling.NEAREST)
    if classes <= _IGNORED:  # Black and white are two classes. Among numbers, white is no label.
        y[y == _IGNORED] = 1 if classes == 2 and values <= {0, _IGNORED} else -1
    if classes and y.max() >= classes:
        why = f"the masks have classes up to {y.max()}, and the models have {classes} classes"
        return annotations.unlabelled(data, why)
    note = f"The true masks are those in {first.parent.name}."
    return replace(data, y=y, notes=(*data.notes, note))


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
    return mask[..., 0].clip(max=2**15 - 1) if plain else None
