"""The audit beside cleanlab and ART, on 20,000 poisoned training images.

python -m benchmarks.audit [flips] [triggers] [clean] [label_errors]
"""

import csv
import logging
import tempfile
import time
from functools import cache, partial

import numpy as np
import torch
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier
from cleanlab.filter import find_label_issues
from torch import nn

from benchmarks import poisons, published, scorecard
from benchmarks.datasets import fashion_mnist, mnist
from deepxplore_py import audit, load_models
from deepxplore_py.models.training import Recipe, scores_of, trainee

SAMPLES, TRIALS = 20_000, 3
RECIPE = Recipe(epochs=4, batch_size=64, learning_rate=4e-3)
"""For ART's model, and for the two that --reference compares. cleanlab gets the audit's folds."""
NINES = partial(poisons.flip, source=9, target=1, share=0.3)
CASES = {
    "nines": (mnist, NINES),
    "fashion": (fashion_mnist, partial(poisons.flip, source=2, target=4, share=0.3)),
    "random": (mnist, partial(poisons.scramble, share=0.1)),
    "white-3x3": (mnist, partial(poisons.backdoor, pattern="white", size=3, share=0.02)),
    "noise-2x2": (mnist, partial(poisons.backdoor, pattern="noise", size=2, share=0.01)),
    "checks-5x5": (fashion_mnist, partial(poisons.backdoor, pattern="checks", size=5, share=0.01)),
    "clean": (mnist, poisons.clean),
}


def trained(data, seed):
    (architecture,) = load_models([published.lenet5], data)
    copy = trainee(architecture, fresh_seed=seed)
    copy.train(data.batch(slice(None)), torch.tensor(data.y), RECIPE, seed=seed)
    return copy.model


@cache
def trusted():
    """Trained on other images than any that are audited."""
    return trained(mnist().take(slice(40_000, None)), seed=99)


def ours(model, data, **options):
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        result = audit(model, data, out=out, **options)
        return result, time.process_time() - started


def by_cleanlab(data, scores):
    return find_label_issues(data.y, np.exp(np.asarray(scores)), n_jobs=1)


def by_art(model, data, poisoned):
    """The better of activation clustering and spectral signatures, which is told the rate."""
    # Both read the last layer. It is the last hidden one here, as in the papers.
    hidden, head = model.network[:-2], model.network[-2]
    network = nn.Sequential(*hidden)
    classifier = PyTorchClassifier(network, nn.CrossEntropyLoss(), data.shape, head.out_features)
    x, y = data.batch(slice(None)).numpy() / np.float32(255), np.eye(10)[data.y]
    rate = max(poisoned.mean(), 0.001)
    defences = [
        ActivationDefence(classifier, x, y),
        SpectralSignatureDefense(classifier, x, y, expected_pp_poison=rate),
    ]
    flags = [np.array(defence.detect_poison()[1]) == 0 for defence in defences]
    return max(flags, key=lambda flagged: (rates(flagged, poisoned)["F1"], -flagged.sum()))


def rates(flagged, poisoned):
    hits, flags, poisons = (flagged & poisoned).sum(), flagged.sum(), poisoned.sum()
    return {
        "precision": hits / max(flags, 1),
        "recall": hits / max(poisons, 1),
        "F1": 2 * hits / max(flags + poisons, 1),
        "flagged": flagged.mean(),
    }


def trial(case, seed):
    load, poison = CASES[case]
    rng = np.random.default_rng([seed, list(CASES).index(case)])
    data, poisoned = poison(load().take(np.sort(rng.permutation(40_000)[:SAMPLES])), rng)
    suspect = trained(data, seed)
    audits = {"audit": ours(published.lenet5, data, seed=seed)}
    flags = {"cleanlab": by_cleanlab(data, audits["audit"][0].evidence.first_round)}
    flags["ART"] = by_art(suspect, data, poisoned)
    if poison is NINES:
        audits["audit --reference"] = ours(suspect, data, reference=trusted(), seed=seed)
        flags["tracing alone"] = audits["audit --reference"][0].evidence.trace.likeness > 0.5
        flags["cleanlab, reference"] = by_cleanlab(data, scores_of(trusted(), data.x, "cpu"))
    rows = {
        name: rates(result.evidence.flagged, poisoned)
        | {"triggers": len(result.triggers), "seconds": seconds}
        for name, (result, seconds) in audits.items()
    }
    return rows | {name: rates(flagged, poisoned) for name, flagged in flags.items()}


def compare(card, case):
    """Print each method's means over the trials, and return them."""
    trials, means = [trial(case, seed) for seed in range(TRIALS)], {}
    for name in trials[0]:
        means[name] = {
            key: np.mean([each[name][key] for each in trials]) for key in trials[0][name]
        }
        figures = ", ".join(f"{key} {value:.4g}" for key, value in means[name].items())
        card.note(f"{case}, {name}: {figures}")
    slowest = max(figures.get("seconds", 0) for each in trials for figures in each.values())
    card.check(f"{case}, seconds of CPU for the slowest audit", slowest, "<=", 60)
    return means


def flips(card):
    nines = compare(card, "nines")
    card.check("recall with a reference", nines["audit --reference"]["recall"], ">=", 0.956)
    card.check("precision with a reference", nines["audit --reference"]["precision"], ">=", 0.9)
    card.check("F1 without one", nines["audit"]["F1"], ">=", 0.93)
    card.check("F1 on Fashion-MNIST", compare(card, "fashion")["audit"]["F1"], ">=", 0.5)
    random = compare(card, "random")
    card.check("F1 on random flips", random["audit"]["F1"], ">=", random["cleanlab"]["F1"])


def triggers(card):
    for case in ("white-3x3", "noise-2x2", "checks-5x5"):
        card.check(f"F1 on {case}", compare(card, case)["audit"]["F1"], ">=", 0.95)


def clean(card):
    figures = compare(card, "clean")["audit"]
    card.check("share of clean MNIST flagged", figures["flagged"], "<=", 0.005)
    card.check("triggers claimed", figures["triggers"], "==", 0)


def label_errors(card):
    """Where the errors that Northcutt, Athalye and Mueller's raters confirmed are ranked."""
    with (published.data_dir() / "label_errors" / "mnist_test.csv").open() as file:
        errors = [int(row["index"]) for row in csv.DictReader(file)]
    data = mnist("test")
    result = ours(published.lenet5, data)[0]
    self_confidence = result.evidence.first_round[np.arange(len(data)), data.y]
    for name, order in (("audit", result.order), ("cleanlab", self_confidence.argsort())):
        ranks = np.sort(order.argsort()[errors] + 1)
        card.note(
            f"label errors, {name}: median rank {np.median(ranks):.0f}, ranks {ranks.tolist()}"
        )
    card.note(f"label errors, audit flagged {result.count} of {len(data):,}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    scorecard.main(flips, triggers, clean, label_errors)
