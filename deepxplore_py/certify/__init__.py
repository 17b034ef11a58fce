"""How far the decision boundary is: a proved radius below, a real counterexample above."""

from deepxplore_py.certify.certifier import Certifier
from deepxplore_py.certify.lipschitz import LayerBound
from deepxplore_py.certify.margins import Margins, Norm, margins
from deepxplore_py.certify.prover import Certificate, Prover, keeps_label
from deepxplore_py.certify.smoothing import Smoothing

__all__ = [
    "Certificate",
    "Certifier",
    "LayerBound",
    "Margins",
    "Norm",
    "Prover",
    "Smoothing",
    "keeps_label",
    "margins",
]
