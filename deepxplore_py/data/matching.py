"""Columns by name: between two tables, and between a table and a model."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError
from deepxplore_py.spaces import Space, Table
from deepxplore_py.spaces.table import Column

_NUMBERED = re.compile(r"(?:x|f|Column_)?(\d+)")


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name is: as spelt, or else but for case, spaces and punctuation.

    Columns that one side only numbers, as x0, x1 and so on, have nothing but their order.
    """
    exact, loose = {name: place for place, name in enumerate(names)}, dict[str, int | None]()
    taken = set(wanted)
    for place, name in enumerate(names):
        if name not in taken:
            loose[_plain(name)] = None if _plain(name) in loose else place
    found = [exact.get(name, loose.get(_plain(name))) for name in wanted]
    if None in found and len(wanted) == len(names) and (_unnamed(wanted) or _unnamed(names)):
        return list(range(len(names)))
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold()


def _unnamed(names: Sequence[str]) -> bool:
    matches = map(_NUMBERED.fullmatch, names)
    return all(match and match[1] == str(place) for place, match in enumerate(matches))


def translated(x: np.ndarray, source: Space, target: Space) -> np.ndarray:
    """Stored inputs with the target's order of columns, and its codes for their categories."""
    if not (isinstance(source, Table) and isinstance(target, Table)):
        if source.shape != target.shape:
            raise DataError(f"they are {source}, not {target}")
        return x
    places = find_columns(target.names, source.names)
    if absent := [name for name, place in zip(target.names, places, strict=True) if place is None]:
        raise DataError(f"they lack the columns {listing(absent)}")
    if places == list(range(source.size)) and not (source.text or target.text):
        return x
    x = x[:, np.array(places)].astype(np.float64 if target.text else x.dtype, order="C")
    for column, place in enumerate(np.array(places).tolist()):
        old, new = source.column(place), target.column(column)
        if old.categories != new.categories:
            x[:, column] = _recoded(x[:, column], old, new, target.names[column])
    return x


def _recoded(x: np.ndarray, old: Column, new: Column, name: str) -> np.ndarray:
    codes = {text: code for code, text in enumerate(new.categories)}
    known, recoded = ~np.isnan(x), x.copy()
    # Numbers may be all that one file has of categories such as 2, 4 and 5more.
    texts = old.decoded(x[known]) if old.categories else [f"{n:.15g}" for n in x[known]]
    if unknown := sorted(set(texts) - codes.keys()):
        raise DataError(f"their column {name} holds {listing(unknown)}, unlike the others")
    recoded[known] = [codes[text] for text in texts]
    return recoded


def conformed(data: Dataset, space: Space, option: str) -> Dataset:
    """A second set of inputs, such as that of --holdout, in the space of the first."""
    try:
        return replace(data, x=translated(data.x, data.space, space), space=space)
    except DataError as error:
        raise DataError(
            f"The inputs of {option} do not fit the others: {error}. Give inputs of one kind, "
            "with the same size (see --size) or the same columns."
        ) from error
