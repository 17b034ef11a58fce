"""Saved inputs, put to today's models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset, to_batch
from deepxplore_py.models import Model, check_outputs
from deepxplore_py.oracles import Oracle
from deepxplore_py.runs import Finding
from deepxplore_py.runs.writer import Entry


def seeds_of(entries: Sequence[Entry], features: Sequence[str] = ()) -> Dataset:
    x = np.stack([entry.seed for entry in entries])
    return Dataset(x=x, index=np.arange(len(x)), features=tuple(features))


def rejudge(
    entries: Sequence[Entry], models: Sequence[Model], oracle: Oracle, device: str
) -> list[Finding]:
    """The records, with what these models' runtimes say of each input and its seed."""
    check_outputs(models)
    if not entries:
        return []
    scores = _ask(models, [entry.x for entry in entries], device)
    seed_scores = _ask(models, [entry.seed for entry in entries], device)
    labels, seed_labels = oracle.answers(scores), oracle.answers(seed_scores)
    confidences, gaps = oracle.confidences(scores), oracle.gap(scores, seed_scores).tolist()
    odd = oracle.odd(scores).tolist() if len(models) > 2 else [-1] * len(entries)
    return [
        replace(
            entry.record,
            labels=labels[row],
            confidences=confidences[row],
            gap=gaps[row],
            odd=None if odd[row] < 0 else odd[row],
            seed_labels=seed_labels[row],
            certificates=None,
        )
        for row, entry in enumerate(entries)
    ]


def persists(finding: Finding, oracle: Oracle) -> bool:
    """A gap within rounding of the threshold is not taken for a fix."""
    return not oracle.clears(torch.tensor(finding.gap))


def _ask(models: Sequence[Model], inputs: Sequence[np.ndarray], device: str) -> Tensor:
    x = to_batch(np.stack(inputs), device)
    return torch.stack([model.scores(model.predict(x)) for model in models], 1)
