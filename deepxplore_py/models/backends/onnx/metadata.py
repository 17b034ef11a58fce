"""What an ONNX file says of its outputs: their classes, their task, and the label to go by."""

import ast
from contextlib import suppress
from typing import Any

import numpy as np

from deepxplore_py.models.backends.onnx.proto import onnx

Classes = list[str] | list[int]

_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze")
_KEEP_COLUMNS = (*_KEEP_VALUES, "Normalizer", "Softmax")


def maker(model: Any, output: str, through: tuple[str, ...] = _KEEP_COLUMNS) -> Any:
    """The node that an output comes from, behind any of these kinds."""
    makers = {name: node for node in model.graph.node for name in node.output}
    node = makers.get(output)
    while node and node.op_type in through and node.input[0] in makers:
        node = makers[node.input[0]]
    return node or onnx.NodeProto()


def classes_of(model: Any, output: str) -> Classes:
    """The class of each of an output's columns, or of each value of a label. It may be unknown."""
    node = maker(model, output)
    for attribute in node.attribute:
        if attribute.name.startswith("classlabels_") and (attribute.strings or attribute.ints):
            return [name.decode(errors="replace") for name in attribute.strings] or [
                *attribute.ints
            ]
    if node.op_type == "ArrayFeatureExtractor" and label_of(model) == output:
        for table in (t for t in model.graph.initializer if t.name == node.input[0]):
            return onnx.numpy_helper.to_array(table).ravel().tolist()
    if (label := label_of(model)) not in (None, output):
        return classes_of(model, str(label))
    with suppress(KeyError, ValueError, SyntaxError, TypeError):  # As Ultralytics writes them.
        names = ast.literal_eval(_properties(model)["names"])
        return [str(names[i]) for i in range(len(names))]
    return []


def label_of(model: Any) -> str | None:
    """The output that gives the class, in a file with that and the scores alone."""
    outputs = model.graph.output
    kinds = (onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.STRING)
    labels = [
        output.name
        for output in outputs
        if output.type.tensor_type.elem_type in kinds
        and ("label" in output.name.lower() or maker(model, output.name).op_type == "ArgMax")
    ]
    return labels[0] if len(labels) == 1 and len(outputs) == 2 else None


def task_of(model: Any, output: str) -> str | None:
    scored = maker(model, output, (*_KEEP_COLUMNS, "ZipMap")).op_type in _CLASSIFIERS
    if scored or _properties(model).get("task") == "classify":
        return "classify"
    node = maker(model, output, _KEEP_VALUES)
    transforms = {a.s for a in node.attribute if a.name == "post_transform"}
    return "regress" if node.op_type in _REGRESSORS and transforms <= {b"NONE"} else None


def is_of_places(model: Any) -> bool:
    """Whether the classes that it names are those of boxes or pixels, and not of columns."""
    return any(len(output.type.tensor_type.shape.dim) > 2 for output in model.graph.output)


def list_axes(model: Any) -> dict[str, int]:
    """For each output that is as long as suppression leaves it, the axis that varies."""
    if not any(node.op_type == "NonMaxSuppression" for node in model.graph.node):
        return {}
    batch, axes = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param, {}
    for output in model.graph.output:
        dims = enumerate(output.type.tensor_type.shape.dim)
        if free := [
            i for i, d in dims if not d.dim_value and (i or d.dim_param != batch or not batch)
        ]:
            axes[output.name] = free[0]
    return axes


def names_of(classes: Classes) -> tuple[str, ...]:
    """In the order of `column_order`. Numbers that only count the columns are no names."""
    listed = [classes[column] for column in column_order(classes)]
    return () if listed == list(range(len(listed))) else tuple(map(str, listed))


def column_order(classes: Classes) -> list[int]:
    """Numbered classes go by their numbers, as they do in a model that does not list them."""
    numbered = not any(isinstance(name, str) for name in classes)
    return np.argsort(classes).tolist() if numbered else list(range(len(classes)))


def contradictions(labels: np.ndarray, scores: np.ndarray, classes: Classes) -> int:
    """On how many inputs a class outscores the label's. The scores are in `column_order`."""
    names = names_of(classes) or [str(column) for column in range(scores.shape[1])]
    columns = {name: column for column, name in enumerate(names)}
    if len(names) != scores.shape[1] or not all(str(label) in columns for label in labels):
        return 0
    chosen = scores[np.arange(len(scores)), [columns[str(label)] for label in labels]]
    return int((chosen < scores.max(1)).sum())


def _properties(model: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}
