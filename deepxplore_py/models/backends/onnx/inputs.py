"""From a preprocessed batch to the named inputs of an ONNX model."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from deepxplore_py.data.matching import find_columns
from deepxplore_py.data.text import listing
from deepxplore_py.errors import ModelError
from deepxplore_py.models import columns
from deepxplore_py.models.backends.onnx.proto import onnx
from deepxplore_py.models.runtime import stored
from deepxplore_py.spaces import Space


class Inputs:
    """What a model declares of its inputs, and how they are fed."""

    def __init__(self, model: Any, session: Any) -> None:
        self._declared = session.get_inputs()
        self.names = [tensor.name for tensor in self._declared]
        sizes = _sizes(self._declared[0])
        self.batch: int | None = sizes[0]
        self.shape = tuple(sizes[1:]) or None
        """One input of the batch that `feed` takes."""
        self._dtypes = {
            tensor.name: onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)
            for tensor in model.graph.input
            if tensor.name in self.names
        }
        self.dtype = self._dtypes[self.names[0]]
        self._words = _vocabulary(model.graph)
        self._columns: dict[str, list[int]] = {}
        """The columns of a table that each input takes, if they go by name or hold text."""

    def bind(self, space: Space) -> None:
        table = columns.table_of(space)
        narrow = all(
            math.prod(n or 0 for n in _sizes(tensor)[1:]) == 1 for tensor in self._declared
        )
        if table and narrow and (len(self.names) > 1 or table.size > 1):
            found = dict(zip(self.names, find_columns(self.names, table.names), strict=True))
            self._columns = {name: [place] for name, place in found.items() if place is not None}
            absent = [name for name in self.names if name not in self._columns]
            if absent and len(self.names) > 1:
                raise ModelError(columns.lacking(absent, table))
        elif len(self.names) > 1:
            advice = "Export it with just one" + (", or with one for each column" if table else "")
            raise ModelError(
                f"It takes {len(self.names)} inputs ({listing(self.names)}). {advice}."
            )
        elif table and self.dtype.kind == "O" and self.shape in (table.shape, (None,), None):
            self._columns = {self.names[0]: list(range(table.size))}
        if not (table and self._columns):
            columns.require_numbers(space)
            return
        for name, places in self._columns.items():
            if self._dtypes[name].kind != "O" and table.column(places[0]).categories:
                raise ModelError(
                    f"Its input {name} takes numbers, but that column holds text. Give the table "
                    "as it was encoded for this model, or export the encoder with it."
                )
        self._table = columns.in_its_words(table, self._words)
        self.shape, self.dtype = table.shape, np.dtype(np.float64)

    def feed(self, x: Tensor) -> dict[str, np.ndarray]:
        if not self._columns:
            return {self.names[0]: stored(x, self.dtype)}
        rows, fed = stored(x, np.float64), {}
        for tensor in self._declared:
            parts = [self._typed(rows[:, p], p, tensor.name) for p in self._columns[tensor.name]]
            depth = [1] * (len(tensor.shape) - 2)
            shape = (-1, len(parts), *depth) if len(tensor.shape) != 1 else (-1,)
            fed[tensor.name] = np.stack(parts, 1).reshape(shape)
        return fed

    def _typed(self, values: np.ndarray, place: int, name: str) -> np.ndarray:
        column, dtype = self._table.column(place), self._dtypes[name]
        if dtype.kind == "O":
            # A string cannot be NaN. Exporters write that as "nan", and imputers look for "".
            gap = next((w for w in (column.missing, "nan", "None") if w in self._words), "")
            text = column.decoded(values).astype(str).astype(object)
            return np.where(np.isnan(values), gap, text)
        if dtype.kind != "f" and (values != values.round()).any():
            raise ValueError(f"its input {name} takes whole numbers, and no fraction or gap")
        return values.astype(dtype)


def _sizes(tensor: Any) -> list[int | None]:
    return [n if isinstance(n, int) and n > 0 else None for n in tensor.shape] or [None]


def _vocabulary(graph: Any) -> set[str]:
    """The text that its encoders know."""
    return {
        word.decode(errors="replace")
        for node in graph.node
        for attribute in node.attribute
        if attribute.name in ("cats_strings", "keys_strings", "classes_strings")
        for word in attribute.strings
    }
