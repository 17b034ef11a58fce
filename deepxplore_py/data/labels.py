"""From what a source calls its classes to the indices that models answer with."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.data.text import listing, read_text
from deepxplore_py.errors import DataError

ClassSource = str | os.PathLike[str] | Sequence[str]
Classes = Sequence[Sequence[str]]
"""For each class in the models' order, the names that it goes by. The last is the one shown."""


@dataclass(frozen=True)
class Labels:
    y: np.ndarray | None = None
    names: tuple[str, ...] = ()
    guessed: bool = False


def read_classes(source: ClassSource) -> Classes:
    """A list of names, names between commas, a text file with a name a line, or a JSON index."""
    if not isinstance(source, str | os.PathLike):
        return [[str(name)] for name in source]
    path = Path(source)
    if "," in str(source) and not os.path.isfile(path):  # noqa: PTH113 (allows long names)
        return [[name.strip()] for name in str(source).split(",")]
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return _json_classes(text, path)
    names = [line.strip() for line in text.rstrip().splitlines()]
    if not names or not all(names):
        raise DataError(
            f"{path} is empty or has a blank line, so its classes cannot be numbered. "
            "Write one name a line, starting with class 0."
        )
    return [[name] for name in names]


def _json_classes(text: str, path: Path) -> Classes:
    try:
        index = json.loads(text)
        if isinstance(index, dict):
            index = index.get("id2label", index)
            if all(isinstance(value, int) for value in index.values()):
                index = {str(value): name for name, value in index.items()}
            index = [index[str(label)] for label in range(len(index))]
        return [[entry] if isinstance(entry, str) else [*map(str, entry)] for entry in index]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{path} is not an index of classes ({type(error).__name__}: {error}). It should hold "
            '["cat", "dog"], {"0": "cat", "1": "dog"} or {"cat": 0, "dog": 1}.'
        ) from error


def as_labels(y: np.ndarray | None, classes: Classes | None, own: Sequence[str] = ()) -> Labels:
    """Class indices as int64, from indices, one-hot rows or names. Other numbers are values.

    `own` is what the source calls its classes 0, 1 and so on, which may not be the models' order.
    """
    classes = classes or [[name] for name in own] or None
    names = tuple(aliases[-1] for aliases in classes or () if aliases)
    if y is None:
        return Labels(names=names)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 1 and y.dtype.kind in "OSU":
        return _named(y.astype(str), classes, names)
    if y.ndim > 2 or y.dtype.kind not in "biuf":
        raise DataError(f"y is {y.dtype} of shape {y.shape}. Give one label or value per input.")
    if not np.isfinite(y).all():
        row = np.argwhere(~np.isfinite(y))[0][0]
        raise DataError(f"y[{row}] is {y[row]}. Label every input, or give no labels.")
    if y.ndim == 2 and ((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    whole = y.ndim == 1 and (y.dtype.kind != "f" or ((y == y.round()) & (abs(y) < 2.0**15)).all())
    y = y.astype(np.int64 if whole else np.float64)
    if whole and classes and y.min() >= 0 and y.max() < len(own):
        matches = match_names(own, classes)
        return Labels(y if None in matches else np.array(matches, np.int64)[y], names)
    if whole and classes and set(np.unique(y).astype(str)) <= set(names):
        return _named(y.astype(str), classes, names)  # As in --classes=-1,1.
    return Labels(y, names)


def with_classes(data: Dataset, classes: Classes) -> Dataset:
    """Inputs that are already loaded, with their labels numbered as these classes are."""
    y = np.array(data.class_names)[data.y] if data.labels_guessed else data.y
    labels = as_labels(y, classes, data.class_names)
    return replace(data, y=labels.y, class_names=labels.names, labels_guessed=False)


def _named(y: np.ndarray, classes: Classes | None, names: tuple[str, ...]) -> Labels:
    unique, position = np.unique(y, return_inverse=True)
    found: list[str] = unique.tolist()
    matches = match_names(found, classes or ())
    if None not in matches:
        return Labels(np.array(matches, np.int64)[position], names)
    if all(re.fullmatch(r"[0-9]{1,9}", name) for name in found):
        return Labels(unique.astype(np.int64)[position], names)
    if classes is None:
        return Labels(position.astype(np.int64), tuple(found), guessed=True)
    unknown = [name for name, match in zip(found, matches, strict=True) if match is None]
    raise DataError(
        f"These labels do not name exactly one of the given classes: {listing(unknown)}. "
        f"The classes are {listing(names)}. Correct the labels or --classes."
    )


def match_names(names: Sequence[str], classes: Classes) -> list[int | None]:
    """The one class that each name stands for: as spelt, or else loosely or by a synonym."""
    exact: dict[str, set[int]] = {}
    loose: dict[str, set[int]] = {}
    for label, aliases in enumerate(classes):
        for alias in aliases:
            exact.setdefault(alias, set()).add(label)
            # ImageNet's lists read "n01440764 tench, Tinca tinca".
            for synonym in [alias, *re.split(r",|(?<=^n\d{8})\s", alias)]:
                loose.setdefault(_plain(synonym), set()).add(label)
    found = [exact.get(name) or loose.get(_plain(name), set()) for name in names]
    return [min(labels) if len(labels) == 1 else None for labels in found]


def _plain(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", folded).strip(" .")


def unify_spelling(names: Sequence[str]) -> list[str]:
    """Typed labels in their commonest spelling, so that "Benign" is no class beside "benign"."""
    counts = Counter(names)
    usual = {_plain(name): name for name in sorted(counts, key=counts.__getitem__)}
    # Single letters stay apart, since "a" and "A" are two classes of handwriting.
    spelling = {name: usual[_plain(name)] if len(name) > 1 else name for name in counts}
    return [spelling[name] for name in names]


def reconcile_labels(data: Dataset, class_count: int, class_names: Sequence[str] = ()) -> Dataset:
    """Fit the labels to classifiers with these classes.

    Names that were numbered in sorted order are matched to `class_names`. Failing that, the
    order stands only if the data names as many classes as the models have.
    """
    if data.y is None:
        return data
    if data.labels_guessed:
        return _settle_guess(data, data.y, class_count, tuple(class_names))
    if data.y.dtype.kind == "f" or data.y.ndim > 2:
        raise DataError(
            "The labels are not class numbers, but the models are taken for classifiers. "
            "Correct the labels, or name the models' task with --task."
        )
    # A model may call its classes by numbers, such as -1 and 1, that are not their places.
    present = np.unique(data.y)
    own = data.class_names if 0 <= present[0] <= present[-1] < len(data.class_names) else ()
    matches = match_names([own[n] if own else str(n) for n in present], [[n] for n in class_names])
    if None not in matches:
        y = np.array(matches, np.int64)[np.searchsorted(present, data.y)]
        return replace(data, y=y, class_names=tuple(class_names))
    if data.y.min() < 0 or data.y.max() >= class_count:
        raise DataError(
            f"The labels run from {data.y.min()} to {data.y.max()}, but the models have "
            f"{class_count} classes, numbered from 0. Renumber the labels, or list them in the "
            "models' order with --classes."
        )
    return data


def _settle_guess(data: Dataset, y: np.ndarray, count: int, names: tuple[str, ...]) -> Dataset:
    data = replace(data, labels_guessed=False)
    matches = match_names(data.class_names, [[name] for name in names])
    if None not in matches:
        return replace(data, y=np.array(matches, np.int64)[y], class_names=names)
    if len(data.class_names) == count:
        note = f"Classes are numbered in sorted order: {listing(data.class_names)}."
        return replace(data, notes=(*data.notes, f"{note} --classes gives another order."))
    note = (
        f"Labels are not used: the data names {len(data.class_names)} classes "
        f"({listing(data.class_names, 3)}) and the models have {count}. "
        "List the models' classes with --classes to use them."
    )
    return replace(data, y=None, class_names=(), notes=(*data.notes, note))


def balanced_sample(
    total: int, y: np.ndarray | None, count: int | None, seed: int
) -> slice | np.ndarray:
    """`count` rows in rising order, drawn from each class in turn until it runs out."""
    if count is None or count >= total:
        return slice(None)
    order = np.random.default_rng(seed).permutation(total)
    if y is not None and y.ndim == 1 and y.dtype.kind != "f":
        by_class = np.argsort(y[order], kind="stable")
        grouped = y[order][by_class]
        turn = np.empty(total, np.int64)
        turn[by_class] = np.arange(total) - np.searchsorted(grouped, grouped)
        order = order[np.argsort(turn, kind="stable")]
    return np.sort(order[:count])
