"""Scaling a matrix or a zero-padded convolution to norm 1, whatever the size of its input.

A convolution's norm is at most the greatest norm of its frequency response, which is a
trigonometric polynomial. By M. Riesz's lemma, one of degree n sampled at N even points is nowhere
more than 1 / cos(pi n / N) times its greatest sample. That factor applies once per axis.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepxplore_py.models.graph import matrix_norm

_SAMPLES_PER_DEGREE = 24
_BETWEEN_SAMPLES = math.cos(math.pi / _SAMPLES_PER_DEGREE) ** -2
_TINY = 1e-12


def unit_norm(weight: Tensor, *, least: float = _TINY) -> Tensor:
    """A matrix or a square kernel in float64, over a proved bound on its norm, or over `least`."""
    return weight.double() / max(matrix_norm(_response(weight.double())), least)


class PowerIteration(nn.Module):
    """A running estimate of that bound. It errs low, so it serves for training only."""

    vectors: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        response = _response(weight.detach())
        self.register_buffer("vectors", torch.randn(len(response), weight.shape[1], 2))
        for _ in range(10):
            self._step(response)

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            response = _response(weight)
            image = response @ self._step(response.detach())
            return torch.linalg.vector_norm(image, dim=1).max().clamp_min(_TINY)

    def _step(self, response: Tensor) -> Tensor:
        # Buffers are real, since Module.to drops imaginary parts.
        old = (
            torch.view_as_complex(self.vectors)[..., None]
            if response.is_complex()
            else self.vectors
        )
        new = response.mH @ (response @ old)
        new = torch.where(new.any(1, keepdim=True), functional.normalize(new, dim=1), old)
        self.vectors.copy_(torch.view_as_real(new[..., 0]) if new.is_complex() else new)
        return new


def _response(weight: Tensor) -> Tensor:
    """(frequencies, out, in) matrices, the greatest of whose norms bounds the operator's."""
    size = weight.shape[2] if weight.ndim == 4 else 1
    if size == 1:
        return weight.flatten(1)[None]
    samples = _SAMPLES_PER_DEGREE * (size // 2)
    like = {"dtype": weight.dtype, "device": weight.device}
    angles = torch.outer(torch.arange(samples, **like), torch.arange(size, **like))
    phases = torch.exp(angles * (2j * math.pi / samples))
    # A real kernel's response at -w is the conjugate of that at w, so half the plane will do.
    grid = torch.kron(phases, phases[: samples // 2 + 1]) * _BETWEEN_SAMPLES
    return torch.einsum("ft,oit->foi", grid, weight.flatten(2).to(grid.dtype))
