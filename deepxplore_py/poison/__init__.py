"""Finding poisoned labels in training data: flipped labels, and backdoor triggers."""

from deepxplore_py.poison.evidence import Evidence, compare, cross_examine
from deepxplore_py.poison.patch import Patch
from deepxplore_py.poison.ranking import Flow, Ranking
from deepxplore_py.poison.trigger import Pattern, Trigger, Values

__all__ = [
    "Evidence",
    "Flow",
    "Patch",
    "Pattern",
    "Ranking",
    "Trigger",
    "Values",
    "compare",
    "cross_examine",
]
