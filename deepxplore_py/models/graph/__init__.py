"""One small op graph that PyTorch, ONNX and Keras models are lowered to, for certificates."""

from deepxplore_py.models.graph.devices import exact_device
from deepxplore_py.models.graph.layer import LipschitzLayer
from deepxplore_py.models.graph.lower import Lowered, exact_units, lower, slack, uncertifiable
from deepxplore_py.models.graph.norms import conv_norm, matrix_norm
from deepxplore_py.models.graph.ops import Graph, Unsupported

__all__ = [
    "Graph",
    "LipschitzLayer",
    "Lowered",
    "Unsupported",
    "conv_norm",
    "exact_device",
    "exact_units",
    "lower",
    "matrix_norm",
    "slack",
    "uncertifiable",
]
