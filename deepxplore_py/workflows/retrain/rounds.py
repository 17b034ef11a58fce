"""Search and fine-tuning in turn. Findings go stale as models learn, so rounds are short."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.models.training import Loop, Recipe, Trainee, scores_of, trainee
from deepxplore_py.search.shards import Sweep

_SEEDS_PER_ROUND = 1500
_REMEMBERED = 4000
"""How many earlier findings each round trains on again, lest the models forget them."""
_BATCH = 64
_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
_TRIAL = 2000

Source = Callable[[Sequence[Model], Dataset, int], tuple[Tensor, Tensor]]
"""Maps (models, a round's labelled seeds, the round's number) to raw inputs and their labels."""


def learning_rate_for(copy: Trainee, data: Dataset) -> float:
    """The highest rate at which a short trial on clean samples leaves accuracy intact.

    What suits a LeNet wrecks a ResNet, and the size of a network does not tell which it is like.
    """
    rows = np.random.default_rng(0).permutation(len(data))[: 2 * _TRIAL]
    lesson, test = (data.take(half) for half in np.array_split(rows, 2))
    device = str(copy.model.example.device)
    least = accuracy(copy.model, test, device) - 0.02 - 2 / len(test)
    for rate in _RATES:
        trial = trainee(copy.model)
        recipe = Recipe(epochs=1, batch_size=_BATCH, learning_rate=rate)
        trial.train(lesson.batch(slice(None)), torch.tensor(lesson.y), recipe)
        if accuracy(trial.model, test, device) >= least:
            break
    return rate


def accuracy(model: Model, data: Dataset, device: str) -> float:
    return float(np.mean(scores_of(model, data.x, device).argmax(1).numpy() == data.y))


def findings(
    sweep: Sweep, models: Sequence[Model], seeds: Dataset, stream: int
) -> tuple[Tensor, Tensor]:
    """With its first argument bound, a `Source`. Each finding gets its seed's label."""
    x, y = [], []
    for shard, survey, found in sweep.search(models, seeds, stream):
        x += [hits.edits.x.cpu() for hits in found]
        y += [torch.tensor(shard.y)[survey.agreed[hits.rows].cpu()] for hits in found]
    return torch.cat(x), torch.cat(y)


def fine_tune(
    copies: Sequence[Trainee],
    data: Dataset,
    source: Source,
    *,
    rounds: int,
    epochs: int = 1,
    learning_rate: float | None = None,
    loop: Loop | None = None,
    seed: int = 0,
) -> Iterator[int]:
    """Train the copies on new inputs, earlier ones, and as many clean samples as those together.

    Yields the number of new inputs after each round.
    """
    generator = torch.Generator().manual_seed(seed)

    def draw(total: int, count: int) -> Tensor:
        return torch.randperm(total, generator=generator)[:count]

    rates = [] if loop else [learning_rate or learning_rate_for(copy, data) for copy in copies]
    old_x, old_y = data.batch(slice(0)), torch.empty(0, dtype=torch.long)
    for number in range(rounds):
        seeds = data.take(draw(len(data), _SEEDS_PER_ROUND).numpy())
        new_x, new_y = source([copy.model for copy in copies], seeds, number)
        x, y = torch.cat([old_x, new_x]), torch.cat([old_y, new_y])
        if len(x):
            clean = data.take(draw(len(data), len(x)).numpy())
            mixed = torch.cat([x, clean.batch(slice(None))]), torch.cat([y, torch.tensor(clean.y)])
            for i, copy in enumerate(copies):
                how = loop or Recipe(
                    epochs=epochs, batch_size=_BATCH, learning_rate=rates[i] * (1 - number / rounds)
                )
                copy.train(*mixed, how, seed=seed * rounds + number)
        kept = draw(len(x), _REMEMBERED)
        old_x, old_y = x[kept], y[kept]
        yield len(new_x)
