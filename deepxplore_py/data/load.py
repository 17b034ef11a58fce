"""`load_data`: every kind of source becomes a Dataset here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
import torch
from torch import Tensor

from deepxplore_py import spaces
from deepxplore_py.data import arrays, folders, images, kinds
from deepxplore_py.data.archives import Member, map_npy, open_npz
from deepxplore_py.data.boxes import MOST_OBJECTS
from deepxplore_py.data.dataset import Dataset
from deepxplore_py.data.labels import (
    Classes,
    ClassSource,
    as_labels,
    balanced_sample,
    read_classes,
    with_classes,
)
from deepxplore_py.data.tables import PARQUET_SUFFIXES, TEXT_SUFFIXES, Table, is_frame
from deepxplore_py.data.text import expanded
from deepxplore_py.data.writing import SCHEMA
from deepxplore_py.defaults import DEMO_DIGITS
from deepxplore_py.errors import DataError, UsageError
from deepxplore_py.spaces.table import Column

DataSource: TypeAlias = str | os.PathLike[str] | np.ndarray | Tensor | tuple[Any, Any] | Dataset

DEMO_DIGITS_FILE = Path(__file__).parents[1] / "demo" / "digits.npz"


@dataclass(frozen=True)
class _Request:
    count: int | None
    seed: int
    size: images.Size | None
    classes: Classes | None
    label_column: str | None
    id_columns: Sequence[str] | None
    split: str
    space: str | None
    time_axis: int | None


def load_data(
    source: DataSource,
    *,
    count: int | None = None,
    seed: int = 0,
    size: images.SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    id_columns: Sequence[str] | None = None,
    space: str | None = None,
    split: Literal["train", "test"] = "test",
) -> Dataset:
    """Read inputs from a folder of images, a file, an array, a data frame, or (x, y).

    Args:
        count: Take a class-balanced sample of this many, drawn by `seed`.
        size: Bring images to this size: 224, or "100x200" (height first).
        classes: The models' class names in order, or a text or JSON file of them.
        label_column: The column of a table that holds the labels, or "none".
        id_columns: The columns of a table to leave out. By default, those that look like ids.
        space: "image", "table" or "signal", for an array whose shape and values leave doubt.
        split: Which to read from a folder or an .npz that has both training and test inputs.
    """
    if count is not None and count < 1:
        raise UsageError(f"Cannot take a sample of {count} inputs. Ask for at least 1.")
    if split not in ("train", "test"):
        raise UsageError(f"split is {split!r}. It must be train or test.")
    if seed < 0:
        raise UsageError(f"The random seed is {seed}. It must not be negative.")
    request = _Request(
        count,
        seed,
        None if size is None else images.parse_size(size),
        None if classes is None else read_classes(classes),
        label_column,
        [id_columns] if isinstance(id_columns, str) else id_columns,
        split,
        *((None, None) if space is None else kinds.parse_space(space)),
    )
    data = _read(source, request)
    if request.space not in (None, data.space.kind):
        raise UsageError(f"The inputs are {data.space}, so --space {space} does not apply.")
    if request.size and data.framing is None:
        data = replace(data, framing=spaces.Preprocess(size=request.size, fit="cover"))
    return _resized(data, request.size)


def _read(source: DataSource, request: _Request) -> Dataset:
    if isinstance(source, Dataset):
        data = with_classes(source, request.classes) if request.classes else source
        rows = balanced_sample(len(data), data.y, request.count, request.seed)
        return data if isinstance(rows, slice) else data.take(rows)
    if isinstance(source, str | os.PathLike):
        if source == "":  # Often an unset shell variable; Path would make it the working directory.
            raise DataError("The path of the inputs is empty. Name a file or a folder.")
        path = DEMO_DIGITS_FILE if source == DEMO_DIGITS else expanded(source)
        return replace(_from_path(path, request), source=str(path.resolve()))
    x, y = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    y = None if y is None else _to_numpy(y)
    if is_frame(x):
        return _from_table(x, y, request)
    return _from_arrays(_to_numpy(x), y, request, from_torch=isinstance(x, Tensor))


def _to_numpy(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    try:
        array = np.asarray(value)
        if array.dtype == object and array.shape[1:] > (1,):  # Numbers of mixed types.
            array = array.astype(np.float64)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"The inputs do not form one array of numbers ({error}). "
            "Give an array, a data frame, or (x, y)."
        ) from error
    if array.ndim == 0:
        raise DataError(
            f"Cannot read inputs from a {type(value).__name__}. "
            "Give a path, an array, a tensor, or a pair (x, y) of them."
        )
    return array


def _from_path(path: Path, request: _Request) -> Dataset:
    suffix = path.suffix.lower()
    try:
        path.stat()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if path.is_dir():
        return _from_folder(path, request)
    if not path.is_file():
        raise DataError(f"{path} is not a regular file. Save the inputs to one first.")
    if suffix in TEXT_SUFFIXES + PARQUET_SUFFIXES:
        return _from_table(path, None, request)
    if suffix == ".npz":
        return _from_npz(path, request)
    if suffix == ".npy":
        return _from_arrays(map_npy(path), None, request)
    raise DataError(
        f"{path} is not a kind of file that inputs are read from. "
        "Give a folder of images, or an .npz, .npy, .csv or .parquet file."
    )


def _from_table(source: Any, y: np.ndarray | None, request: _Request) -> Dataset:
    label_column = request.label_column or (None if y is None else "none")
    table = Table(source, label_column, request.id_columns)
    data = _from_arrays(table, table.labels if y is None else y, request, table=table.space)
    return replace(data, notes=(*table.notes, *data.notes))


def _from_folder(root: Path, request: _Request) -> Dataset:
    folder = folders.scan(root, request.split)
    index, fields = _sample(len(folder.files), folder.labels, request)
    files = tuple(folder.files[position] for position in index)
    x, notes = folders.read_images([root / name for name in files], request.size)
    notes, fields["has_test_split"] = (*folder.notes, *notes), folder.has_test_split
    return Dataset(x=x, space=spaces.Images.of(x), index=index, files=files, notes=notes, **fields)


def _from_npz(path: Path, request: _Request) -> Dataset:
    with open_npz(path) as archive:
        name, names = archive.inputs_name(request.split), archive.read("class_names")
        member = archive.member(name)
        table = _stored_table(member.shape, archive.read("feature_names"), archive.read(SCHEMA))
        data = _from_arrays(
            member,
            archive.labels(name),
            request,
            table=table,
            class_names=() if names is None else names.ravel().astype(str).tolist(),
        )
        has_test_split = name != archive.inputs_name("test")
    notes = () if name == "x" else (f"The inputs are the array {name} of {path.name}.",)
    return replace(data, notes=(*notes, *data.notes), has_test_split=has_test_split)


def _from_arrays(
    source: np.ndarray | Member | Table,
    y: np.ndarray | None,
    request: _Request,
    *,
    table: spaces.Table | None = None,
    class_names: Sequence[str] = (),
    from_torch: bool = False,
) -> Dataset:
    arrays.check_form(source.shape, source.dtype)
    total = source.shape[0]
    if y is not None and len(y) != total:
        raise DataError(f"There are {total:,} inputs but {len(y):,} labels. Give one for each.")
    placed = y if y is not None and y.ndim == 3 else None
    index, fields = _sample(total, y if placed is None else None, request, class_names)
    x = source[slice(None) if len(index) == total else index]
    given = kinds.Given(
        x=x, index=index, table=table, from_torch=from_torch, time_axis=request.time_axis
    )
    x, space, notes = kinds.place(given, request.space)
    if placed is not None:
        fields["y"] = _placed(placed[index], x)
    return Dataset(x=x, space=space, index=index, notes=notes, **fields)


def _placed(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Masks, or boxes as `augment` writes them."""
    if x.ndim == 4:
        if y.dtype.kind in "biu" and y.shape == x.shape[:3]:
            return y.astype(np.int16)
        if y.dtype.kind == "f" and y.shape[1:] == (MOST_OBJECTS, 6) and np.isfinite(y).all():
            return y.astype(np.float32)
    raise DataError(
        f"y is {y.dtype} of shape {y.shape}. Give one label or value per input, or else masks of "
        "whole numbers, each of its image's size."
    )


def _sample(
    total: int, y: np.ndarray | None, request: _Request, class_names: Sequence[str] = ()
) -> tuple[np.ndarray, dict[str, Any]]:
    """The positions of the inputs to read, and the fields of a Dataset that hold their labels."""
    labels = as_labels(y, request.classes, class_names)
    rows = balanced_sample(total, labels.y, request.count, request.seed)
    return np.arange(total)[rows], {
        "y": None if labels.y is None else labels.y[rows],
        "class_names": labels.names,
        "labels_guessed": labels.guessed,
    }


def _stored_table(
    shape: tuple[int, ...], names: np.ndarray | None, schema: np.ndarray | None
) -> spaces.Table | None:
    if names is None or len(shape) != 2:
        return None
    if names.size != shape[1]:
        raise DataError(f"There are {shape[1]:,} columns but {names.size:,} feature names.")
    columns = () if schema is None else msgspec.json.decode(str(schema[0]), type=tuple[Column, ...])
    features = tuple(names.ravel().astype(str).tolist())
    return spaces.Table(shape=shape[1:], names=features, columns=columns)


def _resized(data: Dataset, size: images.Size | None) -> Dataset:
    if size is None or data.shape[1:] == size:
        return data
    if "size" not in data.space.model_options:
        raise UsageError(f"--size resizes images, but these inputs are {data.space}. Leave it out.")
    if data.y is not None and data.y.ndim == 3:
        raise UsageError(
            "--size would crop the images, and not their boxes or masks. Leave it out."
        )
    note = images.resize_note(len(data), size)
    x = images.resize(data.x, size)
    return replace(data, x=x, space=spaces.Images.of(x), notes=(*data.notes, note))
