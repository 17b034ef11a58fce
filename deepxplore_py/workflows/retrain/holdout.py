"""Labelled data in two parts that share no sample: one to train on, and one to measure on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deepxplore_py.data import Dataset, DataSource, load_data, reconcile_labels
from deepxplore_py.data.matching import conformed
from deepxplore_py.errors import DataError
from deepxplore_py.messages import tell
from deepxplore_py.models import Model
from deepxplore_py.models.training import fingerprints, scores_of
from deepxplore_py.pipeline.prepare import class_names

_SHARE, _MOST = 0.1, 5000
_FEWEST = 20


def read(source: DataSource, **reading: Any) -> Dataset:
    data = load_data(source, **reading)
    if data.y is not None and data.y.dtype.kind == "f":
        raise DataError(
            "The labels are not classes, and retrain is for classifiers. For regression, run "
            "generate and then augment, and train on the result with your own loop."
        )
    return data


def own_test_split(source: DataSource, data: Dataset) -> DataSource | None:
    """The source again, if it has test inputs beside the training inputs that `data` holds."""
    return source if data.has_test_split and not isinstance(source, Dataset) else None


def read_holdout(
    source: DataSource, data: Dataset, models: Sequence[Model], **reading: Any
) -> Dataset:
    """Held-out data with the size, the columns and the class numbers of `data`."""
    if data.files:  # Each folder would otherwise take the size that most of its images have.
        reading["size"] = data.shape[1:]
    holdout = conformed(read(source, **reading), data.space, "--holdout")
    holdout = reconcile_labels(holdout, models[0].outputs, data.class_names or class_names(models))
    tell(note for note in holdout.notes if note not in data.notes)
    return holdout


def labelled(data: Dataset, models: Sequence[Model], device: str) -> Dataset:
    """Data without labels gets the models' agreed answers, and loses the samples that have none."""
    if data.y is not None:
        return data
    answers = np.stack([scores_of(model, data.x, device).argmax(1).numpy() for model in models])
    agreed = np.flatnonzero((answers == answers[0]).all(0))
    tell([f"Without labels, the models' agreed answers serve: {len(agreed):,} of {len(data):,}."])
    return replace(data, y=answers[0]).take(agreed)


def split(data: Dataset, holdout: Dataset | None, seed: int) -> tuple[Dataset, Dataset]:
    """What to train on, and what to measure on. Copies of the latter are not trained on."""
    given = holdout is not None
    if holdout is None:
        order = np.random.default_rng(seed).permutation(len(data))
        holdout = data.take(np.sort(order[: min(int(_SHARE * len(data)), _MOST)]))
    training = data.take(np.flatnonzero(~np.isin(fingerprints(data.x), fingerprints(holdout.x))))
    if len(training) < _FEWEST or not len(holdout):
        raise DataError(
            f"Only {len(training):,} samples are left to train on, and {len(holdout):,} to measure "
            "on. Give more data" + (", and a --holdout that is no part of it." if given else ".")
        )
    if given and len(training) < len(data):
        tell([f"{len(data) - len(training):,} samples are in the holdout too, and are left out."])
    return training, holdout
