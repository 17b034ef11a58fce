"""One row of the audit's benchmark: its data, the audit, the peers, and a cache of the figures."""

import hashlib
import json
import tempfile
import time
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

import deepxplore_py.poison
from benchmarks import published
from benchmarks.datasets import fashion_mnist, mnist
from deepxplore_py import audit, load_data, load_models
from deepxplore_py.models.training import Recipe, scores_of, trainee

RECIPE = Recipe(epochs=4, batch_size=64, learning_rate=4e-3)
"""For ART's model, for training anew, and for the two models that --reference compares."""


def cifar_net():
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(after), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(1024, 84), nn.ReLU(), nn.Linear(84, 10), nn.Softmax(1)]
    return nn.Sequential(*layers, *head)


@cache
def images(name):
    """Images to train on, others to test on, and a network. Of CIFAR-10 there are only 10,000."""
    if name == "cifar":
        data = load_data(published.data_dir() / "cifar10" / "test.npz")
        return data.take(slice(8000)), data.take(slice(8000, None)), cifar_net
    load = {"mnist": mnist, "fashion": fashion_mnist}[name]
    return load().take(slice(10_000)), load("test"), published.lenet5


def pdf_rows():
    with np.load(published.data_dir() / "pdf" / "contagio.npz") as file:
        x, rows = np.unique(file["x"], axis=0, return_index=True)
        return load_data((x, file["y"][rows]))


def row(card, name, measure):
    """The figures of `measure(rng)`, or None if --only leaves the row out.

    They are kept until the audit's code changes. The row's name seeds all that it draws.
    """
    if not all(word in name for word in card.options.only.split()):
        return None
    sources = sorted(Path(deepxplore_py.poison.__file__).parent.glob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    path = Path(card.options.cache, version + "-quick" * bool(card.options.quick), f"{name}.json")
    if not path.exists():
        figures = measure(np.random.default_rng(zlib.crc32(name.encode())))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(figures, default=float))
    figures = json.loads(path.read_text())
    for method, values in figures.items():
        card.note(f"{name}, {method}: " + ", ".join(f"{k} {v:.4g}" for k, v in values.items()))
    return figures


def trained(network, data, seed=0):
    (architecture,) = load_models([network], data)
    copy = trainee(architecture, fresh_seed=seed)
    copy.train(data.batch(slice(None)), torch.tensor(data.y), RECIPE, seed=seed)
    return copy.model


def answers(model, x):
    return scores_of(model, x, "cpu").argmax(1).numpy()


def ours(model, data, poisoned, **options):
    """The audit, and its figures."""
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        result = audit(model, data, out=out, **options)
        seconds = time.process_time() - started
    more = {"triggers": len(result.triggers), "conclusive": result.evidence.conclusive}
    return result, rates(result.evidence.flagged, poisoned) | more | {"seconds": seconds}


def by_cleanlab(y, scores, poisoned):
    from cleanlab.filter import find_label_issues

    return rates(find_label_issues(y, np.exp(np.asarray(scores)), n_jobs=1), poisoned)


def by_art(model, data, poisoned):
    """The better of activation clustering and spectral signatures, which is told the rate."""
    from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
    from art.estimators.classification import PyTorchClassifier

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
    both = [rates(np.array(each.detect_poison()[1]) == 0, poisoned) for each in defences]
    best = max(both, key=lambda each: (each["F1"], -each["flagged"]))
    return best | {"errors": min(each["errors"] for each in both)}


def rates(flagged, poisoned):
    hits, flags, poisons = (flagged & poisoned).sum(), flagged.sum(), poisoned.sum()
    return {
        "precision": hits / max(flags, 1),
        "recall": hits / max(poisons, 1),
        "F1": 2 * hits / max(flags + poisons, 1),
        "flagged": flagged.mean(),
        "errors": (flagged != poisoned).sum(),
    }
