"""The task of segmenters. Scores are described in `reading`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py import defaults
from deepxplore_py.data import Dataset
from deepxplore_py.data.masks import WRITERS, with_masks
from deepxplore_py.data.text import listing
from deepxplore_py.errors import ModelError
from deepxplore_py.tasks import drawing
from deepxplore_py.tasks.base import SEED, Voice
from deepxplore_py.tasks.classify import SURE
from deepxplore_py.tasks.photos import OnPhotos, named
from deepxplore_py.tasks.reading import Evidence, Reading
from deepxplore_py.tasks.segment.answers import as_labels, as_text
from deepxplore_py.tasks.segment.reading import NEVER, Maps, form_of, grid_of

if TYPE_CHECKING:
    from deepxplore_py.runs import Finding

PULLING = 3
"""So many times the area that is needed pulls on the search: the pixels that are least sure."""


@dataclass(frozen=True)
class Segment(OnPhotos):
    """On at least `area` of the pixels, two models disagree as classifiers would."""

    area: float = defaults.AREA
    min_gap: float = defaults.MIN_GAP

    label_files = WRITERS

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.area

    def read(self, evidence: Evidence) -> Reading:
        window, grid = self._window(evidence), grid_of(evidence)
        if grid is None:
            raise ModelError(
                f"It returns shape {evidence.shape} for each input, which is no map over its "
                "input of {}x{}. Choose another output with head=.".format(*window.size)
            )
        kind = form_of(evidence, grid)
        classes = len(evidence.class_names) if kind == "labels" else max(grid.channels, 2)
        return Maps(kind=kind, ending=evidence.ending, classes=classes, grid=grid, window=window)

    def with_truth(self, data: Dataset, outputs: int, names: Sequence[str]) -> Dataset:
        return with_masks(data, outputs)

    # Judging.

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        # Only where the labels differ, or a model's best two are tied, can there be a dispute.
        row, down, across = ((a[:, 1, 0] != b[:, 1, 0]) | _tied(a) | _tied(b)).nonzero().T
        first, second = (side.detach()[row, :, :, down, across] for side in (a, b))
        ways = (first, second), (second, first)
        leads = [
            own[:, 0, 0].exp() - _log_probability(own, other[:, 1, :1]).exp() for own, other in ways
        ]
        disputed = torch.minimum(*leads) >= self.min_gap
        for sure, unsure in ways:
            clear = sure[:, 0, 0].exp() - sure[:, 0, 1].exp() >= SURE
            flat = unsure[:, 0, 0].exp() - unsure[:, 0, -1].exp() < self.min_gap
            disputed |= clear & flat & (unsure[:, 1, 0] >= 0)
        return torch.bincount(row[disputed], minlength=len(a)) / a.shape[3:].numel()

    def answers(self, scores: Tensor) -> list[Any]:
        return self.truths(self.predictions(scores).cpu().numpy())

    # Steering. An aim is (N, 2, H, W): the class to leave at each pixel, and how much that counts.

    def aims(self, outputs: int) -> int:
        return 3

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """At first any pixel may turn. Then only those of the commonest class, or only the rest."""
        labels = scores[:, 1, 0]
        weights = torch.ones_like(labels)
        if rank := rank % 3:
            usual = labels.flatten(1).mode(1).values.view(-1, 1, 1)
            chosen = (labels == usual) == (rank == 1)
            weights = weights.where(chosen | ~chosen.flatten(1).any(1).view(-1, 1, 1), 0)
        return torch.stack([labels, weights], 1)

    def follow(self, aim: Tensor, own: Tensor, other: Tensor) -> Tensor:
        return torch.stack([other[:, 1, 0], aim[:, 1]], 1)

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """The share of the pixels that keep their class, where an unsure one counts in part."""
        return (_margins(outputs, aim).sigmoid() * aim[:, 1]).mean((1, 2))

    def soft_margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """A confident network's unsure pixels are only a thin outline, so more than those pull."""
        margins = _margins(outputs, aim)
        sizes = margins.detach().abs().where(aim[:, 1] > 0, -NEVER).flatten(1)
        count = math.ceil(min(PULLING * self.area, 1) * sizes.shape[1])
        width = sizes.kthvalue(count).values.clamp_min(1).view(-1, 1, 1)
        return ((margins / width).sigmoid() * width * aim[:, 1]).mean((1, 2))

    # Holding answers against the truth.

    def predictions(self, scores: Tensor) -> Tensor:
        return scores[:, 1, 0].nan_to_num(-1).short()

    def truths(self, y: np.ndarray) -> list[Any]:
        return list(map(as_text, y))

    def labels(self, answers: Sequence[Any]) -> np.ndarray:
        return np.stack(list(map(as_labels, answers)))

    def errors(self, predictions: Tensor, truth: Tensor) -> Tensor:
        """The share of the pixels that have a label in both, and not the same."""
        return ((predictions != truth) & (predictions >= 0) & (truth >= 0)).double().mean((1, 2))

    def loss(self, scores: Tensor, truth: Tensor) -> Tensor:
        return self.errors(self.predictions(scores), truth) / self.area

    def groups(self, truth: Tensor, names: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
        for label in truth[truth > 0].unique().tolist():
            yield f"photos with {named(label, names)}", (truth == label).flatten(1).any(1)

    def skill(self, predictions: Tensor, truth: Tensor) -> float:
        """Cohen's kappa, over the pixels."""
        known = (predictions >= 0) & (truth >= 0)
        said, true = predictions[known].long(), truth[known].long()
        classes = 1 + max(int(predictions.max()), int(truth.max()))
        counts = [side.bincount(minlength=classes) / max(len(true), 1) for side in (said, true)]
        blind = 1 - float(counts[0] @ counts[1])
        return 1 - float((said != true).float().mean()) / blind if blind > 1e-6 else 1.0

    def figure(self, predictions: Tensor, truth: Tensor, noun: str = "") -> str:
        share = 1 - self.errors(predictions, truth).mean()
        return f"{share:.0%} {noun} by pixels" if noun else f"{share:.0%}"

    def faults(self, scores: Tensor, truth: Tensor | None, names: Sequence[str]) -> Iterator[str]:
        said = self.predictions(scores)
        if truth is None or len(scores) < 8 or len(only := said[said >= 0].unique()) != 1:
            return
        if (wrong := self.errors(said, truth).mean()) >= self.area:
            name = named(int(only), names)
            yield f"answers {name} at every pixel of {len(scores)} seeds, wrongly at {wrong:.0%}"

    # Answers as a run records them.

    def is_answer(self, answer: Any) -> bool:
        try:
            return isinstance(answer, str) and as_labels(answer).size > 0
        except ValueError:
            return False

    def distance(self, a: Any, b: Any) -> float | None:
        if a is None or b is None or as_labels(a).shape != as_labels(b).shape:
            return None
        return float(_apart(as_labels(a), as_labels(b)).mean())

    def consensus(self, answers: Sequence[Any]) -> Any:
        """Pixels on which they differ have no label."""
        labels = np.stack(list(map(as_labels, answers)))
        return as_text(np.where((labels == labels[0]).all(0), labels[0], -1))

    def show(self, answer: Any, names: Sequence[str]) -> str:
        labels = as_labels(answer)
        shares = np.bincount(labels[labels >= 0]) / labels.size
        order = [label for label in np.argsort(-shares).tolist() if shares[label] >= 0.005]
        return listing([f"{shares[n]:.0%} {named(n, names)}" for n in order], 3) or "nothing"

    def pattern(self, apart: Voice, others: Sequence[Voice], names: Sequence[str]) -> str:
        own, other = as_labels(apart.answer), as_labels(others[0].answer)
        if not self.distance(apart.answer, others[0].answer):
            return super().pattern(apart, others, names)
        pairs = np.stack([own, other], 2)[_apart(own, other)]
        kinds, counts = np.unique(pairs, axis=0, return_counts=True)
        said, theirs = (named(label, names) for label in kinds[counts.argmax()].tolist())
        if others[0].name == SEED:
            return f"{theirs} becomes {said}"
        verb = "says" if len(others) == 1 else "say"
        return f"{apart.name} says {said} where {self._rest(others)} {verb} {theirs}"

    def overlay(
        self, picture: np.ndarray, finding: "Finding", model: int, names: Sequence[str] = ()
    ) -> np.ndarray:
        """Its mask, hatched where another model, or a lone one on the seed, has another class."""
        answers: list[Any] = finding.labels
        if answers[model] is None:
            return picture
        own, rivals = (
            as_labels(answers[model]),
            answers if len(answers) > 1 else finding.seed_labels,
        )
        disputed = np.zeros(own.shape, bool)
        for rival in map(str, filter(None, rivals)):
            if self.distance(answers[model], rival):
                disputed |= _apart(own, as_labels(rival))
        return drawing.draw_mask(drawing.canvas(picture), own, disputed)


def _tied(scores: Tensor) -> Tensor:
    return scores[:, 0, 0] == scores[:, 0, 1]


def _log_probability(scores: Tensor, label: Tensor) -> Tensor:
    """Of one class at each pixel; `label` has an axis of one in place of the ranks."""
    return scores[:, 0].where(scores[:, 1] == label, scores[:, 0, -2:-1]).amax(1)


def _margins(scores: Tensor, aim: Tensor) -> Tensor:
    """By how many logits the aim's class leads the best other one, at each pixel."""
    rival = scores[:, 0, 1].where(scores[:, 1, 0] == aim[:, 0], scores[:, 0, 0])
    return _log_probability(scores, aim[:, :1]) - rival


def _apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a != b) & (a >= 0) & (b >= 0)
