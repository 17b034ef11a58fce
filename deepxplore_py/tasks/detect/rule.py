"""When two detectors disagree, and how near they are to it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.tasks.detect.boxes import LISTED, SCORE, area, covered, matches, reported

ROUNDING = 2e-4
"""How far a score or an overlap may move with a float32 runtime's batch size."""
MOST_HIDDEN = 0.4
"""The share of an object that a patch may cover. It is under half, since a patch may leave some
pixels as they were, and those are not seen to be covered."""
FAINT = 0.02
"""The least score of an object that the search may try to raise."""
ROOMY = 0.05
"""The share of the frame from which an object has room for a patch of the usual size."""


@dataclass(frozen=True)
class Rule:
    confidence: float
    min_gap: float

    def unseen(self, scores: Tensor) -> Tensor:
        """(N, 1): the most that a pair may score which is not among the scores."""
        rest = scores[:, -1:]
        under = rest[..., SCORE].clamp_max(self.confidence - 2 * ROUNDING)
        return under.where(rest[..., LISTED] > 0, rest[..., SCORE])

    def held(self, objects: Tensor, scores: Tensor, slack: float = 0.0) -> Tensor:
        """(N, objects): a model's best score for each, before suppression."""
        best = (scores[:, None, :, SCORE] * matches(objects, scores, slack)).amax(2)
        return best.where(best > 0, self.unseen(scores))

    def leads(
        self, own: Tensor, other: Tensor, hidden: Tensor | None, slack: float
    ) -> tuple[Tensor, Tensor]:
        """One model's objects, and its lead on each that the other lacks; else 0.

        A positive `slack` settles whatever is within rounding against a lead, and a negative for.
        """
        objects = reported(own, self.confidence - ROUNDING)
        score, rival = objects[..., SCORE], self.held(objects, other, slack)
        counts = (score >= self.confidence + slack) & (rival < self.confidence - slack)
        if hidden is not None:
            counts &= covered(objects, hidden) <= MOST_HIDDEN
        return objects, (score - rival).where(counts, 0).clamp_min(0)

    def gap(self, a: Tensor, b: Tensor, hidden: Tensor | None = None) -> Tensor:
        """The widest lead. One that rounding could undo is only as wide as the threshold."""
        sure, possible = (
            torch.maximum(*(self.leads(*way, hidden, slack)[1].amax(1) for way in ((a, b), (b, a))))
            for slack in (ROUNDING, -ROUNDING)
        )
        return sure.maximum(possible.clamp_max(self.min_gap))

    def contested(self, own: Tensor, other: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The objects that either model has, however faintly, and each model's score for them."""
        objects = torch.cat([reported(side, FAINT) for side in (own, other)], 1)
        return objects, self.held(objects, own), self.held(objects, other)

    def shortfall(self, a: Tensor, b: Tensor) -> Tensor:
        """(N,): how far the scores of the nearest object are from making a finding."""
        _, first, second = self.contested(a, b)
        low, high = first.minimum(second), first.maximum(second)
        needs = [self.confidence - high, low - self.confidence, self.min_gap - (high - low)]
        return torch.stack(needs).amax(0).amin(1)

    def ways(self, own: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """Each object with a sign in place of its score, and how far it is from being a finding.

        The sign is 1 if `own` should lower its score, and -1 if it should raise it.
        """
        objects, score, rival = self.contested(own, other)
        lower = rival >= self.confidence
        goal = torch.where(
            lower,
            (rival - self.min_gap).clamp_max(self.confidence),
            (rival + self.min_gap).clamp_min(self.confidence),
        )
        sign = torch.where(lower, 1.0, -1.0)
        cost = (sign * (score.logit(1e-4) - goal.logit(1e-4))).clamp_min(0)
        cramped = (ROOMY / area(objects)).log().clamp_min(0)
        aims = objects[..., :6].clone()
        aims[..., SCORE] = sign
        return aims, cost + 2 * cramped
