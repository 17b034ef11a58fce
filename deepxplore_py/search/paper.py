"""Algorithm 1 of DeepXplore (Pei, Cao, Yang and Jana, 2017), on a batch of seeds."""

import torch
from torch import Tensor

from deepxplore_py.models import Activations
from deepxplore_py.search.blind import random
from deepxplore_py.search.hunt import Hunt, where
from deepxplore_py.search.lure import Lure, choose_lure

ITERATIONS = 50
IMAGE_DEFAULTS = (1.0, 10.0)
TABLE_DEFAULTS = (2.0, 0.1)
"""The paper's λ1 and step."""


def paper(hunt: Hunt) -> None:
    """Ascend: the others' scores - λ1 * a chosen model's score + λ2 * a neuron of each model."""
    settings, steering = hunt.settings, hunt.panel.steering
    if not steering:
        random(hunt)
        return
    usual_lambda1, usual_step = IMAGE_DEFAULTS if hunt.seeds.x.ndim == 4 else TABLE_DEFAULTS
    rows, count = hunt.open_rows(), len(hunt.found)
    aim = hunt.oracle.aim(hunt.seeds.scores[:, 0], 0)
    chosen = hunt.rng.integers(len(steering), count)
    terms = [
        (
            model,
            torch.where(chosen == position, -(settings.lambda1 or usual_lambda1), 1.0),
            choose_lure(hunt.seeds.coverage[model], count, hunt.rng, near=False),
        )
        for position, model in enumerate(steering)
    ]
    edits = hunt.constraint.start(hunt.seeds.x[rows])
    for _ in range(settings.iterations(ITERATIONS)):
        gradients = [_gradient(hunt, rows, edits.x, aim, *term) for term in terms]
        gradient, size = torch.stack(gradients).sum(0), settings.step or usual_step
        edits = hunt.constraint.nudge(hunt.seeds.x[rows], edits, gradient, size, hunt.rng)
        hunt.submit(rows, edits)
        going = where(~hunt.found[rows])
        if not len(going):
            return
        rows, edits = rows[going], edits[going]


def _gradient(
    hunt: Hunt, rows: Tensor, x: Tensor, aim: Tensor, model: int, weight: Tensor, lure: Lure | None
) -> Tensor:
    def objective(part: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
        value = weight[rows[part]] * hunt.oracle.score(logits, aim[rows[part]])
        if lure is None or neurons is None:
            return value
        return value + hunt.settings.lambda2 * lure.value(rows[part], neurons.mean)

    return hunt.panel.gradient(model, x, objective, lure.layer if lure else None)[1]
