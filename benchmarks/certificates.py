"""Tightness and cost of margins and radii on the published LeNets, and on larger networks.

python -m benchmarks.certificates [margins] [radii] [speed] [large]
"""

import resource
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from benchmarks.published import data_dir, lenets
from benchmarks.scorecard import Scorecard, main
from deepxplore_py import certify
from deepxplore_py.certify import Certifier, Prover
from deepxplore_py.certify.bounds import least_gaps
from deepxplore_py.certify.margins import length
from deepxplore_py.certify.regions import around
from deepxplore_py.data import load_data, units
from deepxplore_py.models import ModelSpec, load_models
from deepxplore_py.runs.rounding import show_lower, show_upper

IMAGES = 100
SEEDS = 300
RADII = {"l2": (0.105, 0.070, 0.046), "linf": (0.022, 0.016, 0.012)}
MARGINS = {"l2": (1.23, 1.24, 1.22), "linf": (0.085, 0.087, 0.088)}


@cache
def setting() -> tuple[list[Any], torch.Tensor]:
    data = load_data(data_dir() / "mnist" / "test.npz").take(slice(IMAGES))
    return load_models(lenets(), data), data.batch(slice(None))


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def margins(card: Scorecard) -> None:
    import foolbox

    models, x = setting()
    peers = {"l2": foolbox.attacks.DDNAttack(), "linf": foolbox.attacks.LInfFMNAttack()}
    for norm, attack in peers.items():
        for model, target in zip(models, MARGINS[norm], strict=True):
            peer = foolbox.PyTorchModel(model.network[:-1].eval(), (0, 1))
            labels = model.predict(x).argmax(1)
            find = partial(certify.margins, model, norm=norm)
            attack(peer, units(x[:2]), labels[:2], epsilons=None)
            find(x[:2])
            ours, seconds = timed(partial(find, x))
            (_, found, _), theirs = timed(partial(attack, peer, units(x), labels, epsilons=None))
            card.check(f"{model.name} {norm} margin", ours.distance.quantile(0.5), "<=", target)
            card.check("its time over Foolbox's", seconds / theirs, "<=", 0.5)
            card.note(
                f"Foolbox {length(found - units(x), norm).quantile(0.5):.4g}; "
                f"our DeepFool {find(x, method='deepfool').distance.quantile(0.5):.4g}"
            )


def radii(card: Scorecard) -> None:
    models, x = setting()
    for i, model in enumerate(models):
        prover = Prover(model, x)
        for norm, method in (("l2", "lipschitz"), ("linf", "bounds")):
            proved = torch.tensor([one.radius or 0 for one in prover.radii(x, norm, method)])
            beyond = proved >= certify.margins(model, x, norm=norm).distance
            what = f"{model.name} {norm} radius by {method}"
            card.check(what, proved.quantile(0.5), ">=", RADII[norm][i])
            card.check("radii beyond a witness", beyond.sum(), "==", 0)
        card.note(f"Lipschitz bound {show_upper(prover.constant, 4)}")


def speed(card: Scorecard) -> None:
    """The default certificates of `generate` on its own findings, and one pass of CROWN."""
    models, x = setting()
    seeds = load_data(data_dir() / "mnist" / "test.npz").take(slice(SEEDS))
    run = card.generate(models, seeds)
    found = load_data(np.stack([run.input(finding) for finding in run.findings])).batch(slice(None))
    certifier = Certifier(models)
    _, once = timed(partial(certifier.describe, x))
    rows, seconds = timed(partial(certifier.certify, found))
    card.note(f"{once:.1f} s once; the search took {run.manifest.seconds.search:.1f} s")
    card.check(f"ms for each of {len(found)} findings", 1000 * seconds / len(found), "<=", 30)
    quick = torch.tensor([[one.margin for one in row] for row in rows])
    full = torch.stack([certify.margins(model, found).distance for model in models], 1)
    card.check("their margins over those of a full search", (quick / full).mean(), "<=", 1.02)

    graph, labels = Prover(models[2], x).lowered.graph, models[2].predict(x).argmax(1).tolist()
    threads, radius = torch.get_num_threads(), RADII["linf"][2]
    torch.set_num_threads(1)
    passes = [
        timed(partial(least_gaps, graph, around(image, radius, "linf", bounds=(0, 1)), label))[1]
        for image, label in zip(units(x).double(), labels, strict=True)
    ]
    torch.set_num_threads(threads)
    what = f"ms for CROWN on lenet5 at Linf {radius}, on one thread"
    card.check(what, 1000 * statistics.fmean(passes), "<=", 40)


def large(card: Scorecard) -> None:
    resnet8 = ModelSpec(data_dir() / "models/mlperf_tiny/pretrainedResnet.h5", range=255)
    for source, inputs, size in (
        ("hf:microsoft/resnet-18", "imagenet", 224),
        ("hf:microsoft/resnet-50", "imagenet", 224),
        (resnet8, "cifar10/test.npz", None),
    ):
        data = load_data(data_dir() / inputs, count=4, size=size)
        x = data.batch(slice(None))
        certifier = Certifier(load_models([source], data))
        (about,), once = timed(partial(certifier.describe, x))
        rows, seconds = timed(partial(certifier.certify, x))
        radius = statistics.median(one.radius for (one,) in rows)
        card.check(f"seconds for the Lipschitz bound of {about['name']}", once, "<=", 60)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        card.check("peak GB so far", peak, "<=", 4)
        card.note(
            f"bound {show_upper(about['lipschitz'])}, radius {show_lower(radius)}, "
            f"{seconds / len(x):.2f} s a certificate"
        )


if __name__ == "__main__":
    main(margins, radii, speed, large)
