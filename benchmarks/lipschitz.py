"""Certified accuracy of Lipschitz networks on MNIST at L2 radius 1.58."""

import resource
import time
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import nn

from benchmarks import scorecard, studies
from benchmarks.datasets import mnist
from deepxplore_py import certify_inputs, load_models
from deepxplore_py.certify import Prover
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import lipschitz_convnet, lipschitz_mlp, margin_loss

RADIUS = 1.58
BEST = partial(lipschitz_mlp, 784, 10)
BEST_RECIPE = Recipe(epochs=40, batch_size=1000, learning_rate=0.04)

_DENSE = partial(lipschitz_mlp, 784, 10, hidden=(256,) * 4)
_CONV = partial(
    lipschitz_convnet, (1, 28, 28), 10, channels=(8, 16), dense="cpl", hidden=(256,) * 2
)
KINDS = {
    "dense, orthogonal": (partial(_DENSE, kind="orthogonal"), 0.04),
    "dense, CPL": (partial(_DENSE, kind="cpl"), 0.02),
    "dense, AOL": (partial(_DENSE, kind="aol"), 0.002),
    "convolutional, CPL": (partial(_CONV, kind="cpl"), 0.02),
    "convolutional, SOC": (partial(_CONV, kind="soc"), 0.02),
    "convolutional, AOL": (partial(_CONV, kind="aol"), 0.02),
}
KIND_EPOCHS = 2


def loss(network, x, y):
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = network(x)
    return margin_loss(logits.float(), y, radius=1.7, constant=network.pair_constants())


def data(options):
    train = studies.tensors(mnist(), round(60_000 * options.scale))
    return train, mnist("test").take(slice(round(10_000 * options.scale)))


def share(distances, correct, radius):
    """The percent of inputs that are right, and stay so to this distance."""
    return 100 * ((distances > radius) & correct).float().mean().item()


def best(card):
    torch.manual_seed(0)
    (train, test), device = data(card.options), card.options.device
    network = BEST()
    fit(network, *train, BEST_RECIPE, loss=loss, device=device)
    (model,) = certify_inputs([network], test, device=device).models
    correct = torch.tensor([one.correct for one in model.inputs])
    radii = torch.tensor([one.radius or 0 for one in model.inputs])
    margins = torch.tensor([one.margin or torch.inf for one in model.inputs])
    steps = [step / 20 for step in range(71)]
    curves = {
        "certified": [share(radii, correct, step) for step in steps],
        "withstood an attack": [share(margins, correct, step) for step in steps],
    }
    studies.save("lipschitz", {"radius": steps, **curves}, plot(steps, curves))
    card.note(f"{share(margins, correct, RADIUS):.2f}% withstood an attack at {RADIUS}")
    card.check("accuracy", share(radii, correct, -1), ">=", 97.5)
    card.check("certified accuracy", share(radii, correct, RADIUS), ">=", 70)
    card.check(f"constant {model.lipschitz:.6f}, off 1 by", abs(model.lipschitz - 1), "<", 0.01)


def plot(steps, curves):
    figure = Figure((5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, curve), line in zip(curves.items(), ("-", "--"), strict=True):
        axes.plot(steps, curve, line, label=name)
    axes.axvline(RADIUS, color="grey", linewidth=0.8)
    axes.set(xlabel="L2 radius", ylabel="test accuracy (%)", xlim=(0, steps[-1]), ylim=(0, 100))
    axes.legend()
    return figure


def try_kind(name, options):
    """A row of the table. On a CPU, times are those of one core."""
    on_gpu = options.device != "cpu"
    clock = time.perf_counter if on_gpu else time.process_time
    (x, y), test = data(options)
    build, rate = KINDS[name]
    # What any first training step loads is no cost of the layers.
    fit(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), x[:9], y[:9], device=options.device)
    torch.manual_seed(0)
    memory, network, start = peak_megabytes(on_gpu), build(), clock()
    recipe = Recipe(epochs=KIND_EPOCHS, batch_size=500, learning_rate=rate)
    fit(network, x, y, recipe, loss=loss, device=options.device)
    epoch, memory = (clock() - start) / KIND_EPOCHS, peak_megabytes(on_gpu) - memory
    (model,) = load_models([network], test, device=options.device)
    (x, y), start = studies.tensors(test, device=options.device), clock()
    correct = (model.predict(x).argmax(1) == y).cpu()
    inference = 1e6 * (clock() - start) / len(x)
    radii = torch.tensor([one.radius or 0 for one in Prover(model, x).radii(x)])
    shares = (f"{share(radii, correct, radius):.1f}" for radius in (-1, RADIUS))
    return [name, *shares, f"{epoch:.1f}", f"{inference:.0f}", f"{memory:.0f}"]


def peak_megabytes(on_gpu):
    if on_gpu:
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def kinds(card):
    header = ["layers", "accuracy", "certified", "s per epoch", "µs per image", "MB to train"]
    studies.show(header, list(studies.run_each(try_kind, KINDS, card.options).values()))


if __name__ == "__main__":
    scorecard.main(best, kinds, **studies.OPTIONS)
