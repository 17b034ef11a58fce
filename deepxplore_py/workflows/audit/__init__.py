"""`audit`: rank training samples by how likely their label is poisoned."""

import os
from dataclasses import replace

import numpy as np

from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.errors import DataError, UsageError
from deepxplore_py.messages import progress
from deepxplore_py.models import ModelSource
from deepxplore_py.models.training import Loop, Recipe, fingerprints
from deepxplore_py.modes import standard_modes
from deepxplore_py.outputs import new_folder, reporting
from deepxplore_py.pipeline.prepare import class_names, prepare
from deepxplore_py.poison import compare, cross_examine
from deepxplore_py.poison.evidence import ROUNDS
from deepxplore_py.poison.folds import default_recipe
from deepxplore_py.reporting.page import write_page
from deepxplore_py.workflows.audit.files import write_cleaned, write_suspects
from deepxplore_py.workflows.audit.page import audit_page
from deepxplore_py.workflows.audit.result import PAGE, Audit, Flow, Suspect

__all__ = ["Audit", "Flow", "Suspect", "audit"]

_FEWEST_PER_FOLD = 10


@standard_modes()
def audit(
    model: ModelSource,
    data: DataSource,
    *,
    out: str | os.PathLike[str],
    reference: ModelSource | None = None,
    clean: bool = False,
    folds: int = 3,
    epochs: int | None = None,
    learning_rate: float | None = None,
    train: Loop | None = None,
    seed: int = 0,
    device: str = "cpu",
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    space: str | None = None,
) -> Audit:
    """Find flipped labels and patch triggers in labelled data. Nothing is changed in place.

    Args:
        model: Without `reference`, the architecture: its weights are not used. With one, the
            model that was trained on the data.
        out: A new or empty folder, for suspects.csv and audit.html.
        reference: A trusted model, trained on other data.
        clean: Also write a copy of the data without the flagged samples.
        folds: How many fresh copies to train, each without a share of the data.
        epochs, learning_rate: For each copy, in each of two rounds.
        train: Your own loop, `train(network, x, y)`, in place of those.
        size, classes, label_column: See `load_data`.
    """
    if folds < 2:
        raise UsageError(f"--folds is {folds}. It must be 2 or more.")
    tuned = epochs is not None or learning_rate is not None
    if (reference is not None and (tuned or train)) or (train and tuned):
        raise UsageError(
            "--epochs and --learning-rate tune the built-in loop, which does not run with "
            "--reference or a loop of your own. Give only one of these."
        )
    with new_folder(out, data) as folder:
        samples = load_data(
            data, size=size, classes=classes, label_column=label_column, space=space, split="train"
        )
        sources = [model] if reference is None else [model, reference]
        models, samples = prepare(
            sources, samples, command="audit", device=device, check=reference is not None
        )
        samples = replace(samples, class_names=samples.class_names or class_names(models))
        _check(samples, folds)
        if reference is None:
            recipe = default_recipe(len(samples) * (folds - 1) // folds, epochs, learning_rate)
            how: Recipe | Loop = train or recipe
            with progress("Training", ROUNDS * folds) as advance:
                evidence = cross_examine(
                    models[0], samples, how, folds=folds, seed=seed, device=device, advance=advance
                )
        else:
            evidence = compare(models[1], models[0], samples, seed=seed, device=device)
        result = Audit(path=folder, data=samples, evidence=evidence)
        with reporting(folder):
            write_suspects(result)
            write_page(folder / PAGE, audit_page(result))
            if not clean:
                return result
            cleaned = write_cleaned(data, samples, evidence.flagged, folder, label_column)
        return replace(result, cleaned=cleaned)


def _check(data: Dataset, folds: int) -> None:
    if data.y is None:
        raise DataError(
            "The data has no labels to audit. Give class folders, an .npz with x and y, or a CSV "
            "file with --label-column."
        )
    distinct, classes = len(np.unique(fingerprints(data.x))), len(np.unique(data.y))
    if classes < 2 or distinct < _FEWEST_PER_FOLD * folds:
        raise DataError(
            f"The data has {distinct:,} distinct samples of {classes} class(es). An audit "
            f"needs two classes and {_FEWEST_PER_FOLD * folds} samples, and hundreds to see much."
        )
