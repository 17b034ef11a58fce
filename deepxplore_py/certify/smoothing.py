"""Randomized smoothing (Cohen, Rosenfeld and Kolter, 2019).

These radii are about the smoothed classifier, which returns the label that the model most often
gives under Gaussian noise. They say nothing of the model itself.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.certify.margins import NO_LABEL
from deepxplore_py.defaults import ALPHA, SAMPLES, SIGMA
from deepxplore_py.errors import UsageError
from deepxplore_py.models import Model
from deepxplore_py.models.graph import uncertifiable
from deepxplore_py.spaces import units

_GUESSING_SAMPLES = 100
_VALUES_PER_BATCH = 1 << 21


@dataclass(frozen=True, kw_only=True)
class Smoothing:
    sigma: float = SIGMA
    """The noise's standard deviation, in units."""
    samples: int = SAMPLES
    alpha: float = ALPHA
    """The chance that any one certificate is wrong."""

    def __post_init__(self) -> None:
        if not (0 < self.sigma < math.inf and 0 < self.alpha < 1 and self.samples >= 1):
            raise UsageError("Smoothing needs sigma > 0, samples >= 1, and alpha between 0 and 1.")
        if self.alpha ** (1 / self.samples) <= 0.5:
            needed = math.floor(-math.log2(self.alpha)) + 1
            raise UsageError(f"Too few samples to certify anything. Use {needed} or more.")

    def certify(self, model: Model, x: Tensor, seed: int = 0) -> tuple[int, float | None]:
        """The smoothed label of one input, and its L2 radius: None where the vote is too close."""
        if why := uncertifiable(model):
            raise UsageError(f"Smoothing needs a classifier: {why}.")
        random = torch.Generator(x.device).manual_seed(seed)
        # The label is guessed on other samples than those that test it.
        guesses = self._votes(model, x, _GUESSING_SAMPLES, random)
        if not guesses.any():
            return NO_LABEL, None
        label = int(guesses.argmax())
        votes = int(self._votes(model, x, self.samples, random)[label])
        share = clopper_pearson(votes, self.samples, self.alpha)
        return label, self.sigma * NormalDist().inv_cdf(share) if share > 0.5 else None

    def _votes(self, model: Model, x: Tensor, count: int, random: torch.Generator) -> Tensor:
        x, votes = units(x), torch.zeros(model.outputs, dtype=torch.long, device=x.device)
        batch = batch_size(x.numel(), _VALUES_PER_BATCH)
        for done in range(0, count, batch):
            noisy = x.new_empty(min(batch, count - done), *x.shape)
            noisy.normal_(0, self.sigma, generator=random).add_(x)
            outputs = model.attempt(model.space.clip(noisy))
            # No answer is a vote against every label.
            votes += outputs[~outputs[:, 0].isnan()].argmax(1).bincount(minlength=model.outputs)
        return votes


def clopper_pearson(successes: int, trials: int, alpha: float) -> float:
    """A lower bound on a probability, which is wrong with a chance of at most `alpha`."""
    k = torch.arange(successes, trials + 1, dtype=torch.float64)
    ways = math.lgamma(trials + 1) - (k + 1).lgamma() - (trials - k + 1).lgamma()
    low, high = 0.0, 1.0
    for _ in range(40):
        p = (low + high) / 2
        tail = (ways + k * math.log(p) + (trials - k) * math.log1p(-p)).logsumexp(0)
        low, high = (p, high) if tail < math.log(alpha) else (low, p)
    return low
