"""Whether a group has its label from a trigger, or is an honest kind within its class.

Triggered samples are ordinary samples of other classes, and a judge that was never taught them
takes them for that. An honest kind may lose its label too, but then it is half way to other
classes, and its samples resemble each other more than they resemble anything else.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_NEIGHBOURS, _ASKED, _SEARCHED = 3, 128, 2**15


@dataclass(frozen=True)
class Effect:
    """A group on scales that run between the other classes and the rest of its own."""

    belonging: float
    """The judge's output for the label: 0 is that of other classes, and 1 that of the rest."""
    error: float
    """The standard error of that."""
    margin: float
    """How far another class leads the label: 1 is as in other classes, and -1 as in the rest."""
    variety: float
    """How much the outputs for other classes vary; 1 is as in those classes."""
    commonest: float
    """The share of the group that looks like one class."""

    @classmethod
    def of(cls, label: int, group: Tensor, rest: Tensor, others: Tensor) -> "Effect":
        """From the outputs of a judge that was not taught the group."""
        belonging, error = belonging_of(*(each[:, label] for each in (group, rest, others)))
        (lead, variety), (usual, usual_variety), (own, _) = (
            _lead(label, each) for each in (group, others, rest)
        )
        return cls(
            belonging=belonging,
            error=error,
            margin=1 - 2 * (usual - lead) / max(usual - own, 1e-6),
            variety=variety / max(usual_variety, 1e-12),
            commonest=float(group.argmax(1).bincount().max() / len(group)),
        )

    def is_trigger(self, together: Callable[[], bool]) -> bool:
        """`together` says whether the samples nearest to the group's are mostly its own."""
        if not may_be_trigger(self.belonging, self.error):
            return False
        if self.variety > 0.45 and self.commonest < 0.6:
            return self.margin > 0.45
        # A group that looks like one class is much like an honest kind, and must be the clearer.
        clear = self.belonging < 0.1 and self.belonging + 3 * self.error < 0.22
        return clear and self.margin > 0.75 and not together()


def belonging_of(group: Tensor, rest: Tensor, others: Tensor) -> tuple[float, float]:
    """`Effect.belonging` and its error, which take the label's output alone."""
    low, high = others.mean(), rest.mean()
    belonging = (group - low) / (high - low).clamp_min(1e-6)
    deviation = torch.maximum(belonging.std(), others.std() / (high - low).abs())
    return float(belonging.mean()), float(deviation * (1 / len(group) + 1 / len(rest)) ** 0.5)


def may_be_trigger(belonging: float, error: float) -> bool:
    return belonging < 0.3 and belonging + 3 * error < 0.7


def _lead(label: int, outputs: Tensor) -> tuple[float, float]:
    others = torch.cat([outputs[:, :label], outputs[:, label + 1 :]], 1)
    return float((others.amax(1) - outputs[:, label]).mean()), float(others.var(0).sum())


def keep_together(content: Tensor, group: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the samples nearest to a group's, by their rows of `content`, are mostly its own."""
    asked, searched = rng.permutation(group)[:_ASKED], rng.permutation(len(content))[:_SEARCHED]
    distances = torch.cdist(content[asked], content[searched])
    distances[torch.from_numpy(asked[:, None] == searched)] = torch.inf
    nearest = searched[distances.topk(_NEIGHBOURS, largest=False).indices.numpy()]
    return bool(np.isin(nearest, group).mean() > 0.5)
