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
    weight = weight.double()
    if weight.ndim == 2:
        return weight / max(matrix_norm(weight), least)
    taps = weight.flatten(2) + 0j
    responses = (torch.einsum("ft,oit->foi", few, taps) for few in _phases(weight).split(8))
    return weight / max(*map(matrix_norm, responses), least)


class PowerIteration(nn.Module):
    """A running estimate of that bound, with a vector for each frequency.

    It errs low, so it serves for training only.
    """

    vectors: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        # Real and imaginary parts, since Module.to would drop the latter.
        self.register_buffer("vectors", torch.randn(len(_phases(weight)), weight.shape[1], 2))
        for _ in range(10):
            self(weight.detach())

    def forward(self, weight: Tensor) -> Tensor:
        matrix, phases = weight.flatten(1).float(), _phases(weight.float())[:, None]

        def response(vectors: Tensor) -> Tensor:
            return _times((vectors[..., None] * phases).flatten(1), matrix.T)

        with torch.autocast(weight.device.type, enabled=False):
            with torch.no_grad():
                old = torch.view_as_complex(self.vectors.float())
                new = (_times(response(old), matrix).view(*old.shape, -1) * phases.conj()).sum(2)
                new = functional.normalize(new.where(new.any(1, keepdim=True), old))
                self.vectors.copy_(torch.view_as_real(new))
            return torch.linalg.vector_norm(response(new), dim=1).max().clamp_min(_TINY)


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    """Complex rows times a real matrix."""
    return torch.complex(*(torch.cat([rows.real, rows.imag]) @ matrix).chunk(2))


def _phases(weight: Tensor) -> Tensor:
    """(frequencies, taps): each tap's factor in each sample of the response, with the allowance."""
    size = weight.shape[2] if weight.ndim == 4 else 1
    if size == 1:
        return weight.new_ones(1, 1) + 0j
    samples = _SAMPLES_PER_DEGREE * (size // 2)
    turns = torch.arange(samples, dtype=weight.dtype, device=weight.device)
    phases = torch.exp(torch.outer(turns, turns[:size]) * (2j * math.pi / samples))
    # A real kernel's response at -w is the conjugate of that at w, so half the plane will do.
    return torch.kron(phases, phases[: samples // 2 + 1]) * _BETWEEN_SAMPLES
