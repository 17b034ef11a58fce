"""`audit`: rank training samples by how likely their label is poisoned."""

import os
from dataclasses import replace
from functools import partial

from deepxplore_py.data import DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import progress
from deepxplore_py.models import ModelSource
from deepxplore_py.models.training import Loop
from deepxplore_py.modes import standard_modes
from deepxplore_py.outputs import drafts, new_folder, reporting
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.poison import Flow, compare, cross_examine
from deepxplore_py.poison.estimators import Estimator
from deepxplore_py.poison.evidence import ROUNDS
from deepxplore_py.poison.folds import Folds, Network, default_recipe
from deepxplore_py.reporting.audit import PAGE, SUSPECTS, audit_page
from deepxplore_py.reporting.page import write_page
from deepxplore_py.workflows.audit import inputs
from deepxplore_py.workflows.audit.files import write_cleaned, write_suspects
from deepxplore_py.workflows.audit.inputs import ArraySource
from deepxplore_py.workflows.audit.result import Audit, Suspect

__all__ = ["Audit", "Flow", "Suspect", "audit"]


@standard_modes()
def audit(
    model: ModelSource | None = None,
    data: DataSource | None = None,
    *,
    out: str | os.PathLike[str],
    reference: ModelSource | None = None,
    probabilities: ArraySource | None = None,
    embeddings: ArraySource | None = None,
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
    """Find flipped labels and backdoor triggers in labelled data. Nothing is changed in place.

    Args:
        model: A network, or an estimator with `fit` and `predict_proba`, of which fresh copies
            are trained; or None, to train none. With `reference`, the model that was trained on
            the data.
        out: A new or empty folder, for suspects.csv and audit.html.
        reference: A trusted model, trained on other data.
        probabilities: (samples, classes) answers of models that were not trained on the sample
            that they answer, as an array or an .npy file.
        embeddings: (samples, any) features from a model that was not trained on these labels.
        clean: Also write a copy of the data without the flagged samples.
        folds: How many fresh copies to train, each without a share of the data.
        epochs, learning_rate: For each copy of a network, in each of two rounds.
        train: Your own loop, `train(network, x, y)`, in place of those.
        size, classes, label_column, space: See `load_data`.

    Raises:
        DeepXploreError: The data has no classes to audit, a model or an array does not fit it,
            or `out` cannot be written. No file is then left.
    """
    if data is None:
        raise UsageError("There is nothing to audit. Give the labelled data.")
    if folds < 2:
        raise UsageError(f"--folds is {folds}. It must be 2 or more.")
    if reference is not None and (
        model is None or probabilities is not None or embeddings is not None
    ):
        raise UsageError(
            "--reference is compared with the -m that was trained on the data. Give that model, "
            "and no --probabilities or --embeddings."
        )
    with new_folder(out, data) as folder:
        is_copied = model is not None and reference is None
        estimator = inputs.estimator(model) if is_copied else None
        is_network = is_copied and estimator is None
        tuned = epochs is not None or learning_rate is not None
        if (train and tuned) or ((train or tuned) and not is_network):
            raise UsageError(
                "--epochs and --learning-rate tune the built-in loop for a network, which does not "
                "run with --reference, an estimator or a loop of your own. Give only one of these."
            )
        samples = load_data(
            data, size=size, classes=classes, label_column=label_column, space=space, split="train"
        )
        given = inputs.probabilities(probabilities, samples)
        embedded = inputs.rows_of(embeddings, "--embeddings", samples)
        if is_network or reference is not None:
            sources = [each for each in (model, reference) if each is not None]
            models, samples = prepare(
                sources, samples, command="audit", device=device, check=not is_network
            )
            count = models[0].outputs
        else:
            samples, count = inputs.numbered(samples, given)
        inputs.check(samples, count, folds, given)
        examine = partial(
            cross_examine, samples, count, probabilities=given, embeddings=embedded, seed=seed
        )
        if reference is not None:
            evidence = compare(models[1], models[0], samples, seed=seed, device=device)
        elif model is None:
            evidence = examine()
        else:
            recipe = default_recipe(len(samples) * (folds - 1) // folds, epochs, learning_rate)
            fresh = (
                partial(Network, models[0], samples, train or recipe, device)
                if is_network
                else lambda seed: Estimator(estimator, samples, count)
            )
            with progress("Training", ROUNDS * folds) as advance:
                evidence = examine(copies=Folds(fresh, samples, folds, seed=seed, advance=advance))
        result = Audit(path=folder, data=samples, evidence=evidence)
        with reporting(folder), drafts(folder) as scratch:
            write_suspects(result, scratch / SUSPECTS)
            write_page(scratch / PAGE, audit_page(result))
            if clean:
                cleaned = write_cleaned(data, samples, evidence.flagged, scratch, label_column)
                result = replace(result, cleaned=folder / cleaned.name)
        return result
