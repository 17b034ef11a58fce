"""Stop before a search whose models are plainly fed the wrong inputs."""

from collections.abc import Sequence

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.errors import ModelError
from deepxplore_py.models.base import Model


def check_models(models: Sequence[Model], data: Dataset) -> None:
    """Raise `ModelError` if the models cannot be compared."""
    if len({model.outputs for model in models}) > 1:
        counts = ", ".join(f"{model.name} has {model.outputs}" for model in models)
        raise ModelError(f"The models have different numbers of outputs: {counts}.")
