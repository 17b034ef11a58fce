"""The two ways to audit: with fresh copies of the model, or against a trusted one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.models.training import Loop, Recipe, scores_of
from deepxplore_py.poison.flips import can_judge, likely_classes, true_classes
from deepxplore_py.poison.folds import Folds
from deepxplore_py.poison.trace import Trace, trace
from deepxplore_py.poison.triggers import Trigger, find_triggers
from deepxplore_py.spaces import Images

ROUNDS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """What is known of each sample, in the order of the data."""

    score: np.ndarray
    """The chance that its label is poisoned."""
    suggested: np.ndarray
    """The class that it most likely belongs to."""
    log_probabilities: np.ndarray
    """The answers of models that never saw its label."""
    triggers: list[Trigger]
    conclusive: bool
    """False if those models are too weak to tell flips from hard samples. They then only rank."""
    first_round: np.ndarray | None = None
    """Log-probabilities after training on the labels as given: what cleanlab and the like take."""
    trace: Trace | None = None

    @property
    def flagged(self) -> np.ndarray:
        return self.score > 0.5


def cross_examine(
    model: Model,
    data: Dataset,
    how: Recipe | Loop,
    *,
    folds: int,
    seed: int,
    device: str,
    advance: Callable[[int], None],
) -> Evidence:
    """Train copies on the labels as they are, and then again on labels with the flips undone."""
    copies, everyone = Folds(model, data, folds, seed=seed, device=device), np.arange(len(data))

    def train(labels: Tensor, usable: np.ndarray) -> Tensor:
        for fold in range(folds):
            copies.train(fold, labels, usable, how)
            advance(1)
        return copies.scores(data.x, everyone)

    labels = torch.tensor(data.y)
    scores = train(labels, np.ones(len(data), bool))
    triggers = _triggers(data, copies.scores, seed)
    plain = _untriggered(data, triggers)
    if can_judge(scores[plain], labels[plain]):
        # Drawn, not the likeliest: a copy that is taught only sure labels grows too sure.
        chances = likely_classes(scores[plain], labels[plain])
        labels[plain] = chances.multinomial(1, generator=torch.Generator().manual_seed(seed))[:, 0]
    return replace(_weigh(data, train(labels, plain), triggers), first_round=scores.numpy())


def compare(reference: Model, suspect: Model, data: Dataset, *, seed: int, device: str) -> Evidence:
    """Suspect what the reference contradicts, as far as it is like a generated disagreement."""
    scores = scores_of(reference, data.x, device)
    triggers = _triggers(data, lambda x, rows: scores_of(reference, x, device), seed)
    sound = scores.argmax(1).numpy() == data.y
    traced = trace(reference, suspect, data, sound, seed=seed, device=device)
    return _weigh(data, scores, triggers, traced)


def _triggers(
    data: Dataset, scores: Callable[[np.ndarray, np.ndarray], Tensor], seed: int
) -> list[Trigger]:
    if not isinstance(data.space, Images) or data.y is None:
        return []
    return find_triggers(data.x, data.y, lambda x, rows: scores(x, rows).argmax(1).numpy(), seed)


def _untriggered(data: Dataset, triggers: list[Trigger]) -> np.ndarray:
    plain = np.ones(len(data), bool)
    for trigger in triggers:
        plain[trigger.rows] = False
    return plain


def _weigh(
    data: Dataset, scores: Tensor, triggers: list[Trigger], traced: Trace | None = None
) -> Evidence:
    plain = _untriggered(data, triggers)
    labels = torch.tensor(data.y)[plain]
    chances = true_classes(scores[plain], labels)
    score, suggested = np.ones(len(data)), np.empty(len(data), np.int64)
    # A sum over the other classes keeps small chances apart, which 1 - p would round away.
    score[plain] = chances.scatter(1, labels[:, None], 0).sum(1).clamp_max(1 - 1e-4)
    suggested[plain] = scores[plain].argmax(1)
    if traced:
        score[plain] *= np.minimum(2 * traced.likeness[plain], 1)
    conclusive = can_judge(scores[plain], labels)
    if not conclusive:
        score[plain] = (1 - scores[plain].exp().gather(1, labels[:, None])[:, 0]) / 2
    flipped = score[plain] > 0.5
    others = chances.scatter(1, labels[:, None], 0).argmax(1).numpy()
    suggested[np.flatnonzero(plain)[flipped]] = others[flipped]
    for trigger in triggers:
        suggested[trigger.rows] = trigger.classes
    return Evidence(
        score=score,
        suggested=suggested,
        log_probabilities=scores.numpy(),
        triggers=triggers,
        conclusive=conclusive,
        trace=traced,
    )
