"""What the rest of the package knows of a kind of answer."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.data.text import listing
from deepxplore_py.errors import UsageError
from deepxplore_py.spaces import Preprocess
from deepxplore_py.tasks.reading import Evidence, Reading

if TYPE_CHECKING:
    from deepxplore_py.runs import Finding

Answer = int | float | str | list[Any] | dict[str, Any]
"""What a model says of one input, as JSON can hold it."""


class Scores(tuple[Tensor, ...]):
    """Each model's scores on the same inputs. They need not have one shape.

    A model that gave no answer on an input has NaN throughout that row.
    """

    def rows(self, chosen: Tensor | slice) -> "Scores":
        return Scores(scores[chosen] for scores in self)

    @classmethod
    def joined(cls, parts: Iterable["Scores"]) -> "Scores":
        return cls(map(torch.cat, zip(*parts, strict=True)))

    def failed(self) -> Tensor:
        """(inputs, models): where there is no answer."""
        return torch.stack([scores.flatten(1)[:, 0] for scores in self], 1).isnan()


SEED = "its answer on the seed"
"""The name of the voice that a lone model is held against."""


class Voice(NamedTuple):
    """One side of a disagreement: a model, or a lone model on the seed."""

    name: str
    answer: Any


class Task(ABC):
    """A kind of answer. A task of your own needs `threshold`, `gap` and `answers`.

    Scores are float32 tensors with the batch first. Unless `read` says otherwise, they are what
    the model returns.
    """

    threshold: float
    """The gap that makes a finding."""

    @abstractmethod
    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        """(N,): how far two models' scores are apart. The search follows its slope."""

    @abstractmethod
    def answers(self, scores: Tensor) -> list[Any]:
        """One model's answer on each input: a number, a string or a list of them."""

    # What it is.

    discrete: ClassVar[bool] = False
    """Whether answers are choices, so that each can be right or wrong and has a margin."""
    certifiable: ClassVar[bool] = False
    """Whether an answer is the largest score, which is what certificates are about."""
    spatial: ClassVar[bool] = False
    """Whether answers lie at places in the input, which a change may hide, and must not move."""
    decodes: ClassVar[bool] = False
    """Whether it needs all of a model's outputs, and not just one head."""
    good_skill: ClassVar[float] = 0.8
    """The `skill` above which a model is taken to be fed the right inputs."""
    output_layer: ClassVar[str | None] = "outputs"
    """What a network's last layer is called among its neurons; None if those are no neurons."""
    label_files: ClassVar[Mapping[str, Callable[[Path, Dataset], None]]] = {}
    """What writes its labels beside a folder of images, by format. The first is the default."""
    same_outputs: ClassVar[str | None] = None
    """What the outputs are called, if all models must have the same number of them."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def options(self) -> dict[str, Any]:
        """What a run records of it."""
        return {"threshold": self.threshold}

    def tuned(self, **options: Any) -> Self:
        """The task with those of a command's options that the user gave."""
        if unknown := options.keys() - self.options.keys():
            flag = min(unknown).replace("_", "-")
            raise UsageError(f"--{flag} does not apply to the task {self.name}. Drop it.")
        return dataclasses.replace(self, **options) if options else self  # type: ignore[type-var]

    def read(self, evidence: Evidence) -> Reading:
        """How to get scores from one model's outputs."""
        return Reading(ending=evidence.ending, shape=evidence.shape or None)

    def framed(self, data: Dataset, networks: Sequence[Preprocess]) -> Dataset:
        """The data, read again if this task needs more of each input than loading kept."""
        return data

    def with_truth(self, data: Dataset, outputs: int, names: Sequence[str]) -> Dataset:
        """The data, with its labels in the form of this task's answers, or without them."""
        return dataclasses.replace(data, y=None, class_names=(), labels_guessed=False)

    # Judging.

    @property
    def rounding(self) -> float:
        """How far a gap may move with a float32 runtime's batch size and thread count."""
        return 1e-3 * self.threshold

    def gap_in_sight(self, a: Tensor, b: Tensor, hidden: Tensor) -> Tensor:
        """The gap, without what lies under a patch. `hidden` is an (N, H, W) mask."""
        return self.gap(a, b)

    def widest(self, scores: Scores, seed_scores: Scores, hidden: Tensor | None = None) -> Tensor:
        """The gap of the most opposed pair; infinite where a model gave no answer.

        A model that is tested alone is held against its own scores on the seed.
        """
        voices = Scores((*scores, *seed_scores)) if len(scores) == 1 else scores
        gap = self.gap if hidden is None else partial(self.gap_in_sight, hidden=hidden)
        gaps = torch.stack([gap(a, b) for a, b in combinations(voices, 2)]).amax(0)
        return gaps.masked_fill(voices.failed().any(1), math.inf)

    def splits(self, gap: Tensor) -> Tensor:
        """Whether a gap is a finding, with room for rounding so that it stays one on replay."""
        return gap >= self.threshold + self.rounding

    def clears(self, gap: Tensor) -> Tensor:
        """Whether a gap is no finding, whatever the rounding."""
        return gap < self.threshold - self.rounding

    def agree(self, scores: Scores) -> Tensor:
        """Whether each seed has one answer from all models, and so can be searched."""
        agreed = self.widest(scores, scores) <= self.threshold
        for other in scores[1:] if self.discrete else ():
            agreed &= self.errors(self.predictions(other), self.predictions(scores[0])) == 0
        return agreed

    def odd(self, scores: Scores) -> Tensor:
        """Of three or more models, the one that stands apart on each input, or -1."""
        gaps = torch.stack([torch.stack([self.gap(a, b) for b in scores], 1) for a in scores], 1)
        most = gaps.sum(2).topk(2)
        return most.indices[:, 0].where(most.values[:, 0] > most.values[:, 1], -1)

    def accounts(self, scores: Scores, seed_scores: Scores, hidden: Tensor | None) -> list[Any]:
        """Each model's `answers`, which may also say what became of the seed's."""
        return [self.answers(each.nan_to_num()) for each in scores]

    def confidences(self, scores: Tensor) -> list[float] | None:
        """One model's probability for its own answer on each input, if it has one."""
        return None

    # Steering.

    @property
    def edge(self) -> float | None:
        """The margin at which a model is clear of the boundary. None if there is no boundary."""
        return None

    def aims(self, outputs: int) -> int:
        """How many ways to push a model are worth a try."""
        return 2

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """The `rank`-th best way to push one model, given its scores on the seeds."""
        way = torch.randn(scores.shape[1:], generator=torch.Generator().manual_seed(rank))
        return (way / way.norm()).to(scores.device).expand_as(scores).clone()

    def follow(self, aim: Tensor, own: Tensor, other: Tensor) -> Tensor:
        """The aim for the next step: the way in which `own` gets furthest from `other`."""
        with torch.enable_grad():
            own = own.detach().requires_grad_()
            gap = self.gap(own, other).sum()
            if not gap.requires_grad:
                return aim
            slope = torch.autograd.grad(gap, own)[0].nan_to_num(0, 0, 0).flatten(1)
        length = slope.norm(dim=1, keepdim=True)
        return torch.where(length > 1e-12, -slope / length, aim.flatten(1)).view_as(aim)

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """What the search descends. With an `edge`, it is negative once the answer has changed."""
        return (outputs * aim).flatten(1).sum(1)

    def soft_margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """The margin, in the form whose gradient is the best guide."""
        return self.margin(outputs, aim)

    def score(self, outputs: Tensor, aim: Tensor) -> Tensor:
        """The one output that the paper's objective pushes."""
        return self.margin(outputs, aim)

    def clearance(self, scores: Scores, anchor: Scores) -> Tensor:
        """How far all models are from parting with the answer in `anchor`, or with each other."""
        return self.threshold - self.widest(scores, anchor)

    # Holding answers against the truth.

    def predictions(self, scores: Tensor) -> Tensor:
        """One model's answers as a tensor, in the form of the truth."""
        return scores.flatten(1).double()

    def truths(self, y: np.ndarray) -> list[Any]:
        """Labels as answers."""
        return y.tolist()

    def labels(self, answers: Sequence[Any]) -> np.ndarray:
        """Answers as labels to train on."""
        return np.array(answers, np.int64 if self.discrete else np.float64)

    def errors(self, predictions: Tensor, truth: Tensor) -> Tensor:
        """(N,): the loss on each input, which is 0 where the answer is the truth."""
        return (predictions - truth).square().sum(1)

    def loss(self, scores: Tensor, truth: Tensor) -> Tensor:
        """(N,): how wrong each answer is. Above 1 it is wrong, and a difference above 1 counts."""
        if self.discrete:
            return 2 * self.errors(self.predictions(scores), truth).clamp_max(1)
        return self.gap(scores, truth.view_as(scores).float()) / self.threshold

    def groups(self, truth: Tensor, names: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
        """The kinds of seed that are worth judging apart, each with a mask of its own."""
        return iter(())

    def skill(self, predictions: Tensor, truth: Tensor) -> float:
        """The share of a blind guess's error that the predictions avoid."""
        blind = float(truth.var(0, correction=0).sum())
        return 1 - float(self.errors(predictions, truth).mean()) / blind if blind > 0 else 0.0

    def figure(self, predictions: Tensor, truth: Tensor, noun: str = "") -> str:
        """How good the predictions are, in words. `noun` is "accuracy" or "agreement"."""
        error = math.sqrt(self.errors(predictions, truth).mean())
        return f"{'an RMS error of ' if noun else ''}{error:.3g}"

    def is_guessing(self, scores: Tensor, truth: Tensor) -> bool:
        """Whether a model is shown to do no better than chance."""
        return False

    def is_collapsed(self, scores: Tensor) -> bool:
        """Whether most inputs get one answer, although there are many to choose from."""
        return False

    def is_blank(self, scores: Tensor) -> bool:
        """Whether a model finds nothing at all in any of the inputs."""
        return False

    def faults(self, scores: Tensor, truth: Tensor | None, names: Sequence[str]) -> Iterator[str]:
        """What one model's scores on some seeds show to be broken. Each follows its name."""
        return iter(())

    # Answers as a run records them.

    def is_answer(self, answer: Any) -> bool:
        """Whether a record's answer has the right form."""
        return True

    def is_right(self, answer: Any, truth: Any) -> bool | None:
        """None where that cannot be said."""
        return answer == truth if self.discrete and truth is not None else None

    def distance(self, a: Any, b: Any) -> float | None:
        """How far two answers are apart, in the units of a gap. None if they do not tell."""
        return float(a != b) if self.discrete else None

    def consensus(self, answers: Sequence[Any]) -> Any:
        """The one answer of models that agree."""
        return answers[0]

    def show(self, answer: Any, names: Sequence[str]) -> str:
        """An answer in words. `names` are those of the classes."""
        if isinstance(answer, list):
            return listing([self.show(part, names) for part in answer])
        return f"{answer:.4g}" if isinstance(answer, float) else str(answer)

    def pattern(self, apart: Voice, others: Sequence[Voice], names: Sequence[str]) -> str:
        """How one voice differs from the others. Findings that share this are one group."""
        return f"{apart.name} departs from {self._rest(others)}"

    def overlay(
        self, picture: np.ndarray, finding: "Finding", model: int, names: Sequence[str] = ()
    ) -> np.ndarray:
        """The (H, W, C) picture of a finding's input, with one model's answer drawn on it."""
        return picture

    @staticmethod
    def _rest(others: Sequence[Voice]) -> str:
        return others[0].name if len(others) == 1 else "the others"


def is_numbers(answer: Any) -> bool:
    return isinstance(answer, list) and all(isinstance(value, int | float) for value in answer)


def class_name(label: int, names: Sequence[str]) -> str:
    return names[label] if 0 <= label < len(names) else str(label)
