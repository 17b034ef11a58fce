"""Criteria for how much of a model a set of inputs exercises."""

from deepxplore_py.coverage.base import Coverage, reaches
from deepxplore_py.coverage.deepgauge import (
    BoundaryCoverage,
    Profile,
    SectionCoverage,
    StrongActivationCoverage,
    TopKCoverage,
)
from deepxplore_py.coverage.neuron import NeuronCoverage

__all__ = [
    "BoundaryCoverage",
    "Coverage",
    "NeuronCoverage",
    "Profile",
    "SectionCoverage",
    "StrongActivationCoverage",
    "TopKCoverage",
    "reaches",
]
