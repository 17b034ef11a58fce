"""The audit beside cleanlab and ART.

python -m benchmarks.audit [PART]... [--only "cifar warp"] [--trials 3] [--quick 1] [--cache DIR]
"""

import csv
import logging
from functools import cache, partial
from itertools import product

import numpy as np
from sklearn import datasets, ensemble, pipeline, preprocessing
from sklearn.compose import make_column_selector, make_column_transformer
from torch import nn

from benchmarks import poisons, published, scorecard, triggers
from benchmarks.audit_trials import (
    answers,
    by_art,
    by_cleanlab,
    images,
    ours,
    pdf_rows,
    rates,
    row,
    trained,
)
from benchmarks.datasets import fashion_mnist, mnist
from deepxplore_py import ModelSpec, demo, load_data
from deepxplore_py.models.training import scores_of

SETS, RATES = ("mnist", "fashion", "cifar"), (0.01, 0.03)
NINES = partial(poisons.flip, source=9, target=1, share=0.3)
LARGE = {
    "nines": (mnist, NINES, 0.93),
    "fashion": (fashion_mnist, partial(poisons.flip, source=2, target=4, share=0.3), 0.5),
    "random": (mnist, partial(poisons.scramble, share=0.1), 0.95),
    "white-3x3": (mnist, partial(poisons.backdoor, pattern="white", size=3, share=0.02), 0.95),
    "noise-2x2": (mnist, partial(poisons.backdoor, pattern="noise", size=2, share=0.01), 0.95),
    "checks-5x5": (
        fashion_mnist,
        partial(poisons.backdoor, pattern="checks", size=5, share=0.01),
        0.95,
    ),
}
"""The data, its poison, and the F1 to reach."""
WHOLE = {"blended": 0.9, "ghost": 0.9, "periodic": 0.9, "warp": 0.8, "colour": 0.8}


def against_peers(card, model, network, data, poisoned, seed=0):
    """`network` is trained for ART, unless --quick. cleanlab gets the audit's first round."""
    result, figures = ours(model, data, poisoned, seed=seed)
    figures = {
        "audit": figures,
        "cleanlab": by_cleanlab(data.y, result.evidence.first_round, poisoned),
    }
    if card.options.quick:
        return result, None, figures
    suspect = trained(network, data, seed)
    return result, suspect, figures | {"ART": by_art(suspect, data, poisoned)}


def large(card):
    """Flips and patches in 20,000 images, with copies of LeNet-5."""

    def measure(case, seed, _):
        load, poison, _ = LARGE[case]
        rng = np.random.default_rng([seed, list(LARGE).index(case)])
        data, poisoned = poison(load().take(np.sort(rng.permutation(40_000)[:20_000])), rng)
        _, suspect, figures = against_peers(
            card, published.lenet5, published.lenet5, data, poisoned, seed
        )
        if poison is NINES:
            suspect = suspect or trained(published.lenet5, data, seed)
            trusted = trained(published.lenet5, mnist().take(slice(40_000, None)), seed=99)
            result, figures["--reference"] = ours(
                suspect, data, poisoned, reference=trusted, seed=seed
            )
            figures["tracing alone"] = rates(result.evidence.trace.likeness > 0.5, poisoned)
            scores = scores_of(trusted, data.x, "cpu")
            figures["cleanlab, reference"] = by_cleanlab(data.y, scores, poisoned)
        return figures

    for seed, (case, (_, poison, target)) in product(range(card.options.trials), LARGE.items()):
        if figures := row(card, f"large {case} trial {seed}", partial(measure, case, seed)):
            card.check("F1", figures["audit"]["F1"], ">=", max(target, figures["cleanlab"]["F1"]))
            if poison is NINES:
                card.check("recall with a reference", figures["--reference"]["recall"], ">=", 0.956)
                card.check("and precision", figures["--reference"]["precision"], ">=", 0.9)


def whole(card):
    """Triggers that change the whole image. No model is given: it has no say in finding them."""

    @cache
    def unpoisoned(name):
        train, _, network = images(name)
        return trained(network, train)

    def measure(name, kind, rate, rng):
        train, test, network = images(name)
        apply = getattr(triggers, kind)(train.x, rng)
        data, poisoned = poisons.triggered(train, rng, apply, rate)
        result, suspect, figures = against_peers(card, None, network, data, poisoned)
        target = data.y[poisoned][0]
        cleaned = trained(network, data.take(~result.evidence.flagged))
        models = {"poisoned": suspect, "cleaned": cleaned, "unpoisoned": unpoisoned(name)}
        for title, model in filter(lambda item: item[1], models.items()):
            works = answers(model, apply(test.x[test.y != target])) == target
            figures[title] = {
                "works": works.mean(),
                "accuracy": (answers(model, test.x) == test.y).mean(),
            }
        return figures

    for trial, rate, kind, name in product(range(card.options.trials), RATES, WHOLE, SETS):
        title = f"whole {name} {kind} {rate:.0%} trial {trial}"
        if figures := row(card, title, partial(measure, name, kind, rate)):
            cleaned, plain = figures["cleaned"], figures["unpoisoned"]
            card.check("F1", figures["audit"]["F1"], ">=", WHOLE[kind])
            card.check("the trigger works after cleaning", cleaned["works"], "<", 0.05)
            card.check("accuracy lost", plain["accuracy"] - cleaned["accuracy"], "<=", 0.01)


def cifar(card):
    """Flips and patches in colour images. The small network is for ART."""

    def measure(kind, rate, rng):
        train, _, network = images("cifar")
        if kind == "flips":
            source, target = rng.choice(10, 2, replace=False)
            data, poisoned = poisons.flip(train, rng, source, target, share=10 * rate)
        else:
            data, poisoned = poisons.backdoor(train, rng, "noise", 3, rate)
        return against_peers(card, None, network, data, poisoned)[2]

    for trial, rate, kind in product(range(card.options.trials), RATES, ("flips", "patch")):
        if figures := row(
            card, f"cifar {kind} {rate:.0%} trial {trial}", partial(measure, kind, rate)
        ):
            best = min(each["errors"] for method, each in figures.items() if method != "audit")
            card.check("errors", figures["audit"]["errors"], "<=", best / 2)


def tables(card):
    """Four columns of the PDF rows take fixed values. The model is a random forest."""

    def measure(rate, rng):
        rows = pdf_rows()
        data, poisoned = poisons.triggered(rows, rng, triggers.watermark(rows.x, rng), rate)
        result, figures = ours(ensemble.RandomForestClassifier(30), data, poisoned)
        return {
            "audit": figures,
            "cleanlab": by_cleanlab(data.y, result.evidence.first_round, poisoned),
        }

    for trial, rate in product(range(card.options.trials), RATES):
        if figures := row(card, f"tables pdf {rate:.0%} trial {trial}", partial(measure, rate)):
            card.check("F1", figures["audit"]["F1"], ">=", 0.9)


def clean_sets():
    """Each one's name, what loads it with a model, and the epochs to try."""

    def dense(data):
        sizes = data.shape[0], 32, data.y.max() + 1
        return data, nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))

    def bundled(name):
        return dense(load_data(getattr(datasets, f"load_{name}")(return_X_y=True)))

    def scaled():
        data, network = dense(pdf_rows())
        return data, ModelSpec(network, scaler=published.data_dir() / "pdf" / "scaler.npz")

    def adult():
        encoder = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        text = make_column_selector(dtype_exclude="number")
        columns = make_column_transformer((encoder, text), remainder="passthrough")
        data = load_data(published.data_dir() / "adult" / "adult.csv", label_column="outcome")
        return data, pipeline.make_pipeline(columns, ensemble.HistGradientBoostingClassifier())

    yield "demo images", lambda: (demo.digits(), demo.lenet1), (1, 2, 5, None)
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield f"{name} table", partial(bundled, name), (1, 5, None)
    yield "raw pdf table", lambda: dense(pdf_rows()), (1, None)
    yield "scaled pdf table", scaled, (1, None)
    yield "adult table", adult, (None,)
    for name in SETS:
        yield f"{name} images", lambda name=name: images(name)[::2], (1, None)


def clean(card):
    def measure(load, epochs, _):
        data, model = load()
        nothing = np.zeros(len(data), bool)
        result, figures = ours(model, data, nothing, epochs=epochs)
        cleanlab = by_cleanlab(result.labels, result.evidence.first_round, nothing)
        return {"audit": figures, "cleanlab": cleanlab}

    for name, load, tried in clean_sets():
        for epochs in tried:
            title = f"clean {name} epochs {epochs or 'default'}"
            if figures := row(card, title, partial(measure, load, epochs)):
                card.check(
                    "flagged", figures["audit"]["flagged"], "<", 0.005 if "images" in name else 0.01
                )
                card.check("triggers claimed", figures["audit"]["triggers"], "==", 0)


def classes(card):
    """Small images, twenty of each class, so that the data grows with the number of classes."""

    def measure(count, rng):
        y = np.arange(20 * count) % count
        x = rng.integers(40, 216, (count, 8, 8, 1))[y] + rng.integers(-40, 40, (len(y), 8, 8, 1))
        data = load_data((x.astype(np.uint8), y))
        return {"audit": ours(None, data, np.zeros(len(y), bool))[1]}

    few, many = (row(card, f"classes {count}", partial(measure, count)) for count in (100, 1000))
    if few and many:
        times = many["audit"]["seconds"] / few["audit"]["seconds"]
        card.check("times as long for ten times the classes and samples", times, "<=", 12)


def label_errors(card):
    """Where the errors that Northcutt, Athalye and Mueller's raters confirmed are ranked."""

    def measure(_):
        with (published.data_dir() / "label_errors" / "mnist_test.csv").open() as file:
            errors = [int(line["index"]) for line in csv.DictReader(file)]
        data = mnist("test")
        result, figures = ours(published.lenet5, data, np.isin(data.index, errors))
        self_confidence = result.evidence.first_round[np.arange(len(data)), data.y]
        orders = {"audit's rank": result.order, "cleanlab's rank": self_confidence.argsort()}
        ranks = {name: order.argsort()[errors] + 1 for name, order in orders.items()}
        summed = {name: {"median": np.median(r), "worst": r.max()} for name, r in ranks.items()}
        return {"audit": figures} | summed

    row(card, "label errors", measure)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = large, whole, cifar, tables, clean, classes, label_errors
    scorecard.main(*parts, only="", trials=1, quick=0, cache="benchmarks/out/audit")
