"""What the layers share: a stated constant, and weights that keep to it in eval mode."""

import math
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from deepxplore_py.errors import UsageError
from deepxplore_py.models.graph import LipschitzLayer


class Scaled(nn.Module):
    """A 1-Lipschitz map, times a constant."""

    def __init__(self, constant: float) -> None:
        super().__init__()
        self.constant = positive(constant, "constant")

    def scaled(self, y: Tensor) -> Tensor:
        return y if self.constant == 1 else y * self.constant


class Bounded(Scaled, LipschitzLayer):
    """A layer that states its bound, which `certify` takes on trust."""

    def lipschitz(self, shape: tuple[int, ...] = ()) -> float:
        """The L2 bound for inputs of any size. It is proved for eval mode and our forward only."""
        ours = type(self).forward.__module__.startswith(__package__)
        return self.constant if ours and not self.training else math.inf


class Constrained(Scaled, ABC):
    """A layer whose weight is derived from free parameters.

    Training derives it at each step, cheaply and approximately. Eval mode derives it in float64
    with a proof, once for each state of the parameters, and treats it as a constant.
    """

    _proved: Tensor | None = None
    _proved_for: tuple[Tensor, ...] = ()

    def __init__(self, constant: float) -> None:
        super().__init__(constant)
        self.register_load_state_dict_post_hook(_refresh)

    @abstractmethod
    def derive(self) -> Tensor:
        """The weight for one training step."""

    @abstractmethod
    def prove(self) -> Tensor:
        """A float64 weight whose operator norm is at most 1."""

    def unit_weight(self) -> Tensor:
        if self.training:
            return self.derive()
        # A tracer cannot compare values; it gets the weight that eval() or loading prepared.
        if self._proved is None or not (torch.compiler.is_compiling() or self._is_current()):
            return self._freeze()
        return self._proved

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        _refresh(self)
        return self

    def _is_current(self) -> bool:
        # By value: version counters miss writes through .data, as moving averages make them.
        return all(
            (old.dtype, old.device) == (new.dtype, new.device) and torch.equal(old, new)
            for old, new in zip(self._proved_for, self._state(), strict=True)
        )

    def _state(self) -> list[Tensor]:
        return list(self.parameters())

    def _freeze(self) -> Tensor:
        state = self._state()
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(state[0].device.type, enabled=False),
        ):
            self._proved = _round_inward(self.prove(), state[0].dtype)
            self._proved_for = tuple(tensor.clone() for tensor in state)
        return self._proved


def _refresh(layer: Constrained, _keys: object = None) -> None:
    if not layer.training:
        layer.unit_weight()


def _round_inward(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Shrink a weight of norm at most 1 by so much that rounding cannot take the norm past 1.

    Rounding adds an operator whose norm is at most the sum of its taps' Frobenius norms. A float64
    copy of a layer rounds as float32 does, so that it is the same function.
    """
    coarse = torch.float32 if dtype == torch.float64 else dtype
    error = torch.finfo(coarse).eps * torch.linalg.vector_norm(weight, dim=(0, 1)).sum()
    return (weight / (1 + error)).to(coarse).to(dtype)


def positive(value: float, name: str) -> float:
    if not 0 < value < math.inf:
        raise UsageError(f"{name} must be a positive number, not {value}.")
    return float(value)
