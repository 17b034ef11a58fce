"""Training copies of models: one small loop for PyTorch and one for Keras."""

from deepxplore_py.models.training.base import Loop, Trainee
from deepxplore_py.models.training.copies import trainee
from deepxplore_py.models.training.recipe import Recipe
from deepxplore_py.models.training.samples import fingerprints, scores_of
from deepxplore_py.models.training.torch_loop import Loss, cross_entropy, fit, seeded

__all__ = [
    "Loop",
    "Loss",
    "Recipe",
    "Trainee",
    "cross_entropy",
    "fingerprints",
    "fit",
    "scores_of",
    "seeded",
    "trainee",
]
