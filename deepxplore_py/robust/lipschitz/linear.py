"""Linear layers of bounded norm: orthogonal, almost orthogonal, and a classifier's last."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrizations

from deepxplore_py.robust.lipschitz.base import Bounded, Constrained
from deepxplore_py.robust.lipschitz.spectral import unit_norm


class OrthogonalLinear(Constrained, Bounded):
    """A dense layer with orthonormal rows or columns, by torch's Cayley parametrisation."""

    def __init__(self, in_features: int, out_features: int, *, constant: float = 1.0) -> None:
        super().__init__(constant)
        self.linear = nn.Linear(in_features, out_features)
        nn.init.zeros_(self.linear.bias)
        parametrizations.orthogonal(self.linear, orthogonal_map="cayley")

    def forward(self, x: Tensor) -> Tensor:
        return self.scaled(functional.linear(x, self.unit_weight(), self.linear.bias))

    def derive(self) -> Tensor:
        with torch.autocast(self.linear.bias.device.type, enabled=False):
            return self.linear.weight

    def prove(self) -> Tensor:
        # In float32 the parametrisation is orthogonal only to about 1e-5.
        return unit_norm(self.linear.weight)

    def _state(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]


class _AlmostOrthogonal(Constrained, Bounded):
    """Rescales each input channel until the Gram matrix is diagonally dominated by the identity."""

    def __init__(self, shape: tuple[int, ...], constant: float) -> None:
        super().__init__(constant)
        # A lone orthogonal tap is left as it is by the rescaling; random taps would be shrunk.
        weight = torch.zeros(shape)
        taps = weight.view(*shape[:2], -1)
        initialize = nn.init.eye_ if shape[0] == shape[1] else nn.init.orthogonal_
        taps[..., taps.shape[2] // 2] = initialize(torch.empty(shape[:2]))
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(shape[0]))

    def derive(self) -> Tensor:
        return _rescaled(self.weight)

    def prove(self) -> Tensor:
        return _rescaled(self.weight.double())


class AOLLinear(_AlmostOrthogonal):
    """An almost-orthogonal dense layer (Prach and Lampert, 2022)."""

    def __init__(self, in_features: int, out_features: int, *, constant: float = 1.0) -> None:
        super().__init__((out_features, in_features), constant)

    def forward(self, x: Tensor) -> Tensor:
        return self.scaled(functional.linear(x, self.unit_weight(), self.bias))


class AOLConv2d(_AlmostOrthogonal):
    """An almost-orthogonal convolution. It pads with zeros, by default half the kernel."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int | str | None = None,
        *,
        constant: float = 1.0,
    ) -> None:
        super().__init__((out_channels, in_channels, kernel_size, kernel_size), constant)
        self.stride = stride
        self.padding = kernel_size // 2 if padding is None else padding

    def forward(self, x: Tensor) -> Tensor:
        weight = self.unit_weight()
        return self.scaled(functional.conv2d(x, weight, self.bias, self.stride, self.padding))


class LipschitzHead(Constrained):
    """A last layer: any matrix, scaled to norm `constant`.

    It states no bound, so `certify` sees a plain linear map and takes each pair of classes apart.
    """

    def __init__(self, in_features: int, classes: int, *, constant: float = 1.0) -> None:
        super().__init__(constant)
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(classes, in_features)))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.scaled(self.unit_weight()), self.scaled(self.bias))

    def derive(self) -> Tensor:
        return self.weight / torch.linalg.matrix_norm(self.weight, 2)

    def prove(self) -> Tensor:
        return unit_norm(self.weight)


def _rescaled(weight: Tensor) -> Tensor:
    if weight.ndim == 2:
        gram = weight.T @ weight
    else:
        by_input = weight.transpose(0, 1)
        gram = functional.conv2d(by_input, by_input, padding=weight.shape[2] - 1)
    scale = (gram.abs().flatten(1).sum(1) + 1e-12).rsqrt()
    return weight * scale.view(-1, *[1] * (weight.ndim - 2))
