"""What an audit is given beside the data, and whether the labels can be audited."""

import os
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from deepxplore_py.data import Dataset, reconcile_labels
from deepxplore_py.errors import DataError, UsageError
from deepxplore_py.messages import tell
from deepxplore_py.models import ModelSource, ModelSpec
from deepxplore_py.models.backends.banners import without_banners
from deepxplore_py.models.loading import factories
from deepxplore_py.models.loading.live import constructed
from deepxplore_py.models.runtime import FAILURES
from deepxplore_py.models.training import fingerprints
from deepxplore_py.poison.estimators import is_estimator

ArraySource = ArrayLike | str | os.PathLike[str]

_FEWEST_PER_FOLD = 10


def estimator(model: ModelSource | None) -> Any:
    """The estimator that a MODEL is or builds, or None for any other model."""
    spec = ModelSpec.parse(model) if isinstance(model, str) else model
    spec = (spec if isinstance(spec, ModelSpec) else ModelSpec(spec)).resolved()
    found = factories.imported(*spec.factory) if spec.factory else nullcontext(spec.source)
    try:
        with without_banners(), found as source:
            built = constructed(source)
    except FAILURES:
        return None  # Loading it as a network will say what is wrong.
    if not is_estimator(built):
        return None
    if options := spec.options.keys() - {"name"}:
        raise UsageError(f"{min(options)}= does not apply to an estimator. Put it in a pipeline.")
    return built


def rows_of(source: ArraySource | None, option: str, data: Dataset) -> np.ndarray | None:
    """A matrix of finite numbers with a row for each sample."""
    if source is None:
        return None
    try:
        if isinstance(source, str | os.PathLike):
            source = np.load(source, allow_pickle=False)
        elif isinstance(source, torch.Tensor):
            source = source.float().numpy(force=True)
        array = np.asarray(source, np.float32)
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise DataError(
            f"{option} cannot be read as numbers: {error}. Give an array or an .npy file."
        ) from error
    if array.ndim != 2 or len(array) != len(data) or not array.size:
        raise DataError(
            f"{option} has the shape {array.shape}. It needs a row for each of the "
            f"{len(data):,} samples, in their order."
        )
    if not np.isfinite(array).all():
        raise DataError(f"{option} has values that are not finite. Compute them again.")
    return array


def probabilities(source: ArraySource | None, data: Dataset) -> np.ndarray | None:
    array = rows_of(source, "--probabilities", data)
    if array is not None and (array.min() < 0 or abs(array.sum(1) - 1).max() > 0.02):
        raise DataError(
            "--probabilities needs a column for each class, and rows that sum to 1. Apply softmax "
            "to logits."
        )
    return array


def numbered(data: Dataset, given: np.ndarray | None) -> tuple[Dataset, int]:
    """The data and its number of classes, where no network says how many there are."""
    y = _labels(data)
    count = max(len(data.class_names), int(y.max()) + 1)
    if count > len(data):
        raise DataError(
            f"The labels run up to {count - 1:,}, in {len(data):,} samples. Number the classes "
            "from 0, or list them with --classes."
        )
    if given is not None and not data.class_names:
        count = max(count, given.shape[1])
    data = reconcile_labels(data, count)
    tell(data.notes)
    return data, count


def check(data: Dataset, count: int, folds: int, given: np.ndarray | None) -> None:
    distinct, classes = len(np.unique(fingerprints(data.x))), len(np.unique(_labels(data)))
    if classes < 2 or distinct < _FEWEST_PER_FOLD * folds:
        raise DataError(
            f"The data has {distinct:,} distinct samples of {classes} class(es). An audit "
            f"needs two classes and {_FEWEST_PER_FOLD * folds} samples, and hundreds to see much."
        )
    if given is not None and given.shape[1] != count:
        raise DataError(
            f"--probabilities has {given.shape[1]} columns, and there are {count} classes. Give a "
            "column for each class, in their order."
        )


def _labels(data: Dataset) -> np.ndarray:
    if data.y is None:
        raise DataError(
            "The data has no labels to audit. Give class folders, an .npz with x and y, or a CSV "
            "file with --label-column."
        )
    if data.y.ndim != 1 or data.y.dtype.kind == "f":
        raise DataError("An audit needs one class for each sample, and these labels are not that.")
    return data.y
