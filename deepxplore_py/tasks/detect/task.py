"""The task of detectors. Scores are described in `boxes`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from deepxplore_py import defaults
from deepxplore_py.data import Dataset
from deepxplore_py.data.boxes import MOST_OBJECTS, WRITERS, no_boxes, with_boxes
from deepxplore_py.data.text import listing
from deepxplore_py.errors import ModelError
from deepxplore_py.tasks import drawing
from deepxplore_py.tasks.base import Scores, Voice
from deepxplore_py.tasks.decoders import LAYOUTS, choices
from deepxplore_py.tasks.detect import boxes
from deepxplore_py.tasks.detect.answers import (
    Detections,
    as_objects,
    as_rows,
    events,
    words,
)
from deepxplore_py.tasks.detect.boxes import CLASS, MATCH, SCORE, reported, same_class_overlaps
from deepxplore_py.tasks.detect.reading import Boxes
from deepxplore_py.tasks.detect.rule import ROUNDING, Rule
from deepxplore_py.tasks.photos import OnPhotos, named
from deepxplore_py.tasks.reading import Evidence, Reading

if TYPE_CHECKING:
    from deepxplore_py.runs import Finding

LOYALTY = 1.0
"""By how many logits another object must look easier for a descent to turn to it."""
WHOLE_OBJECT = 1.25
"""The loss of one object that is clearly missed or invented. Crossing the threshold is half."""


@dataclass(frozen=True)
class Detect(OnPhotos):
    """One model reports an object with a score of at least `confidence`.

    The other's best box of that class at that place, before suppression, scores under
    `confidence`, and lower by at least `min_gap`.
    """

    confidence: float = defaults.CONFIDENCE
    min_gap: float = defaults.OBJECT_GAP

    decodes = True
    label_files = WRITERS

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.min_gap

    @property
    def _rule(self) -> Rule:
        return Rule(self.confidence, self.min_gap)

    def read(self, evidence: Evidence) -> Reading:
        window, decoder = self._window(evidence), evidence.decoder
        if decoder is None:
            shapes = ", ".join("x".join(map(str, shape)) or "1" for shape in evidence.parts)
            raise ModelError(f"Its outputs, of {shapes}, have no evident layout. {choices()}")
        reading = Boxes(
            kind=f"{decoder.layout.name} boxes" if decoder.layout in LAYOUTS.values() else "boxes",
            ending=evidence.ending,
            decoder=decoder,
            parts=evidence.parts,
            window=window,
        )
        classes = reading.count_classes(evidence.outputs)
        return replace(reading, classes=classes or len(evidence.class_names))

    def with_truth(self, data: Dataset, outputs: int, names: Sequence[str]) -> Dataset:
        return with_boxes(data, outputs, names)

    # Judging.

    @property
    def rounding(self) -> float:
        return ROUNDING

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        return self._rule.gap(a, b)

    def gap_in_sight(self, a: Tensor, b: Tensor, hidden: Tensor) -> Tensor:
        return self._rule.gap(a, b, hidden)

    def answers(self, scores: Tensor) -> list[Any]:
        return self.truths(reported(scores, self.confidence))

    def accounts(self, scores: Scores, seed_scores: Scores, hidden: Tensor | None) -> list[Any]:
        answers = super().accounts(scores, seed_scores, hidden)
        voices, seeds = scores, seed_scores
        if len(scores) == 1:
            voices, seeds = Scores((*seeds, *scores)), Scores(2 * seeds)
        for row in (~voices.failed().any(1)).nonzero()[:, 0].tolist():
            one = slice(row, row + 1)
            under = None if hidden is None else hidden[one]
            found = events(self._rule, voices.rows(one), seeds.rows(one), under)
            for own, done in zip(answers, found[-len(scores) :], strict=True):
                own[row]["events"] = done
        return answers

    # Steering. An aim is an object, with the sign that its score has in the margin.

    def aims(self, outputs: int) -> int:
        return 4

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        aims, costs = self._rule.ways(scores, scores)
        # Each object is there twice, once for each side.
        order = costs[:, : costs.shape[1] // 2].argsort(stable=True)
        count = (aims[:, : order.shape[1], CLASS] >= 0).sum(1, keepdim=True).clamp_min(1)
        return aims.take_along_dim(order.gather(1, rank % count)[..., None], 1)[:, 0]

    def follow(self, aim: Tensor, own: Tensor, other: Tensor) -> Tensor:
        aims, costs = self._rule.ways(own, other)
        costs = costs - LOYALTY * (same_class_overlaps(aim[:, None], aims)[:, 0] >= MATCH)
        return aims.take_along_dim(costs.argmin(1)[:, None, None], 1)[:, 0]

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        return aim[:, SCORE] * (self._logits(outputs, aim).amax(1) - self._boundary)

    def soft_margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """An object is lost only once all of its boxes are."""
        return aim[:, SCORE] * (self._logits(outputs, aim).logsumexp(1) - self._boundary)

    @property
    def _boundary(self) -> float:
        return math.log(self.confidence / (1 - self.confidence))

    def _logits(self, scores: Tensor, aim: Tensor) -> Tensor:
        """Of the pairs that are of the aim's object. Without any, of all that are left out."""
        own = boxes.matches(aim[:, None], scores)[:, 0]
        own[:, -1] = ~own.any(1)
        return scores[..., SCORE].logit(1e-6).where(own, -math.inf)

    def clearance(self, scores: Scores, anchor: Scores) -> Tensor:
        voices = Scores((*scores, *anchor)) if len(scores) == 1 else scores
        least = torch.stack([self._rule.shortfall(a, b) for a, b in combinations(voices, 2)])
        return least.amin(0).masked_fill(voices.failed().any(1), -math.inf)

    # Holding answers against the truth.

    def predictions(self, scores: Tensor) -> Tensor:
        objects = reported(scores, self.confidence)[:, :MOST_OBJECTS, :6]
        rows = objects.new_tensor(no_boxes(len(objects)))
        rows[:, : objects.shape[1]] = objects
        return rows

    def truths(self, y: np.ndarray | Tensor) -> list[Any]:
        return [Detections(objects=as_objects(torch.as_tensor(rows))) for rows in y]

    def labels(self, answers: Sequence[Any]) -> np.ndarray:
        y = no_boxes(len(answers))
        for rows, answer in zip(y, answers, strict=True):
            objects = as_rows(answer["objects"][:MOST_OBJECTS]).numpy()
            rows[: len(objects)], rows[: len(objects), SCORE] = objects, 1
        return y

    def _counts(self, predictions: Tensor, truth: Tensor) -> Tensor:
        """(3, N): the objects that are right, that are reported, and that are there."""
        right = torch.tensor(list(map(boxes.paired, predictions, truth)), device=truth.device)
        counts = ((rows[..., CLASS] >= 0).sum(1) for rows in (predictions, truth))
        return torch.stack([right, *counts]).double()

    def errors(self, predictions: Tensor, truth: Tensor) -> Tensor:
        right, said, there = self._counts(predictions, truth)
        return said + there - 2 * right

    def precision_and_recall(self, predictions: Tensor, truth: Tensor) -> tuple[float, float]:
        right, said, there = self._counts(predictions, truth).sum(1).tolist()
        return right / max(said, 1), right / max(there, 1)

    def loss(self, scores: Tensor, truth: Tensor) -> Tensor:
        """The objects missed and invented. One that is near the threshold counts in part."""

        def weight(score: Tensor) -> Tensor:
            return ((score - self.confidence) / self.min_gap + 0.5).clamp(0, 1)

        truth = truth[:, : max([1, *(truth[..., CLASS] >= 0).sum(1).tolist()])]
        held = self._rule.held(truth, scores)
        missed = (weight(truth[..., SCORE]) - weight(held)).clamp_min(0) * (truth[..., CLASS] >= 0)
        objects = reported(scores, self.confidence)
        false = (same_class_overlaps(objects, truth).amax(2) < MATCH) & (objects[..., CLASS] >= 0)
        return WHOLE_OBJECT * (missed.sum(1) + (weight(objects[..., SCORE]) * false).sum(1))

    def groups(self, truth: Tensor, names: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
        labels = truth[..., CLASS].long()
        for label in labels[labels >= 0].unique().tolist():
            yield f"photos with {named(label, names)}", (labels == label).any(1)

    def skill(self, predictions: Tensor, truth: Tensor) -> float:
        """The F1 score."""
        right, said, there = self._counts(predictions, truth).sum(1).tolist()
        return 2 * right / max(said + there, 1)

    def figure(self, predictions: Tensor, truth: Tensor, noun: str = "") -> str:
        if noun == "agreement":
            return f"{self.skill(predictions, truth):.0%} of their objects in common"
        precision, recall = self.precision_and_recall(predictions, truth)
        return f"a precision of {precision:.2f} and a recall of {recall:.2f}"

    def is_blank(self, scores: Tensor) -> bool:
        return not (reported(scores, self.confidence)[..., CLASS] >= 0).any()

    def faults(self, scores: Tensor, truth: Tensor | None, names: Sequence[str]) -> Iterator[str]:
        there = 0 if truth is None else int((truth[..., CLASS] >= 0).sum())
        if there >= 8 and self.is_blank(scores):
            yield f"reports no object on {len(scores)} seeds, whose labels have {there}"

    # Answers as a run records them.

    def is_answer(self, answer: Any) -> bool:
        try:
            msgspec.convert(answer, Detections)
        except msgspec.ValidationError:
            return False
        return True

    def is_right(self, answer: Any, truth: Any) -> bool | None:
        """A detector that gets some of a photo right is neither."""
        if answer is None or truth is None:
            return None
        own, true = (as_rows(each["objects"]) for each in (answer, truth))
        right = int(boxes.paired(own, true)) if len(true) else 0
        return True if right == len(own) == len(true) else None if right else False

    def distance(self, a: Any, b: Any) -> float | None:
        """By how much the objects that only one of them has exceed the confidence, in all."""
        if a is None or b is None:
            return None
        first, second = as_rows(a["objects"]), as_rows(b["objects"])
        same = same_class_overlaps(first, second) >= MATCH
        alone = torch.cat([first[~same.any(1)], second[~same.any(0)]])
        return float((alone[:, SCORE] - self.confidence).sum())

    def consensus(self, answers: Sequence[Any]) -> Any:
        """The objects that all report."""
        objects = answers[0]["objects"]
        for other in answers[1:]:
            same = same_class_overlaps(as_rows(objects), as_rows(other["objects"])) >= MATCH
            objects = [each for each, kept in zip(objects, same.any(1), strict=True) if kept]
        return Detections(objects=objects)

    def show(self, answer: Any, names: Sequence[str]) -> str:
        counts = Counter(named(each["label"], names) for each in answer["objects"]).most_common()
        text = listing([name if n == 1 else f"{name} ×{n}" for name, n in counts], 3) or "nothing"
        for event in answer.get("events", [])[:1]:
            text += (
                f", and {words(event, names)} at {event['score']:.0%} against {event['other']:.0%}"
            )
        return text

    def pattern(self, apart: Voice, others: Sequence[Voice], names: Sequence[str]) -> str:
        for voice in (apart, *others):
            for event in voice.answer.get("events", [])[:1]:
                return f"{voice.name} {words(event, names)}"
        return super().pattern(apart, others, names)

    def overlay(
        self, picture: np.ndarray, finding: "Finding", model: int, names: Sequence[str] = ()
    ) -> np.ndarray:
        """Its boxes. A disputed object is bold, with this model's score; dashed if it lacks it."""
        answers: list[Any] = finding.labels
        image = drawing.canvas(picture)
        for each in answers[model]["objects"] if answers[model] else ():
            drawing.draw_box(image, each["box"], drawing.ANSWERED)
        told = [(i, e) for i, own in enumerate(answers) for e in (own or {}).get("events", [])]
        for place, (whose, event) in reversed(list(enumerate(told))):
            rival = len(answers) == 2 and whose != model
            score = event["other"] if rival else event["score"] if whose == model else None
            same = as_rows(answers[model]["objects"] if answers[model] else [])
            has = bool((same_class_overlaps(as_rows([event]), same) >= MATCH).any())
            text = named(event["label"], names) + ("" if score is None else f" {score:.0%}")
            caption = text if place < 3 else ""
            drawing.draw_box(image, event["box"], drawing.DISPUTED, caption, dashed=not has)
        return np.asarray(image)
