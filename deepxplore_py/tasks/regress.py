"""One value or several for each input. Scores are those values."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.errors import UsageError
from deepxplore_py.tasks.base import Scores, Task, Voice, is_numbers
from deepxplore_py.tasks.reading import Evidence, Reading


def signed_output(outputs: Tensor, aim: Tensor) -> Tensor:
    """For aims of (output, sign), that output times that sign."""
    return outputs.gather(1, aim[:, :1])[:, 0] * aim[:, 1]


@dataclass(frozen=True)
class Regress(Task):
    """Two outputs are more than `tolerance` apart, and if asked, opposite in sign."""

    tolerance: float = 0.0
    opposite_signs: bool = False

    same_outputs = "outputs"

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.tolerance

    @property
    def options(self) -> dict[str, Any]:
        return asdict(self)

    def tuned(self, **options: Any) -> Self:
        task = super().tuned(**options)
        if not task.tolerance:
            raise UsageError(
                "The models give values. Say how far those may be apart with --tolerance."
            )
        return task

    def read(self, evidence: Evidence) -> Reading:
        evidence.require_row("values")
        return Reading(ending=evidence.ending)

    def with_truth(self, data: Dataset, outputs: int, names: Sequence[str]) -> Dataset:
        if data.y is None or (data.y[0].size == outputs and not data.labels_guessed):
            return data
        note = f"Labels are not used: they are not {outputs} value(s) for each input."
        return replace(super().with_truth(data, outputs, names), notes=(*data.notes, note))

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        apart = (a - b).abs()
        return (apart * (a * b < 0) if self.opposite_signs else apart).amax(1)

    def answers(self, scores: Tensor) -> list[Any]:
        return scores.squeeze(1).tolist()

    def odd(self, scores: Scores) -> Tensor:
        values = torch.stack(scores, 1)
        return (values - values.median(1, keepdim=True).values).abs().amax(2).argmax(1)

    @property
    def edge(self) -> float | None:
        return self.tolerance / 2 if self.opposite_signs else None

    def aims(self, outputs: int) -> int:
        return outputs if self.opposite_signs else 2 * outputs

    def aim(self, scores: Tensor, rank: int) -> Tensor:
        """(output, sign): the search lowers sign * output."""
        away, output = divmod(rank % self.aims(scores.shape[1]), scores.shape[1])
        towards_zero = torch.where(scores[:, output] < 0, -1, 1)
        sign = -towards_zero if away else towards_zero
        return torch.stack([torch.full_like(sign, output), sign], 1)

    def follow(self, aim: Tensor, own: Tensor, other: Tensor) -> Tensor:
        return aim

    def margin(self, outputs: Tensor, aim: Tensor) -> Tensor:
        return signed_output(outputs, aim)

    def clearance(self, scores: Scores, anchor: Scores) -> Tensor:
        voices = torch.stack((*scores, *anchor) if len(scores) == 1 else scores)
        low, high = voices.aminmax(dim=0)
        room = self.tolerance - (high - low)
        if self.opposite_signs:
            room = torch.maximum(room, (voices * anchor[0].sign()).amin(0))
        return room.amin(1)

    def is_answer(self, answer: Any) -> bool:
        return isinstance(answer, int | float) or (is_numbers(answer) and len(answer) > 0)

    def distance(self, a: Any, b: Any) -> float | None:
        return float(np.abs(np.subtract(a, b)).max()) if np.shape(a) == np.shape(b) else None

    def consensus(self, answers: Sequence[Any]) -> Any:
        return np.mean(answers, 0).tolist()

    def pattern(self, apart: Voice, others: Sequence[Voice], names: Sequence[str]) -> str:
        voices = (np.ravel(voice.answer) for voice in (apart, *others))
        outputs = list(zip(*voices, strict=False))
        spans = [max(values) - min(values) for values in outputs]
        widest = spans.index(max(spans))
        side = "higher" if outputs[widest][0] > statistics.fmean(outputs[widest]) else "lower"
        which = f", in output {widest}" if len(outputs) > 1 else ""
        return f"{apart.name} is {side} than {self._rest(others)}{which}"
