"""The search for inputs that cover new neurons, whether or not the models disagree on them."""

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits, Step
from deepxplore_py.models import Activations
from deepxplore_py.search.descent import best_of
from deepxplore_py.search.hunt import Hunt
from deepxplore_py.search.lure import Lure, choose_lure

EMPHASIS = 100
"""How much more λ2 weighs here, where coverage is the aim, than in the search for findings."""
LAYERS_PER_ROUND = 4
CHOICES = 3


def explore(hunt: Hunt, model: int, count: int, *, restart: bool) -> list[tuple[Tensor, Edits]]:
    """About `count` edits, each raising an uncovered neuron of `model`, with their seeds' rows."""
    scaled = hunt.panel.observe_one(model, hunt.seeds.x)[1].scaled()
    attempts = []
    for _ in range(LAYERS_PER_ROUND):
        size = max(count // LAYERS_PER_ROUND, 1)
        if lure := choose_lure(hunt.seeds.coverage[model], size, hunt.rng, near=True):
            # Start from a seed that already excites the neuron, but not always from the same one.
            head_start = scaled[:, lure.first + lure.neurons]
            rows = (head_start + 0.2 * hunt.rng.uniform(*head_start.shape)).argmax(0)
            attempts.append((rows, _raise(hunt, model, rows, lure, restart=restart)))
    return attempts


def _raise(hunt: Hunt, model: int, rows: Tensor, lure: Lure, *, restart: bool) -> Edits:
    seeds, scores = hunt.seeds.x[rows], hunt.seeds.scores[rows, model]
    everyone = torch.arange(len(rows), device=rows.device)
    aim = hunt.oracle.aim(scores, 0)
    weight = EMPHASIS * hunt.settings.lambda2 * hunt.oracle.margin(scores, aim).abs().mean()

    def loss(part: Tensor, outputs: Tensor, scaled: Tensor) -> Tensor:
        return hunt.oracle.margin(outputs, aim[part]) - weight * lure.value(part, scaled)

    def objective(part: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
        assert neurons is not None
        return loss(everyone[part], logits, neurons.scaled())

    edits, direction = hunt.constraint.start(seeds), torch.zeros((), device=rows.device)
    for index in range(hunt.constraint.steps):
        gradient = hunt.panel.gradient(model, edits.x, objective, lure.layer)[1]
        direction = gradient + direction / 2 if hunt.constraint.dense else gradient
        step = Step(index, restart, CHOICES, hunt.rng)
        edits = hunt.constraint.propose(seeds, edits, direction, step)
        if len(edits) > len(rows):
            tried = everyone.repeat_interleave(len(edits) // len(rows))
            outputs, neurons = hunt.panel.observe_one(model, edits.x)
            losses = loss(tried, outputs, neurons.scaled()[:, lure.first :])
            edits = edits[best_of(losses, len(rows))]
    return edits
