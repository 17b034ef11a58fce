"""Folders of images, whose subfolders name the classes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np

from deepxplore_py.data import images, splits
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError
from deepxplore_py.messages import progress

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"),
)
_WORDS = {"train": "training", "test": "test", "val": "validation"}
_LARGEST_COMMON_SIDE = 512
_TRUTH_FOLDERS = ("labels", "masks", "annotations")


@dataclass(frozen=True)
class Folder:
    files: list[str]
    """The images' paths within the folder, sorted."""
    labels: np.ndarray | None
    notes: tuple[str, ...]
    has_test_split: bool


def scan(root: Path, split: str) -> Folder:
    """List a folder's images and their classes, without opening any."""
    files: list[str] = []
    others: list[str] = []
    for name in _walk(root, "", ()):
        (files if name.lower().endswith(SUFFIXES) else others).append(name)
    if not files:
        holds = f"only {listing(others, 3)}" if others else "no files"
        raise DataError(
            f"{root} holds no images ({listing(SUFFIXES)}), {holds}. "
            "Give a folder of images, or the path of an .npz, .npy, CSV or Parquet file."
        )
    tops = {name.partition("/")[0] for name in (*files, *others) if "/" in name}
    # As detectors' and segmenters' data is laid out. Masks are not inputs, nor folders classes.
    annotated = "images" in tops and not tops.isdisjoint(_TRUTH_FOLDERS)
    if annotated and any(name.startswith("images/") for name in files):
        files, others = [name for name in files if name.startswith("images/")], []
    stems = {name.rpartition(".")[0] for name in files}
    others = [name for name in others if name.removesuffix(".txt") not in stems]
    notes = [f"Skipped as not images: {listing(others, 3)}."] if others else []
    places = _places({name.rpartition("/")[0] for name in files})
    roles = {role for role, _ in places.values() if role}
    chosen = splits.choose(roles, split) if len(roles) > 1 else None
    if len(roles) > 1 and not chosen:
        raise DataError(f"{root} holds test and validation images, and none for training.")
    read = [name for name in files if chosen in (None, places[name.rpartition("/")[0]][0])]
    if len(read) < len(files):
        notes.append(
            f"Only the {len(read):,} {_WORDS[str(chosen)]} images of {root.name} are read, and "
            f"{len(files) - len(read):,} others are not. Name a subfolder to read that."
        )
    subfolders = _unwrapped([places[name.rpartition("/")[0]][1] for name in read])
    loose = [name for name, path in zip(read, subfolders, strict=True) if not path]
    if loose and any(subfolders):
        notes.append(f"Labels are not used, as no class folder holds {listing(loose, 3)}.")
    labels = None if loose or annotated else np.array([path[0] for path in subfolders])
    return Folder(read, labels, tuple(notes), chosen == "train")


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


def _places(folders: set[str]) -> dict[str, tuple[str | None, list[str]]]:
    """For each folder, the split that it is in, and its path without that level."""
    paths = {folder: folder.split("/") if folder else [] for folder in folders}
    children = defaultdict(set)
    for path in paths.values():
        for depth, name in enumerate(path):
            children[tuple(path[:depth])].add(name)
    roles = {parent: splits.roles_among(names) for parent, names in children.items()}
    places: dict[str, tuple[str | None, list[str]]] = {}
    for folder, path in paths.items():
        found = [roles[tuple(path[:depth])].get(name) for depth, name in enumerate(path)]
        rest = [name for name, role in zip(path, found, strict=True) if not role]
        places[folder] = next(filter(None, found), None), rest
    return places


def _unwrapped(paths: list[list[str]]) -> list[list[str]]:
    """Drop the levels above the classes, where one folder wraps the rest."""
    while all(len(path) > 1 for path in paths) and len({path[0] for path in paths}) == 1:
        paths = [path[1:] for path in paths]
    return paths


def read_images(
    paths: Sequence[Path], size: images.Size | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The images at one size, in one channel if all are grey, and notes on what was changed."""
    if size is None:
        sizes = []
        with progress("Opening", len(paths)) as advance:
            for path in paths:
                sizes.append(images.upright_size(path))
                advance(1)
        size = _common_size(sizes)
    x = images.allocate(len(paths), size, 1)
    resized, changes, peaks = 0, Counter[str](), {}
    with progress("Reading", len(paths)) as advance:
        for row, path in enumerate(paths):
            image = images.decode(path, size)
            if image.pixels.shape[2] > x.shape[3]:
                grey, x = x[:row], images.allocate(len(paths), size, 3)
                x[:row] = grey
            x[row] = image.pixels
            resized += image.resized
            changes.update(image.changes)
            if image.peak:
                peaks[path] = image.peak
            advance(1)
    notes = [images.resize_note(resized, size)] if resized else []
    notes += [f"{change}, in {times:,} of the images." for change, times in changes.items()]
    return x, (*notes, *_unused_bits(peaks))


def _unused_bits(peaks: dict[Path, int]) -> list[str]:
    """Files do not say how many of their 16 bits a camera filled, nor what a model divides by."""
    if not peaks or (bits := max(peaks.values()).bit_length()) > 14:
        return []
    cause = (
        f"The 16-bit images, such as {max(peaks, key=peaks.__getitem__)}, use only {bits} bits "
        "of the 16"
    )
    fix = "Scale them to 8 bits as they were for training, and give those files or an array."
    if bits <= 12:
        raise DataError(f"{cause}, so they would be all but black. {fix}")
    return [f"{cause}, so they are dark. {fix}"]


def _common_size(sizes: list[images.Size]) -> images.Size:
    """The size that nine images in ten have, or else a square of the usual short side."""
    usual, times = Counter(sizes).most_common(1)[0]
    if times >= 0.9 * len(sizes):
        return usual
    side = min(median_low(map(min, sizes)), _LARGEST_COMMON_SIDE)
    return side, side
