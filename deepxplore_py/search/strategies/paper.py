"""Algorithm 1 of DeepXplore (Pei, Cao, Yang and Jana, 2017), on a batch of seeds."""

import torch
from torch import Tensor

from deepxplore_py.models import Activations
from deepxplore_py.search.state import Search, where
from deepxplore_py.search.strategies.blind import random
from deepxplore_py.search.strategies.targets import NeuronTarget, choose_target

ITERATIONS = 50


def paper(search: Search) -> None:
    """Ascend: the others' scores - λ1 * a chosen model's score + λ2 * a neuron of each model."""
    settings, steering = search.settings, search.ensemble.steering
    if not steering:
        random(search)
        return
    usual_lambda1, usual_step = search.ensemble.models[0].space.paper
    rows, count = search.open_rows(), len(search.found)
    first = search.seeds.scores[0]
    chosen = search.rng.integers(len(steering), count)
    terms = [
        (
            search.task.aim(first if first.shape == own.shape else own, 0),
            model,
            torch.where(chosen == position, -(settings.lambda1 or usual_lambda1), 1.0),
            choose_target(search.seeds.coverage[model], count, search.rng, near=False),
        )
        for position, model in enumerate(steering)
        for own in [search.seeds.scores[model]]
    ]
    edits = search.constraint.start(search.seeds.x[rows])
    for _ in range(settings.iterations(ITERATIONS)):
        gradients = [_gradient(search, rows, edits.x, *term) for term in terms]
        gradient, size = torch.stack(gradients).sum(0), settings.step or usual_step
        edits = search.constraint.nudge(search.seeds.x[rows], edits, gradient, size, search.rng)
        search.submit(rows, edits)
        going = where(~search.found[rows])
        if not len(going):
            return
        rows, edits = rows[going], edits[going]


def _gradient(
    search: Search,
    rows: Tensor,
    x: Tensor,
    aim: Tensor,
    model: int,
    weight: Tensor,
    target: NeuronTarget | None,
) -> Tensor:
    def objective(part: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
        value = weight[rows[part]] * search.task.score(logits, aim[rows[part]])
        if target is None or neurons is None:
            return value
        return value + search.settings.lambda2 * target.value(rows[part], neurons.mean)

    return search.ensemble.gradient(model, x, objective, target.layer if target else None)[1]
