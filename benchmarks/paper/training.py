"""Experiments 8 and 9: findings as training data, and as a way to trace poisoned labels."""

import copy
import tempfile

import numpy as np
import torch

from benchmarks.paper.common import (
    CONSTRAINTS,
    LIGHTING,
    STRATEGIES,
    draw,
    fgsm,
    inputs,
    mean,
    mnist,
    search,
    show,
    trained,
)
from benchmarks.poisons import flip
from deepxplore_py import audit, augment, demo, load_data, load_models
from deepxplore_py.data import units
from deepxplore_py.models.training import seeded


def retraining(card):
    # The published LeNets err on only 1 to 2% of the test set, which leaves no 3% to gain.
    pool, test = draw(mnist("train"), 2300, 0), mnist("test")
    data, seeds = pool.take(slice(2000)), pool.take(slice(2000, None))
    networks = [_lenet(name, data, seed=0, epochs=5) for name in demo.WIDTHS]
    models = load_models(networks, data)
    extras = {
        "unseen images": [seeds] * 3,
        "FGSM": [load_data((fgsm(model, seeds), seeds.y)) for model in models],
    }
    right = {}
    for strategy in STRATEGIES:
        voted = augment(search(card, strategy, models, seeds, CONSTRAINTS), label="vote")
        truth = mnist("train").y[[origin.seed_index for origin in voted.origins]]
        extras[strategy], right[strategy] = (
            [voted.data] * 3,
            f"{np.mean(voted.data.y == truth):.0%}",
        )

    def retrained(network, extra, seed):
        added = draw(extra, 100, seed)
        both = load_data((np.concatenate([data.x, added.x]), np.concatenate([data.y, added.y])))
        return _accuracy(trained(copy.deepcopy(network), both, seed, epochs=5), test)

    rows = [["before", " / ".join(f"{_accuracy(network, test):.2f}" for network in networks), ""]]
    for name, sets in extras.items():
        pairs = list(zip(networks, sets, strict=True))
        repeats = [[retrained(*pair, seed) for pair in pairs] for seed in range(5)]
        rows.append([name, mean(repeats, 2), right.get(name, "")])
    show(
        "(8) 5 epochs with 100 findings gain 1 to 3% more than with 100 FGSM or random inputs.",
        ["Added", "Accuracy of LeNet-1 / 4 / 5", "Votes for the seed's label"],
        rows,
    )


def pollution(card):
    repeats = [_trace_pollution(card, seed) for seed in range(3)]
    rows = [[name, mean([repeat[name] for repeat in repeats])] for name in repeats[0]]
    show(
        "(9) with 30% of 9s labelled 1, the samples most like the findings show which they are.",
        ["", "% recall / % precision / findings used"],
        [["Published", "95.6 / not given"], *rows],
    )


def _trace_pollution(card, seed):
    pool, test = draw(mnist("train"), 20_000, seed), mnist("test")
    data, polluted = flip(pool.take(slice(10_000)), np.random.default_rng(seed), 9, 1, 0.3)
    # The clean network has other samples, or it could simply remember the true labels.
    clean = _lenet("lenet5", pool.take(slice(10_000, None)), seed, epochs=3)
    suspect = _lenet("lenet5", data, seed, epochs=3)
    nines, ones = test.take(test.y == 9), np.flatnonzero(data.y == 1)

    def score(flagged):
        hits = np.isin(flagged, data.index[polluted]).sum()
        return 100 * hits / polluted.sum(), 100 * hits / max(len(flagged), 1)

    def most_like(x):
        """As many samples labelled 1 as were polluted, the most like any of `x`."""
        if not len(x):
            return []
        order = (_structure(data.x[ones]) @ _structure(x).T).amax(1).argsort(descending=True)
        return data.index[ones[order[: polluted.sum()].numpy()]]

    scores = {}
    for strategy in STRATEGIES:
        run = search(card, strategy, [clean, suspect], nines, LIGHTING, seed=seed)
        x = inputs(run, [finding for finding in run.findings if finding.labels == [9, 1]])
        scores[strategy] = *score(most_like(x)), len(x)
    scores["the seeds, with no search"] = score(most_like(nines.x))
    out = tempfile.mkdtemp(dir=card.scratch)
    scores["audit"] = score(audit(suspect, data, reference=clean, out=out, seed=seed).flagged)
    return scores


def _structure(x):
    """Rows whose dot products are correlations, which a change of light leaves nearly alone."""
    flat = torch.tensor(x).flatten(1).float()
    return torch.nn.functional.normalize(flat - flat.mean(1, keepdim=True))


def _lenet(name, data, seed, epochs):
    with seeded(seed):
        return trained(demo.untrained(name), data, seed, epochs=epochs)


@torch.no_grad()
def _accuracy(network, data):
    answers = [network(units(x)).argmax(1) for x in data.batch(slice(None)).split(250)]
    return 100 * np.mean(torch.cat(answers).numpy() == data.y)
