"""The search for inputs that cover new neurons, whether or not the models disagree on them."""

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits, Step
from deepxplore_py.models import Activations
from deepxplore_py.search.state import Search
from deepxplore_py.search.strategies.descent import best_of
from deepxplore_py.search.strategies.targets import NeuronTarget, choose_target

EMPHASIS = 100
"""How much more λ2 weighs here, where coverage is the aim, than in the search for findings."""
LAYERS_PER_ROUND = 4
CHOICES = 3


def explore(search: Search, model: int, count: int, *, restart: bool) -> list[tuple[Tensor, Edits]]:
    """About `count` edits, each raising an uncovered neuron of `model`, with their seeds' rows."""
    scaled = search.ensemble.observe_one(model, search.seeds.x)[1].scaled()
    attempts = []
    for _ in range(LAYERS_PER_ROUND):
        size = max(count // LAYERS_PER_ROUND, 1)
        if target := choose_target(search.seeds.coverage[model], size, search.rng, near=True):
            # Start from a seed that already excites the neuron, but not always from the same one.
            head_start = scaled[:, target.first + target.neurons]
            rows = (head_start + 0.2 * search.rng.uniform(*head_start.shape)).argmax(0)
            attempts.append((rows, _raise(search, model, rows, target, restart=restart)))
    return attempts


def _raise(
    search: Search, model: int, rows: Tensor, target: NeuronTarget, *, restart: bool
) -> Edits:
    seeds, scores = search.seeds.x[rows], search.seeds.scores[model][rows]
    everyone = torch.arange(len(rows), device=rows.device)
    aim = search.task.aim(scores, 0)
    weight = EMPHASIS * search.settings.lambda2 * search.task.margin(scores, aim).abs().mean()

    def loss(part: Tensor, outputs: Tensor, scaled: Tensor) -> Tensor:
        return search.task.margin(outputs, aim[part]) - weight * target.value(part, scaled)

    def objective(part: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
        assert neurons is not None
        return loss(everyone[part], logits, neurons.scaled())

    edits, direction = search.constraint.start(seeds), torch.zeros((), device=rows.device)
    for index in range(search.constraint.steps):
        gradient = search.ensemble.gradient(model, edits.x, objective, target.layer)[1]
        direction = gradient + direction / 2 if search.constraint.dense else gradient
        step = Step(index, restart, CHOICES, search.rng)
        edits = search.constraint.propose(seeds, edits, direction, step)
        if len(edits) > len(rows):
            tried = everyone.repeat_interleave(len(edits) // len(rows))
            outputs, neurons = search.ensemble.observe_one(model, edits.x)
            losses = loss(tried, outputs, neurons.scaled()[:, target.first :])
            edits = edits[best_of(losses, len(rows))]
    return edits
