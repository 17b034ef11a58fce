"""Ways to a more robust model, and to watch it become one."""

from deepxplore_py.models.once_for_all import OnceForAll
from deepxplore_py.robust.adversarial import AdversarialLoss, adversarial_examples
from deepxplore_py.robust.boundary import BoundaryTracker, MarginRecord
from deepxplore_py.robust.boundary_plot import plot_margins
from deepxplore_py.robust.lipschitz.fixed import Downsample, MaxMin, PadChannels
from deepxplore_py.robust.lipschitz.linear import (
    AOLConv2d,
    AOLLinear,
    LipschitzHead,
    OrthogonalLinear,
)
from deepxplore_py.robust.lipschitz.loss import margin_loss
from deepxplore_py.robust.lipschitz.networks import (
    LipschitzNetwork,
    lipschitz_convnet,
    lipschitz_mlp,
)
from deepxplore_py.robust.lipschitz.residual import CPLConv2d, CPLLinear, SOCConv2d

__all__ = [
    "AOLConv2d",
    "AOLLinear",
    "AdversarialLoss",
    "BoundaryTracker",
    "CPLConv2d",
    "CPLLinear",
    "Downsample",
    "LipschitzHead",
    "LipschitzNetwork",
    "MarginRecord",
    "MaxMin",
    "OnceForAll",
    "OrthogonalLinear",
    "PadChannels",
    "SOCConv2d",
    "adversarial_examples",
    "lipschitz_convnet",
    "lipschitz_mlp",
    "margin_loss",
    "plot_margins",
]
