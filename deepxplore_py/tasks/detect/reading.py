"""From all of a detector's outputs, side by side, to its scores in the shared frame."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.errors import DeepXploreError, ModelError
from deepxplore_py.spaces.preprocess import Window
from deepxplore_py.tasks.decoders import Decoder
from deepxplore_py.tasks.decoders.base import are_shares
from deepxplore_py.tasks.detect.boxes import CLASS, best_pairs
from deepxplore_py.tasks.reading import Reading


@dataclass(frozen=True, kw_only=True)
class Boxes(Reading):
    decoder: Decoder
    parts: tuple[tuple[int, ...], ...]
    """The shape of each output, for one input."""
    window: Window

    def arranged(self, outputs: Tensor) -> Tensor:
        """The classes are put in order only once they are decoded."""
        return outputs

    def decoded(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        pieces = zip(outputs.split(list(map(math.prod, self.parts)), 1), self.parts, strict=True)
        return self.decoder.decode(*(p.reshape(len(p), *shape).clone() for p, shape in pieces))

    def scores(self, outputs: Tensor) -> Tensor:
        if not len(outputs):
            return self.scores(outputs.new_zeros(1, outputs.shape[1]))[:0]
        failed = outputs[:, :1].isnan()
        boxes, scores = self.decoded(outputs.masked_fill(failed, 0) if failed.any() else outputs)
        low, high = boxes.new_tensor(self.window.box).view(2, 2).repeat(1, 2)
        rows = best_pairs(low + boxes * (high - low), scores, listed=self.decoder.layout.listed)
        if self.order is not None:
            places = torch.tensor([*torch.tensor(self.order).argsort().tolist(), -1]).to(rows)
            rows[..., CLASS] = places[rows[..., CLASS].long().clamp_max(len(self.order))]
        return rows.masked_fill(failed[..., None], torch.nan)

    def count_classes(self, outputs: Tensor) -> int:
        """By decoding some outputs, which also shows whether a user's function does as it must."""
        name = self.decoder.layout.name
        try:
            boxes, scores = self.decoded(outputs)
        except DeepXploreError:
            raise
        except Exception as error:
            shapes = ", ".join(str((len(outputs), *shape)) for shape in self.parts)
            raise ModelError(
                f"{name} does not turn tensors of {shapes} into (boxes, scores): "
                f"{type(error).__name__}: {error}"
            ) from error
        given = [tuple(t.shape) if isinstance(t, Tensor) else type(t) for t in (boxes, scores)]
        fits = isinstance(scores, Tensor) and scores.ndim == 3 and scores.numel() > 0
        if not fits or given[0] != (len(outputs), scores.shape[1], 4):
            raise ModelError(
                f"{name} returns {given[0]} and {given[1]}. It must return tensors: (N, A, 4) "
                "corners, and (N, A, classes) probabilities."
            )
        if not are_shares(scores):
            raise ModelError(
                f"The scores of {name} run from {scores.min():.3g} to {scores.max():.3g}. They "
                "must be probabilities."
            )
        if boxes.abs().median() > 4:
            raise ModelError(
                f"The corners of {name} reach {boxes.max():.3g}. They must be shares of the "
                "network's input, from 0 to 1."
            )
        return 0 if self.decoder.layout.listed else scores.shape[2]
