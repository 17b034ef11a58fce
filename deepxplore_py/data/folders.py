"""Folders of images, whose subfolders name the classes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np

from deepxplore_py.data import images
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"),
)
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_LARGEST_COMMON_SIDE = 512


@dataclass(frozen=True)
class Folder:
    files: list[str]
    """The images' paths within the folder, sorted."""
    labels: np.ndarray | None
    notes: tuple[str, ...]


def scan(root: Path) -> Folder:
    """List a folder's images and their classes, without opening any."""
    files: list[str] = []
    others: list[str] = []
    for name in _walk(root, "", ()):
        (files if name.lower().endswith(SUFFIXES) else others).append(name)
    if not files:
        holds = f"only {listing(others, 3)}" if others else "no files"
        raise DataError(
            f"{root} holds no images ({listing(SUFFIXES)}), {holds}. "
            "Give a folder of images, or the path of an .npz, .npy or CSV file."
        )
    notes = [f"Skipped as not images: {listing(others, 3)}."] if others else []
    subfolders = _class_paths([name.split("/")[:-1] for name in files])
    if all(subfolders):
        return Folder(files, np.array([path[0] for path in subfolders]), tuple(notes))
    if any(subfolders):
        loose = [name for name, path in zip(files, subfolders, strict=True) if not path]
        notes.append(f"Labels are not used, as no class folder holds {listing(loose, 3)}.")
    return Folder(files, None, tuple(notes))


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    """Follows links, as data sets are often made of them, but not in a circle."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def _class_paths(paths: list[list[str]]) -> list[list[str]]:
    """Drop the levels above the classes: train and test, or one folder that wraps the rest."""
    while all(paths):
        top = {path[0].lower() for path in paths}
        wraps = len(top) == 1 and all(len(path) > 1 for path in paths)
        if not (wraps or top <= _SPLITS):
            break
        paths = [path[1:] for path in paths]
    return paths


def read_images(
    paths: Sequence[Path], size: images.Size | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The images at one size, in one channel if all are grey, and notes on what was changed."""
    size = size or _common_size([images.upright_size(path) for path in paths])
    x = images.allocate(len(paths), size, 1)
    resized = transparent = 0
    for row, path in enumerate(paths):
        image = images.decode(path, size)
        if image.pixels.shape[2] > x.shape[3]:
            grey, x = x[:row], images.allocate(len(paths), size, 3)
            x[:row] = grey
        x[row] = image.pixels
        resized += image.resized
        transparent += image.transparent
    notes = [images.resize_note(resized, size)] if resized else []
    if transparent:
        notes.append(f"Transparent pixels are white, in {transparent:,} of the images.")
    return x, tuple(notes)


def _common_size(sizes: list[images.Size]) -> images.Size:
    """The size that nine images in ten have, or else a square of the usual short side."""
    usual, times = Counter(sizes).most_common(1)[0]
    if times >= 0.9 * len(sizes):
        return usual
    side = min(median_low(map(min, sizes)), _LARGEST_COMMON_SIDE)
    return side, side
