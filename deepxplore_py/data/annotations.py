"""Where the truth of a folder of photos lies, and whether its classes are the models'."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.data.labels import match_names, read_classes

_PHOTOS = ("images", "jpegimages")


def counterparts(photo: Path, folders: Sequence[str], suffix: str) -> list[Path]:
    """Where a photo's labels may be: images/val/a.jpg has labels/val/a.txt."""
    for above in photo.parents:
        if above.name.lower() in _PHOTOS:
            within = photo.relative_to(above).with_suffix(suffix)
            return [above.parent / folder / within for folder in folders]
    return [photo.parent.parent / folder / f"{photo.stem}{suffix}" for folder in folders]


def listed_names(labels: Path) -> tuple[str, ...]:
    """The classes in a classes.txt beside a file of labels, or in a folder just above."""
    for folder in labels.parents[:3]:
        if (file := folder / "classes.txt").is_file():
            return tuple(aliases[-1] for aliases in read_classes(file))
    return ()


def renumbering(own: Sequence[str], present: np.ndarray, names: Sequence[str]) -> np.ndarray | None:
    """The models' number for each of the labels' classes, if they name all that are `present`."""
    if not own or not names or present.max(initial=0) >= len(own):
        return None
    found = match_names(own, [[name] for name in names])
    numbers = np.array([-1 if place is None else place for place in found])
    return numbers if (numbers[present] >= 0).all() else None


def unlabelled(data: Dataset, why: str | None = None) -> Dataset:
    """The names of class folders are not those of what is in the photos."""
    return replace(
        data,
        y=None,
        class_names=() if data.labels_guessed else data.class_names,
        labels_guessed=False,
        notes=(*data.notes, *([f"Labels are not used: {why}."] if why else [])),
    )


def write_names(folder: Path, names: Sequence[str]) -> None:
    if not names:
        return
    lines = (" ".join(name.split()) or str(number) for number, name in enumerate(names))
    (folder / "classes.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
