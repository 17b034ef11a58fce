"""Batch norm that depends on lam and on the width."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepxplore_py.models.once_for_all.slimming import Cut

CODE_SIZE = 128


@dataclass(frozen=True)
class Condition:
    """What a batch asks of every norm. Rows are sorted so that those with lam = 0 come first."""

    width: int
    """An index into the network's widths."""
    standard_rows: int
    mix: Tensor
    """(rows, trained lams): the share of each trained lam in each row's."""
    codes: Tensor
    """(trained lams, CODE_SIZE)."""


class ConditionalNorm(nn.Module):
    """For each width a pair of batch norms, one for lam = 0 and one for the rest, then FiLM.

    It starts out equal to the norm that it replaces.
    """

    def __init__(self, norm: nn.BatchNorm2d, cuts: list[Cut], *, dual: bool) -> None:
        super().__init__()
        self.channels = [cut[0] if cut else slice(None) for cut in cuts]
        self.norms: Any = nn.ModuleList(
            nn.ModuleList(_part(norm, kept) for _ in range(1 + dual)) for kept in self.channels
        )
        size = norm.num_features
        self.film = nn.Sequential(
            nn.Linear(CODE_SIZE, size), nn.LeakyReLU(), nn.Linear(size, 2 * size)
        )
        for parameter in self.film[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, condition: Condition) -> Tensor:
        pair, split = self.norms[condition.width], condition.standard_rows
        if len(pair) == 2 and 0 < split < len(x):
            x = torch.cat(
                [_normalize(*part) for part in zip(pair, x.tensor_split([split]), strict=True)]
            )
        else:
            x = _normalize(self._norm(condition), x)
        scale, shift = self._film(condition).to(x.dtype).view(2, *x.shape[:2], *[1] * (x.ndim - 2))
        return torch.addcmul(shift, x, scale)

    def folded(self, condition: Condition) -> dict[str, Tensor]:
        """The state of the one plain batch norm that equals this under a one-row condition."""
        norm = self._norm(condition)
        scale, shift = self._film(condition)[:, 0]
        return norm.state_dict() | {
            "weight": norm.weight * scale,
            "bias": norm.bias * scale + shift,
        }

    def _norm(self, condition: Condition) -> nn.BatchNorm2d:
        return self.norms[condition.width][0 if condition.standard_rows else -1]

    def _film(self, condition: Condition) -> Tensor:
        """(2, rows, channels): the scales, then the shifts."""
        scale, shift = self.film(condition.codes).chunk(2, 1)
        table = torch.stack([1 + scale, shift])[..., self.channels[condition.width]]
        return condition.mix @ table


def _part(norm: nn.BatchNorm2d, kept: slice | list[int]) -> nn.Module:
    size = len(torch.empty(norm.num_features)[kept])
    part = type(norm)(size, norm.eps, norm.momentum)
    state = {
        name: value[kept] if value.ndim else value for name, value in norm.state_dict().items()
    }
    part.load_state_dict(state, strict=False)
    return part


def _normalize(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    if len(x) > 1:
        return norm(x)
    # A lone row has no statistics of its own. The copies keep later updates out of its gradient.
    assert norm.running_mean is not None and norm.running_var is not None
    mean, variance = norm.running_mean.clone(), norm.running_var.clone()
    return functional.batch_norm(x, mean, variance, norm.weight, norm.bias, eps=norm.eps)
