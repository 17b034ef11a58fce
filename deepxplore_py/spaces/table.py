"""Rows of features, in their own units."""

from dataclasses import dataclass

from deepxplore_py.spaces.base import Space


@dataclass(frozen=True, kw_only=True)
class Table(Space):
    """Stored and raw rows are both (N, F)."""

    names: tuple[str, ...]

    kind = "table"
    plural = "tables"
    unit = "feature units"
    default_constraints = ("features",)

    def __str__(self) -> str:
        return f"rows of {self.size:,} features"

    @property
    def features(self) -> tuple[str, ...]:
        return self.names
