"""Retraining the published LeNets on findings, beside equally many other inputs.

python -m benchmarks.retrain
"""

import time

import torch
from torch.nn import functional

from benchmarks import scorecard
from benchmarks.datasets import mnist
from benchmarks.published import lenets
from deepxplore_py import Settings, load_models, retrain
from deepxplore_py.constraints import Rng, load_constraints
from deepxplore_py.constraints.base import pixels
from deepxplore_py.models.training import trainee
from deepxplore_py.search.shards import Sweep
from deepxplore_py.workflows.retrain.result import measure
from deepxplore_py.workflows.retrain.rounds import fine_tune

CONSTRAINTS = ["lighting:max=0.3", "occlusion:size=4x4", "blackout:size=2x2,count=4"]
SEEDS, FGSM_EPS = 1000, 0.1


def clean(models, x, y, constraints, rng):
    return x


def randomly_changed(models, x, y, constraints, rng):
    parts = zip(constraints, x.tensor_split(len(constraints)), strict=True)
    return torch.cat([constraint.sample(part, rng).x for constraint, part in parts])


def fgsm(models, x, y, constraints, rng):
    def attack(model, x, y):
        def loss(rows, logits, neurons):
            return functional.cross_entropy(logits, y[rows], reduction="none")

        return pixels(x + 255 * FGSM_EPS * model.gradient(x, loss)[1].sign())

    parts = zip(models, x.tensor_split(len(models)), y.tensor_split(len(models)), strict=True)
    return torch.cat([attack(*part) for part in parts])


def with_others(change, added, training, test):
    """The same rounds and the same recipe, on as many inputs of another kind."""
    sweep = Sweep(load_constraints(CONSTRAINTS, training), Settings(), "cpu")

    def source(models, seeds, number):
        rng = Rng(number)
        sample = training.take(rng.integers(len(training), added[number]).numpy())
        y = torch.tensor(sample.y)
        return change(models, sample.batch(slice(None)), y, sweep.constraints, rng), y

    copies = [trainee(model) for model in load_models(lenets(), training)]
    list(fine_tune(copies, training, source, rounds=len(added)))
    return measure([copy.model for copy in copies], test, SEEDS, sweep)


def describe(name, measures):
    def shares(values, digits=1):
        return " / ".join(f"{100 * value:.{digits}f}" for value in values.values())

    errors = "; ".join(map(shares, measures.errors.values()))
    yields, accuracy = shares(measures.yields), shares(measures.accuracy, 2)
    return f"{name}: yield {yields}, accuracy {accuracy}, own errors {errors}"


def lenets_on_findings(card):
    training, test, started = mnist(), mnist("test"), time.process_time()
    result = retrain(lenets(), training, constraints=CONSTRAINTS, holdout=test, out=card.scratch)
    print(result)
    card.check("seconds of CPU", time.process_time() - started, "<=", 600)
    before, after = result.before, result.after
    card.note(describe("before", before))
    card.note(describe("findings", after))
    for spec, share in after.yields.items():
        card.check(f"{spec}, share of the yield left", share / before.yields[spec], "<=", 0.5)
    for name, accuracy in after.accuracy.items():
        card.check(f"{name}, points lost", 100 * (before.accuracy[name] - accuracy), "<=", 0.3)
    for change in (clean, randomly_changed, fgsm):
        other = with_others(change, result.added, training, test)
        card.note(describe(change.__name__, other))
        for spec in list(after.yields)[1:]:
            card.check(
                f"{spec} against {change.__name__}", after.yields[spec], "<=", other.yields[spec]
            )


if __name__ == "__main__":
    scorecard.main(lenets_on_findings)
