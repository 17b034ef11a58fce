"""The DeepXplore paper's method: trace two models' disagreements to the samples most like them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.constraints import load_constraints
from deepxplore_py.data import Dataset
from deepxplore_py.models import Model, Whitebox
from deepxplore_py.models.training import scores_of
from deepxplore_py.search import Settings
from deepxplore_py.search.shards import Sweep

_SEEDS = 1000
_PEERS = 500
_NEIGHBOURS = 5


@dataclass(frozen=True, eq=False)
class Trace:
    findings: np.ndarray
    """Stored inputs on which the reference and the suspect model disagree."""
    answers: np.ndarray
    """For each, the reference's class and the suspect model's."""
    nearest: np.ndarray
    """For each sample, the nearest finding to which the suspect model gives its label, or -1."""
    likeness: np.ndarray
    """Above 1/2 where a sample is nearer to that finding than to sound samples of its label."""


def trace(
    reference: Model, suspect: Model, data: Dataset, sound: np.ndarray, *, seed: int, device: str
) -> Trace:
    """`sound` marks the samples whose label the reference confirms."""
    rng = np.random.default_rng(seed)
    seeds = data.take(np.sort(rng.permutation(len(data))[:_SEEDS]))
    findings, answers = _disagreements([reference, suspect], seeds, seed, device)
    nearest, likeness = np.full(len(data), -1), np.full(len(data), 0.5)
    for label in np.unique(answers[:, 1]):
        rows, theirs = np.flatnonzero(data.y == label), np.flatnonzero(answers[:, 1] == label)
        peers = rng.permutation(np.flatnonzero(sound[rows]))[:_PEERS]
        if len(peers) <= _NEIGHBOURS:
            continue
        samples = _features(reference, data.x[rows], device)
        far, which = torch.cdist(samples, _features(reference, findings[theirs], device)).min(1)
        # The very nearest peer may be the sample itself.
        near = torch.cdist(samples, samples[peers]).topk(_NEIGHBOURS + 1, largest=False).values
        near = near[:, 1:].mean(1)
        nearest[rows], likeness[rows] = theirs[which.numpy()], (near / (near + far)).nan_to_num(0.5)
    return Trace(findings, answers, nearest, likeness)


def _disagreements(
    models: list[Model], seeds: Dataset, seed: int, device: str
) -> tuple[np.ndarray, np.ndarray]:
    sweep = Sweep(load_constraints((), seeds), Settings(seed=seed), device)
    found = [hits for _, _, each in sweep.search(models, seeds) for hits in each]
    answers = torch.cat([torch.stack(hits.scores, 1) for hits in found]).argmax(2).cpu().numpy()
    return seeds.space.stored(torch.cat([hits.edits.x for hits in found])), answers


def _features(model: Model, x: np.ndarray, device: str) -> Tensor:
    """Inputs are alike if they excite the model's neurons alike, or else if it scores them so."""
    if not (isinstance(model, Whitebox) and model.layers):
        return scores_of(model, x, device).clamp_min(-30)
    parts = np.array_split(x, 1 + x.size // 2**22)
    return torch.cat(
        [model.observe(model.space.batch(part, device))[1].mean.cpu() for part in parts]
    )
