"""Handing a table's columns to a model that asks for them by name."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from deepxplore_py.data.text import listing
from deepxplore_py.errors import ModelError
from deepxplore_py.spaces import Space, Table
from deepxplore_py.spaces.table import Column


def table_of(space: Space) -> Table | None:
    return space if isinstance(space, Table) else None


def require_numbers(space: Space) -> None:
    """Refuse text to a model that takes plain numbers: only its author knows how it was coded."""
    if (table := table_of(space)) and (refusal := text_refusal(table)):
        raise ModelError(refusal)


def text_refusal(table: Table) -> str | None:
    if not table.text:
        return None
    return (
        f"It does not take the text in {listing([table.names[place] for place in table.text])}. "
        "If a column holds the labels, name it with --label-column. Otherwise give the table as "
        "it was encoded for this model, or a pipeline or a function that takes a data frame."
    )


def lacking(names: Sequence[str], table: Table) -> str:
    ids = [name for name in names if name in table.ids]
    fix = (
        f"Skipped as ids: {listing(ids)}. load_data(..., id_columns=[]) keeps them."
        if ids
        else f"The features are {listing(table.names, 10)}. Rename them, or see --label-column."
    )
    return f"It takes columns that the table lacks: {listing(names)}. {fix}"


def in_its_words(table: Table, vocabulary: Collection[str]) -> Table:
    """The table with each category spelt as a model knows it, if that differs only by spaces.

    Whoever trained it may have kept the space after a comma, or read "?" as a category.
    """
    known = {word.strip(): word for word in sorted(vocabulary)} | {w: w for w in vocabulary}

    def respelt(column: Column) -> Column:
        words = tuple(known.get(word, word) for word in column.categories)
        distinct = words and len(set(words)) == len(words)
        missing = known.get(column.missing, column.missing)
        return replace(column, categories=words, missing=missing) if distinct else column

    return replace(table, columns=tuple(map(respelt, table.columns))) if table.text else table
