"""One small op graph that PyTorch, ONNX and Keras models are lowered to, for certificates."""

from deepxplore_py.models.graph.layer import LipschitzLayer
from deepxplore_py.models.graph.norms import conv_norm, matrix_norm
from deepxplore_py.models.graph.ops import Graph, Unsupported

__all__ = ["Graph", "LipschitzLayer", "Unsupported", "conv_norm", "matrix_norm"]
