"""One class for each input. Scores are log-probabilities."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.data import Dataset, reconcile_labels
from deepxplore_py.errors import ModelError
from deepxplore_py.statistics import at_most
from deepxplore_py.tasks.base import SEED, Scores, Voice, class_name
from deepxplore_py.tasks.labelling import Labelling
from deepxplore_py.tasks.reading import Evidence, Reading

SOFTNESS = 0.25
"""A class that trails the nearest by this share of the margin pulls 1/e as hard."""
SURE = 0.9
"""The lead in probability by which a model is sure of its label."""
RULED_OUT = -1e30
"""What stands in for a logit of -inf."""
SIGNIFICANCE = 1e-3


def two_classes(logit: Tensor) -> Tensor:
    """A lone logit, (N, 1), as the logits of the two classes that it stands for."""
    return torch.cat([torch.zeros_like(logit), logit], 1)


@dataclass(frozen=True, kw_only=True)
class Classes(Reading):
    """Reads "logits", "probabilities" that sum to one, or "sigmoids", one for each class."""

    binary: bool = False
    """Whether the network has one output, which stands for two classes."""

    def arranged(self, outputs: Tensor) -> Tensor:
        if self.binary and self.kind == "logits":
            outputs = two_classes(outputs)
        elif self.binary:
            outputs = torch.cat([1 - outputs, outputs], 1)
        return super().arranged(outputs)

    def valid(self, outputs: Tensor) -> Tensor:
        """A logit of -inf is a class that is ruled out."""
        if self.kind != "logits":
            return super().valid(outputs)
        answered = outputs.amax(1, keepdim=True).isfinite()
        return outputs.clamp_min(RULED_OUT).where(answered, torch.nan)

    def scores(self, outputs: Tensor) -> Tensor:
        if self.kind == "probabilities":
            return outputs.clamp_min(1e-30).log()
        if self.kind == "sigmoids":
            outputs = outputs.clamp(1e-30, 1 - 1e-7).logit()
        return outputs.log_softmax(1)

    def guide(self, inner: Tensor) -> Tensor:
        if self.kind == "logits" and self.ending in ("softmax", "sigmoid"):  # By the user's word.
            return super().guide(inner)
        if self.ending is None and self.kind != "logits":
            if not self.binary:
                return self.scores(self.arranged(inner))
            inner = inner.logit(1e-7)
        return super().arranged(two_classes(inner) if self.binary else inner)


@dataclass(frozen=True)
class Classify(Labelling):
    """Two models each prefer their own label to the other's by `min_gap` in probability.

    Or one is sure of its label, and the other has no preference at all.
    """

    certifiable = True
    same_outputs = "classes"

    def read(self, evidence: Evidence) -> Reading:
        evidence.require_row("class scores")
        outputs, binary = evidence.outputs, evidence.width == 1
        whole = torch.equal(outputs, outputs.round()) and outputs.max() > 1
        if binary and whole and not evidence.transparent:
            raise ModelError(
                "It returns labels, not scores. Pass predict_proba in place of predict."
            )
        kind = "logits"
        if evidence.squashed:
            in_all = binary or evidence.ending == "softmax" or evidence.sums_to_one
            kind = "probabilities" if in_all else "sigmoids"
        return Classes(kind=kind, ending=evidence.ending, binary=binary)

    def with_truth(self, data: Dataset, outputs: int, names: Sequence[str]) -> Dataset:
        return reconcile_labels(data, outputs, names)

    @property
    def rounding(self) -> float:
        return 2e-5

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        both = torch.stack([a, b])
        best, labels = both.max(2, keepdim=True)
        gap = (best.exp() - both.gather(2, labels.flip(0)).exp()).amin(0)[:, 0]
        # No preference at all: every probability lies within min_gap of every other.
        flat = best.exp() < 1 / both.shape[2] + self.min_gap
        if not flat.any():
            return gap
        flat &= best.exp() - both.amin(2, keepdim=True).exp() < self.min_gap
        rivals = (both == best).flip(0).scatter(2, labels, False)
        lead = best.exp() - both.where(rivals, math.inf).amin(2, keepdim=True).exp()
        return gap.maximum(lead.where(flat.flip(0) & (lead >= SURE), 0).amax(0)[:, 0])

    def odd(self, scores: Scores) -> Tensor:
        labels = torch.stack([each.argmax(1) for each in scores], 1)
        alone = (labels[:, :, None] == labels[:, None]).sum(2) == 1
        return torch.where(alone.sum(1) == 1, alone.byte().argmax(1), -1)

    def answers(self, scores: Tensor) -> list[Any]:
        return scores.argmax(1).tolist()

    def confidences(self, scores: Tensor) -> list[float]:
        return scores.amax(1).exp().tolist()

    @property
    def edge(self) -> float:
        # Two leading classes are min_gap apart at a margin of 2 * min_gap; others dilute that.
        return 4 * self.min_gap

    def aims(self, outputs: int) -> int:
        return min(outputs - 1, 3)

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

    def clearance(self, scores: Scores, anchor: Scores) -> Tensor:
        aim = self.aim(anchor[0], 0)
        return torch.stack([self.margin(each, aim) for each in scores]).amin(0)

    def predictions(self, scores: Tensor) -> Tensor:
        return scores.argmax(1)

    def errors(self, predictions: Tensor, truth: Tensor) -> Tensor:
        return (predictions != truth).double()

    def groups(self, truth: Tensor, names: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
        for label in truth.unique().tolist():
            name = class_name(label, names)
            yield (
                f"class {name}" if names.count(name) < 2 else f"class {label}, {name}",
                truth == label,
            )

    def skill(self, predictions: Tensor, truth: Tensor) -> float:
        """Cohen's kappa."""
        blind = 1 - _chance(predictions, truth)
        return 1 - float(self.errors(predictions, truth).mean()) / blind if blind > 0 else 0.0

    def figure(self, predictions: Tensor, truth: Tensor, noun: str = "") -> str:
        return f"{1 - self.errors(predictions, truth).mean():.0%} {noun}".strip()

    def is_guessing(self, scores: Tensor, truth: Tensor) -> bool:
        labels = scores.argmax(1)
        hits, count = int((labels == truth).sum()), len(truth)
        chance = min(_chance(labels, truth), 1 / scores.shape[1] + 0.05)
        could_be_guessing = 1 - at_most(hits - 1, count, chance) > SIGNIFICANCE
        has_no_skill = at_most(hits, count, chance + 0.2 * (1 - chance)) < SIGNIFICANCE
        return could_be_guessing and has_no_skill

    def is_collapsed(self, scores: Tensor) -> bool:
        judged = scores.shape[1] > 2 and len(scores) >= 8
        return judged and int(scores.argmax(1).bincount().max()) >= 0.7 * len(scores)

    def faults(self, scores: Tensor, truth: Tensor | None, names: Sequence[str]) -> Iterator[str]:
        best, count = scores.topk(2).values, len(scores)
        if (ties := int((best[:, 0] == best[:, 1]).sum())) >= max(count / 2, 4):
            yield f"prefers no class on {ties} of {count} seeds: its highest scores are equal"
        elif truth is not None:
            yield from _mislabelling(scores.argmax(1).tolist(), truth.tolist(), names)

    def is_answer(self, answer: Any) -> bool:
        return isinstance(answer, int)

    def show(self, answer: Any, names: Sequence[str]) -> str:
        return class_name(answer, names)

    def pattern(self, apart: Voice, others: Sequence[Voice], names: Sequence[str]) -> str:
        own = self.show(apart.answer, names)
        said = " or ".join(sorted({self.show(other.answer, names) for other in others}))
        if others[0].name == SEED:
            return f"{said} becomes {own}"
        verb = " says" if len(others) == 1 else ""
        return f"{apart.name} says {own}, {self._rest(others)}{verb} {said}"


def _chance(labels: Tensor, truth: Tensor) -> float:
    """How often the labels would match if they were shuffled."""
    return float((labels[:, None] == truth).double().mean())


def _mislabelling(labels: list[int], truth: list[int], names: Sequence[str]) -> Iterator[str]:
    """Mistakes too regular for a model that is merely weak."""
    counts = Counter(zip(truth, labels, strict=True))
    wrong = sum(number for (true, said), number in counts.items() if true != said)
    if len(set(labels)) == 1 and wrong >= max(8, 0.4 * len(labels)):
        only = class_name(labels[0], names)
        yield f"answers {only} on all {len(labels)} seeds, and is wrong on {wrong} of them"
    pairs = len(set(truth)) / 2
    for a, b in sorted(pair for pair in counts if pair[0] < pair[1] and counts[pair[::-1]]):
        crossed, kept = counts[a, b] + counts[b, a], counts[a, a] + counts[b, b]
        own = truth.count(a) + truth.count(b)
        # A weak model confuses some pair by chance, about as often as it errs elsewhere.
        usual = (wrong - (own - kept) + 1) / (len(labels) - own + 2)
        by_chance = pairs * (1 - at_most(crossed - 1, own, usual))
        if crossed > 5 * kept and by_chance < 5 * SIGNIFICANCE:
            yield (
                f"takes {class_name(a, names)} and {class_name(b, names)} for each other on "
                f"{crossed} seeds, and gets {kept} of them right: these classes look swapped"
            )
