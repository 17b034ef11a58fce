"""What can be proved of one model, by the best of the methods that apply."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from deepxplore_py.certify.bounds import check_supported, least_gaps
from deepxplore_py.certify.lipschitz import Lipschitz, lipschitz, steepest_slope
from deepxplore_py.certify.margins import Norm
from deepxplore_py.certify.regions import Box, around, largest_radius
from deepxplore_py.errors import UsageError
from deepxplore_py.models import Model
from deepxplore_py.models.graph import Lowered, Unsupported, exact_device, exact_units, lower

Method = Literal["lipschitz", "bounds"]

_LARGEST_RADIUS = 1e30
"""Stands for the infinite radius of a constant model."""
_ROUNDING = 2.0**-20
"""Sixteen float32 roundings."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """How far one input is from one model's decision boundary: between `radius` and `margin`."""

    margin: float | None = None
    """The distance to a counterexample that the model's runtime has confirmed."""
    radius: float | None = None
    """No nearer input has another label. This is proved."""
    method: str | None = None
    """What proved the radius."""
    reason: str | None = None
    """Why there is no radius."""


class Prover:
    """Proofs about one model on inputs like `example`, a batch. Costly work is done once."""

    def __init__(self, model: Model, example: Tensor) -> None:
        self.model, self._device = model, exact_device(example.device)
        self.lowered: Lowered | None = None
        self.reason: str | None = None
        """Why nothing can be proved."""
        self.linear_reason: str | None = None
        """Why linear bounds cannot be used."""
        try:
            self.lowered = lower(model, example)
            check_supported(self.lowered.graph)
        except Unsupported as error:
            self.linear_reason = str(error)
            self.reason = None if self.lowered else str(error)

    @cached_property
    def lipschitz(self) -> Lipschitz | None:
        return lipschitz(self.lowered.graph, self._device) if self.lowered else None

    @property
    def constant(self) -> float | None:
        """The global L2 Lipschitz bound on the logits, if there is a finite one."""
        bound = self.lipschitz
        return bound.constant if bound and math.isfinite(bound.constant) else None

    def steepest_slope(self, x: Tensor) -> float | None:
        """The largest gradient norm found near a batch. One above the bound withdraws it."""
        slope = steepest_slope(self.lowered, x) if self.lowered else None
        if slope and self.constant is not None and slope > self.constant * 1.001:
            self.lowered = self.lipschitz = None
            self.reason = "a gradient is steeper than the bound, so the model breaks an assumption"
        return slope

    def radii(
        self, x: Tensor, norm: Norm = "l2", method: Method = "lipschitz"
    ) -> list[Certificate]:
        """A proved radius of the model's own label for each input of a batch."""
        if not (self.lowered and self.lipschitz and len(x)):
            return [Certificate(reason=self.reason)] * len(x)
        labels, gaps, slacks = self.lowered.gaps(x)
        radii = self._l2_radii(x, labels, gaps) / math.sqrt(1 if norm == "l2" else x[0].numel())
        certificates = []
        for row, (gap, radius) in enumerate(
            zip(gaps.amin(1).tolist(), radii.tolist(), strict=True)
        ):
            best = radius = min(radius, _LARGEST_RADIUS) if radius > 0 else 0.0
            if gap > 0 and method == "bounds" and not self.linear_reason:
                best = self._widened(
                    exact_units(x[row]), int(labels[row]), gap, float(slacks[row]), radius, norm
                )
            if best > 0:
                certificates.append(
                    Certificate(radius=best, method="bounds" if best > radius else "lipschitz")
                )
            else:
                certificates.append(Certificate(reason=self._why_not(x[row : row + 1], gap)))
        return certificates

    def _why_not(self, x: Tensor, gap: float) -> str:
        if gap <= 0:
            return "two classes tie, up to rounding"
        if gap > 0 and self.constant is None:
            return "no finite bound"
        if gap > 0:
            return "the bound is too loose to cover even the rounding of the input"
        if self.model.attempt(x).isnan().any():
            return f"the model {self.model.failure(x)} on this input"
        return "the op graph does not reproduce the model's outputs on this input"

    def _l2_radii(self, x: Tensor, labels: Tensor, gaps: Tensor) -> Tensor:
        assert self.lowered and self.lipschitz
        if self.model.space.step is not None:
            return self.lipschitz.radius(labels, gaps)
        gaps = gaps - self.lipschitz.loss(labels, self.lowered.blur(x))
        return self.lipschitz.radius(labels, gaps) / (1 + _ROUNDING)

    def _widened(
        self, x: Tensor, label: int, gap: float, slack: float, radius: float, norm: Norm
    ) -> float:
        space = self.model.space

        def least_gap(radius: float) -> float:
            blur = self._blur(x[None] - radius, x[None] + radius)[0]
            return self._least_gap(around(x, radius, norm, blur, space.bounds), label) - slack

        limit = _LARGEST_RADIUS
        if space.bounds:
            limit = (space.bounds[1] - space.bounds[0]) * (space.size**0.5 if norm == "l2" else 1)
        return largest_radius(least_gap, gap, radius, 2 * (space.step or radius or 0.5), limit)

    def _blur(self, lower: Tensor, upper: Tensor) -> Tensor:
        assert self.lowered
        return self.lowered.blur(lower).maximum(self.lowered.blur(upper))

    def _least_gap(self, region: Box, label: int) -> float:
        assert self.lowered
        return least_gaps(self.lowered.graph, region, label, rounding=_ROUNDING).min().item()

    def keeps_label(
        self, x: Tensor, lower: Tensor, upper: Tensor, labels: Tensor, method: Method = "bounds"
    ) -> Tensor:
        """Whether each label is proved on its whole box. `x` is a point in or near the box."""
        if not (self.lowered and self.lipschitz and len(x)):
            return torch.zeros(len(x), dtype=torch.bool, device=x.device)
        return self._keeps_label(x, lower, upper, labels.to(self._device), method).to(x.device)

    def _keeps_label(
        self, x: Tensor, lower: Tensor, upper: Tensor, labels: Tensor, method: Method
    ) -> Tensor:
        assert self.lowered
        proved, blur = torch.zeros_like(labels, dtype=torch.bool), self._blur(lower, upper)
        centre, lower, upper = (exact_units(part).flatten(1) for part in (x, lower, upper))
        reach = (upper - centre).maximum(centre - lower).norm(dim=1)
        linear = method == "bounds" and not self.linear_reason
        rows = (torch.ones_like(proved) if linear else self._has_a_chance(x, reach)).nonzero()[:, 0]
        if not len(rows):
            return proved
        own, gaps, slacks = self.lowered.gaps(x[rows])
        possible = (own == labels[rows]) & (gaps > 0).all(1) & (lower <= upper).all(1)[rows]
        easy = possible & (reach[rows] < self._l2_radii(x[rows], own, gaps))
        proved[rows] = easy
        for i in (possible & ~easy).nonzero()[:, 0] if linear else ():
            row = rows[i]
            box = Box(lower[row] - blur[row], upper[row] + blur[row])
            proved[row] = self._least_gap(box, int(own[i])) > slacks[i, 0]
        return proved

    def _has_a_chance(self, x: Tensor, reach: Tensor) -> Tensor:
        """Whether the runtime's own scores suggest a Lipschitz radius of that size."""
        assert self.lipschitz
        scores = self.model.scores(self.model.attempt(x)).to(self._device)
        top, labels = scores.max(1, keepdim=True)
        gaps = (top - scores).scatter(1, labels, math.inf)
        return reach < 2 * self.lipschitz.radius(labels[:, 0], gaps)


def keeps_label(model: Model, lower: Tensor, upper: Tensor, labels: Tensor) -> Tensor:
    """Whether a model is proved to give each label on the whole box between two batches in units.

    False means "not proved". The model may keep the label all the same.
    """
    if lower.shape != upper.shape or labels.shape != lower.shape[:1]:
        raise UsageError("Give each box two corners of one shape, and one label.")
    middle = (exact_units(lower) + exact_units(upper)) / 2
    if not ((lower <= upper).all() and middle.isfinite().all()):
        raise UsageError("A box must be finite, and each lower limit at most its upper one.")
    middle = (middle if model.space.step is None else middle.float()).to(lower.device)
    return Prover(model, middle).keeps_label(middle, lower, upper, labels)
