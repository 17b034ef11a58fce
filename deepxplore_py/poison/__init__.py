"""Finding poisoned labels in training data: flipped labels, and patch triggers."""

from deepxplore_py.poison.evidence import Evidence, compare, cross_examine
from deepxplore_py.poison.triggers import Trigger

__all__ = ["Evidence", "Trigger", "compare", "cross_examine"]
