"""Rows of features, in their own units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from deepxplore_py.spaces.base import Alternative, Space
from deepxplore_py.spaces.preprocess import Preprocess

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, kw_only=True)
class Column:
    """What one column of a table holds."""

    dtype: str = "float64"
    """Its type in a data frame, as pandas spells it."""
    categories: tuple[str, ...] = ()
    """For text, each value that it takes. A row holds the position of one."""
    levels: tuple[float, ...] = ()
    """For numbers of the type "category", the categories. A row holds the number itself."""
    missing: str = ""
    """How its file writes a missing text, such as "?"."""

    def decoded(self, x: np.ndarray) -> np.ndarray:
        """Stored values as text, or as numbers of the column's type if that loses nothing."""
        if self.categories:
            known = ~np.isnan(x)
            if not np.isin(x[known], np.arange(len(self.categories))).all():
                raise ValueError("a column of text was scaled, or holds no category")
            text = np.full(len(x), np.nan, object)
            text[known] = [self.categories[code] for code in x[known].astype(int).tolist()]
            return text
        with np.errstate(invalid="ignore", over="ignore"):
            typed = x.astype("int64" if self.dtype == "category" else self.dtype)
        return typed if typed.dtype.kind == "f" or (typed == x).all() else x


@dataclass(frozen=True, kw_only=True)
class Table(Space):
    """Stored and raw rows are both (N, F) numbers. Text is coded, and NaN is a missing value."""

    names: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    """One for each name, or none if the rows came as a plain array."""
    ids: tuple[str, ...] = ()
    """The columns of the source that identify a row, and were left out."""

    kind = "table"
    plural = "tables"
    unit = "feature units"
    default_constraints = ("features",)

    def __post_init__(self) -> None:
        if len(self.columns) not in (0, len(self.names)):
            raise ValueError(f"it has {len(self.names)} names for {len(self.columns)} columns")

    def __str__(self) -> str:
        return f"rows of {self.size:,} features"

    @property
    def features(self) -> tuple[str, ...]:
        return self.names

    @property
    def text(self) -> list[int]:
        """The positions of the columns that hold text."""
        return [position for position, column in enumerate(self.columns) if column.categories]

    def column(self, position: int) -> Column:
        return self.columns[position] if self.columns else Column()

    def value(self, position: int, stored: float) -> str | float | None:
        """One stored value as JSON can hold it: its text, its number, or None if it is missing."""
        if np.isnan(stored):
            return None
        categories = self.column(position).categories
        return categories[int(stored)] if categories else float(stored)

    def frame(
        self, x: np.ndarray | Tensor, positions: Sequence[int] | None = None
    ) -> "pandas.DataFrame":
        """Rows as a data frame with the source's names, text and types, or some columns of it."""
        import pandas

        rows = np.asarray(x.numpy(force=True) if isinstance(x, Tensor) else x, np.float64)
        chosen = list(range(self.size) if positions is None else positions)
        names = [self.names[position] for position in chosen]
        if not self.columns:
            return pandas.DataFrame(rows[:, chosen], columns=names)
        parts: list[Any] = []
        for position in chosen:
            column = self.columns[position]
            values: Any = column.decoded(rows[:, position])
            if column.dtype == "category":
                levels = column.categories or column.decoded(np.array(column.levels))
                values = pandas.Categorical(values, levels)
            elif column.categories:
                values = pandas.Series(values, dtype=None if column.dtype == "str" else object)
                values = values if column.dtype == "str" else values.astype(column.dtype)
            parts.append(values)
        return pandas.DataFrame(dict(zip(names, parts, strict=True)))

    def sizes(self, seeds: Tensor, x: Tensor) -> dict[str, Tensor]:
        """Any two categories are 1 apart, as are a value and its absence."""
        change = (x.double() - seeds).abs()
        change = change.where(~change.isnan(), (x.isnan() != seeds.isnan()).double())
        change[:, self.text] = change[:, self.text].sign()
        return {"linf": change.amax(1), "l2": change.norm(dim=1), "l0": change.count_nonzero(1)}

    def alternatives(self, now: Preprocess, x: Tensor) -> Iterator[Alternative]:
        if not self.text:  # Codes are not scaled.
            yield from super().alternatives(now, x)
