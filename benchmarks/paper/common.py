"""The set-up that the experiments share."""

from functools import cache

import numpy as np
import torch
from torch.nn import functional

from benchmarks import datasets, published
from deepxplore_py import load_models
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.reporting.summary import table

# The original code's three constraints. It puts no limit on the light, or on the number of squares.
LIGHTING = "lighting:max=1"
OCCLUSION = "occlusion:size=10x10,at=0x0"
BLACKOUT = "blackout:size=6x6,count=50"
CONSTRAINTS = (LIGHTING, OCCLUSION, BLACKOUT)

# The original code takes its step of 10 on pixels of 0 to 1, and `step` is in grey levels.
STRATEGIES = {"paper": {"strategy": "paper", "step": 10 * 255}, "guided": {"strategy": "guided"}}
FGSM_EPS = 0.3

mnist = cache(datasets.mnist)


@cache
def lenets():
    return load_models(published.lenets(), mnist("test"))


def search(card, strategy, models, seeds, constraints, **options):
    # The check would refuse seeds of one class, or models that were made weak on purpose.
    settings = {**STRATEGIES[strategy], "check": False, **options}
    return card.generate(models, seeds, constraints=constraints, **settings)


@cache
def main_run(card, strategy, constraint):
    return search(card, strategy, lenets(), mnist("test").take(slice(2000)), constraint)


def inputs(run, findings=None):
    """The saved images of all of a run's findings, or of the given ones."""
    saved = [run.input(finding) for finding in (run.findings if findings is None else findings)]
    return np.array(saved, np.uint8).reshape(-1, 28, 28, 1)


def draw(data, count, seed):
    return data.take(np.random.default_rng(seed).choice(len(data), count, replace=False))


def fgsm(model, data):
    x, y = data.batch(slice(None)), torch.tensor(data.y)

    def loss(rows, logits, neurons):
        return functional.cross_entropy(logits, y[rows], reduction="none")

    moved = x + int(255 * FGSM_EPS) * model.gradient(x, loss)[1].sign()
    return moved.clamp(0, 255).byte().movedim(1, -1).numpy()


def trained(network, data, seed, **recipe):
    network.to(memory_format=torch.channels_last)
    x, y = data.batch(slice(None)), torch.tensor(data.y)
    fit(network, x, y, Recipe(batch_size=64, **recipe), seed=seed)
    return network


def mean(values, digits=1):
    """The mean of repeats and its standard error. Several columns are joined by slashes."""
    columns = np.array(values, float).reshape(len(values), -1).T
    errors = columns.std(1, ddof=1) / len(values) ** 0.5
    pairs = zip(columns.mean(1), errors, strict=True)
    return " / ".join(f"{value:.{digits}f} ± {error:.{digits}f}" for value, error in pairs)


def show(claim, header, rows):
    print(f"The paper: {claim}")
    lines = table(header, [list(map(str, row)) for row in rows])
    print("\n".join(f"  {line}" for line in lines), flush=True)
