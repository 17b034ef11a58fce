"""Models under test, each behind its own runtime and preprocessing."""

from deepxplore_py.models.base import (
    Activations,
    Layer,
    Model,
    ModelInfo,
    Objective,
    Whitebox,
)
from deepxplore_py.models.loading.align import TaskSource
from deepxplore_py.models.loading.check import check_models, check_outputs
from deepxplore_py.models.loading.forms import runs_code
from deepxplore_py.models.loading.load import ModelSource, load_models, with_network
from deepxplore_py.models.spec import ModelSpec

__all__ = [
    "Activations",
    "Layer",
    "Model",
    "ModelInfo",
    "ModelSource",
    "ModelSpec",
    "Objective",
    "TaskSource",
    "Whitebox",
    "check_models",
    "check_outputs",
    "load_models",
    "runs_code",
    "with_network",
]
