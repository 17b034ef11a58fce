"""Oracles say whether answers disagree, by how much, and which direction leads there.

They read *scores*, (inputs, models, outputs): log-probabilities, or regression values. A model
that is tested alone is compared with its own scores on the seed.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

SOFTNESS = 0.25
"""A class that trails the nearest by this share of the margin pulls 1/e as hard."""


class Oracle(ABC):
    @property
    @abstractmethod
    def threshold(self) -> float:
        """The gap that makes a finding."""

    @property
    @abstractmethod
    def edge(self) -> float | None:
        """The margin at which a model is clear of the boundary. None if there is no boundary."""

    @property
    @abstractmethod
    def rounding(self) -> float:
        """How far a gap may move with a float32 runtime's batch size and thread count."""

    @abstractmethod
    def aims(self, outputs: int) -> int:
        """How many ways to push a model are worth a try."""

    @abstractmethod
    def _gaps(self, scores: Tensor) -> Tensor:
        """(inputs, models, models): how far each pair is apart."""

    @abstractmethod
    def agree(self, scores: Tensor) -> Tensor:
        """Whether each seed has one answer from all models, and so can be searched."""

    @abstractmethod
    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """The `rank`-th best way to push one model, given its (inputs, outputs) seed scores."""

    @abstractmethod
    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """What the search descends: it is negative once a model has left its answer."""

    def soft_margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """The margin, in the form whose gradient is the best guide."""
        return self.margin(outputs, aim)

    @abstractmethod
    def score(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """The one output that the paper's objective pushes."""

    @abstractmethod
    def clearance(self, scores: Tensor, anchor: Tensor) -> Tensor:
        """How far all models are from parting with the answer in `anchor`, or with each other."""

    @abstractmethod
    def odd(self, scores: Tensor) -> Tensor:
        """Of three or more models, the one that stands apart on each input, or -1."""

    @abstractmethod
    def answers(self, scores: Tensor) -> list[Any]:
        """Each model's answer on each input, as plain numbers."""

    def confidences(self, scores: Tensor) -> list[Any]:
        """Each model's probability for its own answer on each input, where there is one."""
        return [None] * len(scores)

    def gap(self, scores: Tensor, seed_scores: Tensor) -> Tensor:
        return self._gaps(_voices(scores, seed_scores)).flatten(1).amax(1)

    def splits(self, gap: Tensor) -> Tensor:
        """Whether a gap is a finding, with room for rounding so that it stays one on replay."""
        return gap >= self.threshold + self.rounding

    def clears(self, gap: Tensor) -> Tensor:
        """Whether a gap is no finding, whatever the rounding."""
        return gap < self.threshold - self.rounding


def _voices(scores: Tensor, seed_scores: Tensor) -> Tensor:
    return torch.cat([scores, seed_scores], 1) if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Labels(Oracle):
    """Two models each prefer their own label to the other's by `min_gap` in probability."""

    min_gap: float

    @property
    def threshold(self) -> float:
        return self.min_gap

    @property
    def edge(self) -> float:
        # Two leading classes are min_gap apart at a margin of 2 * min_gap; others dilute that.
        return 4 * self.min_gap

    @property
    def rounding(self) -> float:
        return 2e-5

    def aims(self, outputs: int) -> int:
        return min(outputs - 1, 3)

    def _gaps(self, scores: Tensor) -> Tensor:
        best, labels = scores.max(2)
        theirs = scores.gather(2, labels[:, None].expand(-1, labels.shape[1], -1))
        preference = best.exp()[:, :, None] - theirs.exp()
        return torch.minimum(preference, preference.mT)

    def agree(self, scores: Tensor) -> Tensor:
        labels = scores.argmax(2)
        return (labels == labels[:, :1]).all(1)

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """(label, rival). Rank 0 has rival -1: whichever class is nearest at each step."""
        label = scores.argmax(1, keepdim=True)
        rank %= self.aims(scores.shape[1])
        if rank == 0:
            return torch.cat([label, torch.full_like(label, -1)], 1)
        rivals = scores.scatter(1, label, -torch.inf).topk(rank + 1).indices
        return torch.cat([label, rivals[:, -1:]], 1)

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        label, rival = aim[:, :1], aim[:, 1:]
        nearest = outputs.detach().scatter(1, label, -torch.inf).argmax(1, keepdim=True)
        pair = outputs.gather(1, torch.cat([label, torch.where(rival < 0, nearest, rival)], 1))
        return pair[:, 0] - pair[:, 1]

    def soft_margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """Far from the boundary, the nearest class need not be the easiest: all near ones pull."""
        label, rival = aim[:, :1], aim[:, 1:]
        rest = outputs.detach().scatter(1, label, -torch.inf)
        lead = outputs.detach().gather(1, label) - rest.amax(1, keepdim=True)
        weights = (rest / (SOFTNESS * lead.abs().clamp_min(0.1))).softmax(1)
        chosen = torch.arange(outputs.shape[1], device=outputs.device) == rival
        return -(outputs * torch.where(rival < 0, weights, chosen).scatter_(1, label, -1)).sum(1)

    def score(self, outputs: Tensor, aim: Tensor) -> Tensor:
        return outputs.gather(1, aim[:, :1])[:, 0]

    def clearance(self, scores: Tensor, anchor: Tensor) -> Tensor:
        aim = self.aim(anchor[:, 0], 0)
        return torch.stack([self.margin(model, aim) for model in scores.unbind(1)]).amin(0)

    def odd(self, scores: Tensor) -> Tensor:
        labels = scores.argmax(2)
        allies = (labels[:, :, None] == labels[:, None]).sum(2)
        alone = allies == 1
        return torch.where(alone.sum(1) == 1, alone.byte().argmax(1), -1)

    def answers(self, scores: Tensor) -> list[Any]:
        return scores.argmax(2).tolist()

    def confidences(self, scores: Tensor) -> list[Any]:
        return scores.amax(2).exp().tolist()


@dataclass(frozen=True)
class Values(Oracle):
    """Two regression outputs are more than `tolerance` apart, and if asked, opposite in sign."""

    tolerance: float
    opposite_signs: bool = False

    @property
    def threshold(self) -> float:
        return self.tolerance

    @property
    def edge(self) -> float | None:
        return self.tolerance / 2 if self.opposite_signs else None

    @property
    def rounding(self) -> float:
        return 1e-3 * self.tolerance

    def aims(self, outputs: int) -> int:
        return outputs if self.opposite_signs else 2 * outputs

    def _gaps(self, scores: Tensor) -> Tensor:
        ours, theirs = scores[:, :, None], scores[:, None]
        apart = (ours - theirs).abs()
        return (apart * (ours * theirs < 0) if self.opposite_signs else apart).amax(3)

    def agree(self, scores: Tensor) -> Tensor:
        return self.gap(scores, scores) <= self.tolerance

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """(output, sign): the search lowers sign * output."""
        away, output = divmod(rank % self.aims(scores.shape[1]), scores.shape[1])
        towards_zero = torch.where(scores[:, output] < 0, -1, 1)
        sign = -towards_zero if away else towards_zero
        return torch.stack([torch.full_like(sign, output), sign], 1)

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        return outputs.gather(1, aim[:, :1])[:, 0] * aim[:, 1]

    score = margin

    def clearance(self, scores: Tensor, anchor: Tensor) -> Tensor:
        voices = _voices(scores, anchor)
        low, high = voices.aminmax(dim=1)
        room = self.tolerance - (high - low)
        if self.opposite_signs:
            side = anchor[:, :1].sign()
            room = torch.maximum(room, (voices * side).amin(1))
        return room.amin(1)

    def odd(self, scores: Tensor) -> Tensor:
        return (scores - scores.median(1, keepdim=True).values).abs().amax(2).argmax(1)

    def answers(self, scores: Tensor) -> list[Any]:
        return scores.squeeze(2).tolist()
