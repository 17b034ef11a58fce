"""Which changes to a seed are allowed, and how to move among them."""

from deepxplore_py.constraints.base import Constraint, Edits, Rng, Step
from deepxplore_py.constraints.family import Family
from deepxplore_py.constraints.loading import ConstraintSource, kind_of, load_constraints

__all__ = [
    "Constraint",
    "ConstraintSource",
    "Edits",
    "Family",
    "Rng",
    "Step",
    "kind_of",
    "load_constraints",
]
