"""Any number of labels for each input. Scores are each label's logit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset, reconcile_labels
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError
from deepxplore_py.tasks.base import Scores, Voice, class_name
from deepxplore_py.tasks.labelling import Labelling
from deepxplore_py.tasks.reading import Evidence, Reading
from deepxplore_py.tasks.regress import signed_output


@dataclass(frozen=True, kw_only=True)
class Labels(Reading):
    """Reads "logits" or "probabilities", one for each label."""

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs if self.kind == "logits" else outputs.logit(1e-7)

    def guide(self, inner: Tensor) -> Tensor:
        if self.ending == "sigmoid" and self.kind != "logits":
            return self.arranged(inner)
        return super().guide(inner)


@dataclass(frozen=True)
class Multilabel(Labelling):
    """On some label, two probabilities lie on opposite sides of 0.5, at least `min_gap` apart."""

    same_outputs = "labels"

    def read(self, evidence: Evidence) -> Reading:
        evidence.require_row("label scores")
        # A mask or a clip after the sigmoid hides it, and logits do not all stay within 0..1.
        squashed = evidence.squashed or (evidence.bounded and not evidence.stated)
        return Labels(kind="probabilities" if squashed else "logits", ending=evidence.ending)

    def with_truth(self, data: Dataset, outputs: int, names: Sequence[str]) -> Dataset:
        if data.y is not None and data.y.ndim == 1 and outputs > 1:  # One label for each input.
            data = reconcile_labels(data, outputs, names)
            y = None if data.y is None else data.y[:, None] == np.arange(outputs)
        else:
            y = None if data.y is None else data.y.reshape(len(data), -1)
        if y is not None and (y.shape[1] != outputs or not np.isin(y, (0, 1)).all()):
            raise DataError(
                f"The models have {outputs} labels, so y must hold a row of {outputs} zeros and "
                f"ones for each input. It has shape {y.shape}."
            )
        return replace(data, y=None if y is None else y.astype(np.int64), labels_guessed=False)

    @property
    def rounding(self) -> float:
        return 2e-5

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        return ((a.sigmoid() - b.sigmoid()).abs() * ((a > 0) != (b > 0))).amax(1)

    def answers(self, scores: Tensor) -> list[Any]:
        return (scores > 0).long().tolist()

    @property
    def edge(self) -> float:
        return 4 * self.min_gap

    def aims(self, outputs: int) -> int:
        return min(outputs, 5)

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """(label, sign): the label that is `rank`-th nearest to its boundary, and its side."""
        rank %= self.aims(scores.shape[1])
        label = scores.abs().topk(rank + 1, largest=False).indices[:, -1:]
        return torch.cat([label, torch.where(scores.gather(1, label) > 0, 1, -1)], 1)

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        return signed_output(outputs, aim)

    def clearance(self, scores: Scores, anchor: Scores) -> Tensor:
        return (torch.stack(scores) * torch.where(anchor[0] > 0, 1, -1)).amin((0, 2))

    def predictions(self, scores: Tensor) -> Tensor:
        return (scores > 0).double()

    def loss(self, scores: Tensor, truth: Tensor) -> Tensor:
        """Each label counts, or among many labels both models would always be equally wrong."""
        return 2 * self.errors(self.predictions(scores), truth)

    def groups(self, truth: Tensor, names: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
        for label, held in enumerate(truth.bool().T):
            yield f"label {class_name(label, names)}", held

    def figure(self, predictions: Tensor, truth: Tensor, noun: str = "") -> str:
        return f"{(predictions == truth).double().mean():.0%} {noun}".strip()

    def is_answer(self, answer: Any) -> bool:
        return isinstance(answer, list) and all(value in (0, 1) for value in answer)

    def show(self, answer: Any, names: Sequence[str]) -> str:
        held = [class_name(label, names) for label, holds in enumerate(answer) if holds]
        return "{" + listing(held) + "}"

    def pattern(self, apart: Voice, others: Sequence[Voice], names: Sequence[str]) -> str:
        columns = enumerate(zip(apart.answer, *(voice.answer for voice in others), strict=False))
        disputed = [(label, said[0]) for label, said in columns if len(set(said)) > 1]
        parts = [
            f"{verb} {listing(labels, 3)}"
            for verb, side in (("adds", 1), ("drops", 0))
            if (labels := [class_name(label, names) for label, own in disputed if own == side])
        ]
        return f"{apart.name} {' and '.join(parts)}, unlike {self._rest(others)}"
