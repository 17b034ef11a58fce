"""The study of Mickisch et al. (2020): how the decision boundary moves during training."""

import math
from dataclasses import asdict
from functools import partial
from itertools import product

import torch
from matplotlib.figure import Figure
from torch import nn

from benchmarks import scorecard, studies
from benchmarks.datasets import fashion_mnist, mnist
from deepxplore_py.models.training import Recipe, cross_entropy, fit
from deepxplore_py.robust import AdversarialLoss, BoundaryTracker, MarginRecord, plot_margins

DATA = {"MNIST": mnist, "Fashion-MNIST": fashion_mnist}
LOSSES = {"standard": cross_entropy, "adversarial": AdversarialLoss(eps=0.1, lam=1)}
TRAINING_INPUTS = 15_000
# A constant rate, so that no change of the boundary can be put down to the schedule.
RECIPE = Recipe(epochs=12, batch_size=128, learning_rate=1e-3, schedule="constant")


def convnet():
    norms = nn.BatchNorm1d | nn.BatchNorm2d
    return nn.Sequential(*(layer for layer in studies.convnet() if not isinstance(layer, norms)))


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def track(run, options):
    torch.manual_seed(0)
    name, training = run.split(", ")
    train, test = (
        DATA[name]().take(slice(round(TRAINING_INPUTS * options.scale))),
        DATA[name]("test"),
    )
    network, (x, y) = convnet(), studies.tensors(test, device=options.device)
    tracker = BoundaryTracker(train, test, samples=math.ceil(300 * options.scale), steps=10)
    test_losses = []

    @torch.no_grad()
    def after_epoch(epoch):
        tracker.record(network, epoch)
        test_losses.append(LOSSES["standard"](network, x / 255, y).item())

    settings = {
        "loss": studies.in_bfloat16(LOSSES[training]),
        "after_epoch": after_epoch,
        "device": options.device,
    }
    fit(network, *studies.tensors(train), RECIPE, **settings)
    return {"records": [asdict(record) for record in tracker.records], "test_losses": test_losses}


def study(card):
    runs = studies.run_each(track, [", ".join(run) for run in product(DATA, LOSSES)], card.options)
    studies.save("boundary", runs, plot(runs))
    report(card, runs)


def series(run, norm, group="correct"):
    wanted = ("test", norm, group)
    return [r for r in run["records"] if (r["split"], r["norm"], r["group"]) == wanted]


def is_lower(a, b):
    """By more than two standard errors of the difference."""
    return a["mean"] + 2 * math.hypot(a["standard_error"], b["standard_error"]) < b["mean"]


def report(card, runs):
    rows, claims = [], {}
    for (name, run), norm in product(runs.items(), ("l2", "linf")):
        best = run["test_losses"].index(min(run["test_losses"]))
        correct, wrong = series(run, norm), series(run, norm, "misclassified")[-1]
        first, last = correct[0], correct[-1]
        cells = [
            f"{r['mean']:.3f} ± {r['standard_error']:.3f}"
            for r in (first, correct[best], last, wrong)
        ]
        rows.append([name, norm, str(best + 1), *cells, f"{last['accuracy']:.1%}"])
        where = f"{name}, {norm}:"
        if name.endswith("standard"):
            claims[f"{where} the boundary nears before overfitting"] = is_lower(
                correct[best], first
            )
        else:
            standard = series(runs[name.replace("adversarial", "standard")], norm)[-1]
            claims[f"{where} it ends farther than in standard training"] = is_lower(standard, last)
            claims[f"{where} it ends no nearer than it began"] = not is_lower(last, first)
        claims[f"{where} the misclassified lie at under half the distance"] = (
            2 * wrong["mean"] < last["mean"]
        )
    header = ["test margins", "norm", "best epoch", "first", "at the best", "last"]
    studies.show([*header, "misclassified", "accuracy"], rows)
    # The claims are the paper's: that one fails is a result, not a missed target.
    for claim, holds in claims.items():
        card.note(f"{'holds' if holds else 'fails'}  {claim}")


def plot(runs):
    figure = Figure((12, 6), layout="constrained")
    for part, (name, run) in zip(figure.subfigures(2, 2).flat, runs.items(), strict=True):
        plot_margins([MarginRecord(**record) for record in run["records"]], part)
        part.suptitle(f"{name} training")
    return figure


def overhead(card):
    """What a record at default settings adds to an epoch of standard training on MNIST."""
    train, test, rows, shares = mnist(), mnist("test"), [], []
    for build in (dense, convnet):
        network, tracker = build(), BoundaryTracker(train, test)
        epoch = partial(
            fit, network, *studies.tensors(train), Recipe(epochs=1), device=card.options.device
        )
        calls = epoch, partial(tracker.record, network)
        times = torch.tensor([[studies.seconds(call) for call in calls] for _ in range(3)])
        training, tracking = times.median(0).values.tolist()
        shares.append(tracking / training)
        rows.append([build.__name__, f"{training:.2f}", f"{tracking:.3f}", f"{shares[-1]:.1%}"])
    studies.show(["network", "epoch (s)", "record (s)", "added"], rows)
    card.check("share that tracking adds to an epoch", max(shares), "<", 0.1)


if __name__ == "__main__":
    scorecard.main(study, overhead, **studies.OPTIONS)
