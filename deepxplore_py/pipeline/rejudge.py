"""Saved inputs, put to today's models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from deepxplore_py.constraints import kind_of
from deepxplore_py.models import Model
from deepxplore_py.pipeline.describe import Describer
from deepxplore_py.runs import Finding
from deepxplore_py.runs.writer import Entry
from deepxplore_py.tasks import Scores, Task


def rejudge(
    entries: Sequence[Entry], models: Sequence[Model], task: Task, device: str
) -> tuple[list[Finding], Scores]:
    """The records with what these models say of each input and its seed, and their scores."""
    if not entries:
        return [], Scores()
    space = models[0].space
    x = space.batch(np.stack([entry.x for entry in entries]), device)
    seeds = space.batch(np.stack([entry.seed for entry in entries]), device)
    scores, seed_scores = (
        Scores(model.scores(model.attempt(batch)) for model in models) for batch in (x, seeds)
    )
    hidden = None
    if task.spatial:
        hides = torch.tensor([kind_of(entry.record.constraint).hides for entry in entries])
        hidden = (x != seeds).any(1) & hides.to(device).view(-1, 1, 1)
    described = Describer(models, task).judgements(x, scores, seed_scores, hidden)
    judged = zip(entries, described, strict=True)
    fresh: dict[str, Any] = {"certificates": None, "failures": None}
    return [replace(entry.record, **fresh | fields) for entry, fields in judged], scores


def persists(finding: Finding, task: Task) -> bool:
    """A gap within rounding of the threshold is not taken for a fix."""
    return not task.clears(torch.tensor(finding.gap))
