"""The certificates of a run: margins and radii for findings, and proofs that there is none."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.certify.margins import STEPS, Norm, margins
from deepxplore_py.certify.prover import Certificate, Method, Prover
from deepxplore_py.errors import UsageError
from deepxplore_py.models import Model, Whitebox

_STEPS = ((5e8, 18), (math.inf, 6))
"""The most gradient calls for a margin, by the multiplications of one forward pass."""
_WORK_PER_INPUT = 1e4
"""A guess at those multiplications for each element of the input, for a model with no graph."""
_VALUES_PER_BATCH = 1 << 18


class Certifier:
    """Certificates for several models that share their inputs."""

    def __init__(self, models: Sequence[Model], *, method: Method = "lipschitz") -> None:
        if method not in ("lipschitz", "bounds"):
            raise UsageError(f"There is no method {method!r} here. Choose lipschitz or bounds.")
        self._models, self._method = models, method
        self._provers: list[Prover] = []

    def _for(self, x: Tensor) -> list[Prover]:
        """The models are lowered when the first batch shows the inputs' shape."""
        self._provers = self._provers or [Prover(model, x) for model in self._models]
        return self._provers

    def describe(self, example: Tensor) -> list[dict[str, Any]]:
        """Each model's Lipschitz constant on inputs like this batch, or why it has none."""
        return [
            {
                "name": prover.model.name,
                "lipschitz": prover.constant,
                "reason": prover.reason or ("no finite bound" if prover.constant is None else None),
            }
            for prover in self._for(example)
        ]

    def certify(self, x: Tensor) -> list[list[Certificate]]:
        """L2 certificates for each input of a raw batch, and each model."""
        columns = [
            certify_batch(prover, x, "l2", self._method, steps=_steps(prover, x), quick=True)
            for prover in self._for(x)
        ]
        return [list(row) for row in zip(*columns, strict=True)]

    def keeps_label(self, seeds: Tensor, lower: Tensor, upper: Tensor, labels: Tensor) -> Tensor:
        """Whether every model is proved to keep each label on its whole box, given in units."""
        provers = self._for(seeds)
        provable = all(prover.lowered for prover in provers)
        proved = torch.full((len(seeds),), provable, device=seeds.device)
        for prover in provers:
            rows = proved.nonzero()[:, 0]
            proved[rows] = prover.keeps_label(
                seeds[rows], lower[rows], upper[rows], labels[rows], self._method
            )
        return proved


def certify_batch(
    prover: Prover,
    x: Tensor,
    norm: Norm,
    method: Method,
    *,
    steps: int = STEPS,
    quick: bool = False,
) -> list[Certificate]:
    """Each input's radius, with its margin where the model has gradients."""
    certificates, model = prover.radii(x, norm, method), prover.model
    if not isinstance(model, Whitebox) or not model.task.certifiable or not len(x):
        return certificates
    parts = x.split(batch_size(model.space.size, _VALUES_PER_BATCH, least=4))
    found = [margins(model, part, norm=norm, steps=steps, quick=quick) for part in parts]
    distances = torch.cat([each.distance for each in found])
    return list(map(_with_margin, certificates, distances.tolist()))


def _with_margin(certificate: Certificate, margin: float) -> Certificate:
    if certificate.radius is not None and certificate.radius > margin:
        reason = "a counterexample lies within the bound, so the model breaks an assumption"
        return Certificate(margin=margin, reason=reason)
    return replace(certificate, margin=margin if math.isfinite(margin) else None)


def _steps(prover: Prover, x: Tensor) -> int:
    size = x.shape[1:].numel()
    work = prover.lowered.graph.work() if prover.lowered else _WORK_PER_INPUT * size
    return next(steps for limit, steps in _STEPS if work <= limit)
