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
from deepxplore_py.workflows.describe import judgements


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
    judged = zip(entries, judgements(scores, seed_scores, oracle), strict=True)
    return [replace(entry.record, **fields, certificates=None) for entry, fields in judged]


def persists(finding: Finding, oracle: Oracle) -> bool:
    """A gap within rounding of the threshold is not taken for a fix."""
    return not oracle.clears(torch.tensor(finding.gap))


def _ask(models: Sequence[Model], inputs: Sequence[np.ndarray], device: str) -> Tensor:
    x = to_batch(np.stack(inputs), device)
    return torch.stack([model.scores(model.predict(x)) for model in models], 1)
