"""Training copies of models: one small loop for PyTorch and one for Keras."""

from deepxplore_py.models.training.recipe import Recipe
from deepxplore_py.models.training.torch_loop import Loss, cross_entropy, fit, seeded

__all__ = ["Loss", "Recipe", "cross_entropy", "fit", "seeded"]
