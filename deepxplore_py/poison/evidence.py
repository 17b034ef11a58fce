"""The two ways to audit: with judges that learn from the data, or against a trusted model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.models.training import scores_of
from deepxplore_py.poison.flips import can_judge, likely_classes, true_classes
from deepxplore_py.poison.judges import Examiner, Given, Judge, pooled
from deepxplore_py.poison.searches import Searches
from deepxplore_py.poison.trace import Trace, trace
from deepxplore_py.poison.trigger import Trigger

ROUNDS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """What is known of each sample, in the order of the data."""

    score: np.ndarray
    """The chance that its label is poisoned."""
    suggested: np.ndarray
    """The class that it most likely belongs to."""
    log_probabilities: np.ndarray
    """The pooled answers of judges that never saw its label."""
    confirmed: dict[str, float]
    """The share of the labels that each judge confirms."""
    conclusive: bool
    """False if the judges are too weak to tell flips from hard samples. They then only rank."""
    triggers: list[Trigger]
    searched: bool
    """False if the judge of triggers was too weak to confirm one."""
    first_round: np.ndarray | None = None
    """The same after training on the labels as given: what cleanlab and the like take."""
    trace: Trace | None = None

    @property
    def flagged(self) -> np.ndarray:
        return self.score > 0.5


def cross_examine(
    data: Dataset,
    classes: int,
    *,
    copies: Examiner | None = None,
    probabilities: np.ndarray | None = None,
    embeddings: np.ndarray | None = None,
    seed: int = 0,
) -> Evidence:
    """Teach the judges the labels as they are, and then again with the flips undone."""
    assert data.y is not None
    searches = Searches(data, classes, embeddings, seed)
    everyone, labels = np.arange(len(data)), torch.tensor(data.y)
    judges: dict[str, Judge] = {"copies": copies} if copies else {}
    if probabilities is not None:
        judges["probabilities"] = Given(probabilities, data.y)
    judges |= searches.ridges
    # A judge can know nothing of a class that no sample is labelled as.
    unseen = labels.bincount(minlength=classes) == 0

    def opinions(usable: np.ndarray) -> dict[str, Tensor]:
        for judge in judges.values():
            judge.train(labels, usable)
        return {k: v.scores(everyone).masked_fill(unseen, -torch.inf) for k, v in judges.items()}

    first = opinions(np.ones(len(data), bool))
    shares = _confirmed(first, data.y)
    better = copies if copies and shares["copies"] > shares["ridge"] else searches.ridges["ridge"]
    triggers = searches.triggers(better.scores)
    plain = _untriggered(data, triggers)
    scores = pooled(first.values(), labels, plain)
    if can_judge(scores[plain], labels[plain]):
        # Drawn, not the likeliest: a copy that is taught only sure labels grows too sure.
        chances = likely_classes(scores[plain], labels[plain])
        labels[plain] = chances.multinomial(1, generator=torch.Generator().manual_seed(seed))[:, 0]
    second = opinions(plain)
    return replace(
        _weigh(data, pooled(second.values(), labels, plain), triggers, searches.can_confirm),
        confirmed=_confirmed(second, data.y),
        first_round=scores.numpy(),
    )


def compare(reference: Model, suspect: Model, data: Dataset, *, seed: int, device: str) -> Evidence:
    """Suspect what the reference contradicts, as far as it is like a generated disagreement."""
    scores = scores_of(reference, data.x, device)
    searches = Searches(data, reference.outputs, None, seed)
    triggers = searches.triggers(lambda rows, x: scores_of(reference, x, device))
    sound = scores.argmax(1).numpy() == data.y
    traced = trace(reference, suspect, data, sound, seed=seed, device=device)
    evidence = _weigh(data, scores, triggers, searches.can_confirm, traced)
    return replace(evidence, confirmed={"reference": float(sound.mean())})


def _confirmed(opinions: dict[str, Tensor], y: np.ndarray) -> dict[str, float]:
    return {name: float((each.argmax(1).numpy() == y).mean()) for name, each in opinions.items()}


def _untriggered(data: Dataset, triggers: Iterable[Trigger]) -> np.ndarray:
    plain = np.ones(len(data), bool)
    for trigger in triggers:
        plain[trigger.rows] = False
    return plain


def _weigh(
    data: Dataset,
    scores: Tensor,
    triggers: list[Trigger],
    searched: bool,
    traced: Trace | None = None,
) -> Evidence:
    plain = _untriggered(data, triggers)
    own, labels = scores[plain], torch.tensor(data.y)[plain]
    others = true_classes(own, labels, trusted=bool(traced)).scatter_(1, labels[:, None], 0)
    score, suggested = np.ones(len(data)), np.empty(len(data), np.int64)
    # A sum over the other classes keeps small chances apart, which 1 - p would round away.
    score[plain] = others.sum(1).clamp_max(1 - 1e-4)
    if traced:
        score[plain] *= np.minimum(2 * traced.likeness[plain], 1)
    conclusive = can_judge(own, labels)
    if not conclusive:
        score[plain] = (1 - own.gather(1, labels[:, None])[:, 0].exp()) / 2
    suggested[plain] = np.where(score[plain] > 0.5, others.argmax(1), own.argmax(1))
    for trigger in triggers:
        suggested[trigger.rows] = trigger.classes
    return Evidence(
        score=score,
        suggested=suggested,
        log_probabilities=scores.numpy(),
        confirmed={},
        conclusive=conclusive,
        triggers=triggers,
        searched=searched,
        trace=traced,
    )
