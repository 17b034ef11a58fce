"""What every workflow starts with: models that are loaded, and known to fit the data."""

from collections.abc import Iterable, Sequence

import click

from deepxplore_py.data import Dataset, reconcile_labels
from deepxplore_py.models import Model, ModelSource, check_models, load_models


def prepare(
    sources: Sequence[ModelSource],
    data: Dataset,
    *,
    regression: bool = False,
    device: str = "cpu",
    check: bool = True,
) -> tuple[list[Model], Dataset]:
    """Load the models, number the data's labels as they do, and pass on what loading noted."""
    models = load_models(sources, data, regression=regression, device=device)
    if not regression:
        data = reconcile_labels(data, models[0].outputs, class_names(models))
    tell(loading_notes(models, data))
    if check:
        check_models(models, data)
    return models, data


def class_names(models: Sequence[Model]) -> tuple[str, ...]:
    return next((model.class_names for model in models if model.class_names), ())


def loading_notes(models: Sequence[Model], data: Dataset) -> list[str]:
    return [*data.notes, *(note for model in models for note in model.notes)]


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"Note: {note}", err=True)
