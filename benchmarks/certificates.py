"""Tightness and cost of margins and radii on the published LeNets, and on larger networks.

    python -m benchmarks.certificates [margins] [radii] [speed] [large]

Exits with 1 if a target is missed.
"""

import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from benchmarks.published import data_dir, lenets
from deepxplore_py.certify import Certifier, Prover, margins, show_radius
from deepxplore_py.certify.bounds import least_gaps
from deepxplore_py.certify.margins import length
from deepxplore_py.certify.regions import around
from deepxplore_py.data import load_data, units
from deepxplore_py.models import ModelSpec, load_models

IMAGES = 100
RADII = {"l2": (0.105, 0.070, 0.046), "linf": (0.022, 0.016, 0.012)}
MARGINS = {"l2": (1.23, 1.24, 1.22), "linf": (0.085, 0.087, 0.088)}

Line = tuple[str, bool]
"""What was measured, and whether it meets its target."""


@cache
def setting() -> tuple[list[Any], torch.Tensor]:
    data = load_data(data_dir() / "mnist" / "test.npz").take(slice(IMAGES))
    return load_models(lenets(), data), data.batch(slice(None))


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure_margins() -> Iterator[Line]:
    import foolbox

    models, x = setting()
    peers = {"l2": foolbox.attacks.DDNAttack(), "linf": foolbox.attacks.LInfFMNAttack()}
    for norm, attack in peers.items():
        for model, target in zip(models, MARGINS[norm], strict=True):
            peer = foolbox.PyTorchModel(model.network[:-1].eval(), (0, 1))
            labels = model.predict(x).argmax(1)
            attack(peer, units(x[:2]), labels[:2], epsilons=None)
            margins(model, x[:2], norm=norm)
            ours, seconds = timed(partial(margins, model, x, norm=norm))
            (_, found, _), theirs = timed(partial(attack, peer, units(x), labels, epsilons=None))
            median, rival = (
                d.quantile(0.5) for d in (ours.distance, length(found - units(x), norm))
            )
            deepfool = margins(model, x, norm=norm, method="deepfool").distance.quantile(0.5)
            yield (
                f"{model.name} {norm} margin {median:.4f} (at most {target}) in {seconds:.2f} s; "
                f"Foolbox {rival:.4f} in {theirs:.2f} s; time ratio {seconds / theirs:.2f} "
                f"(at most 0.5); our DeepFool {deepfool:.4f}",
                median <= target and seconds <= theirs / 2,
            )


def measure_radii() -> Iterator[Line]:
    models, x = setting()
    for i, model in enumerate(models):
        prover = Prover(model, x)
        for norm, method in (("l2", "lipschitz"), ("linf", "bounds")):
            radii = torch.tensor([one.radius or 0 for one in prover.radii(x, norm, method)])
            beyond = int((radii >= margins(model, x, norm=norm).distance).sum())
            median, target = radii.quantile(0.5), RADII[norm][i]
            yield (
                f"{model.name} {norm} radius {median:.4f} by {method} (at least {target}); "
                f"{beyond} beyond a witness; Lipschitz bound {prover.constant:.1f}",
                median >= target and not beyond,
            )


def measure_speed() -> Iterator[Line]:
    models, x = setting()
    certifier = Certifier(models)
    _, once = timed(partial(certifier.describe, x))
    _, seconds = timed(partial(certifier.certify, x))
    each = 1000 * seconds / IMAGES
    yield (
        f"default certificates: {once:.1f} s once, then {each:.1f} ms a finding (at most 30)",
        each <= 30,
    )
    graph, labels = Prover(models[2], x).lowered.graph, models[2].predict(x).argmax(1).tolist()
    threads, radius = torch.get_num_threads(), RADII["linf"][2]
    torch.set_num_threads(1)
    passes = [
        timed(partial(least_gaps, graph, around(image, radius, "linf"), label))[1]
        for image, label in zip(units(x).double(), labels, strict=True)
    ]
    torch.set_num_threads(threads)
    each = 1000 * statistics.fmean(passes)
    yield (
        f"CROWN on lenet5 at Linf {radius}, one thread: {each:.1f} ms a pass (at most 40)",
        each <= 40,
    )


def measure_large() -> Iterator[Line]:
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
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        yield (
            f"{about['name']}: Lipschitz bound {about['lipschitz']:.2g} in {once:.1f} s (at most "
            f"60), peak {peak:.1f} GB so far (at most 4), {seconds / len(x):.2f} s a certificate, "
            f"radius {show_radius(radius, image=True)}",
            once <= 60 and peak <= 4,
        )


PARTS = {
    "margins": measure_margins,
    "radii": measure_radii,
    "speed": measure_speed,
    "large": measure_large,
}


def main() -> None:
    missed = False
    for part in sys.argv[1:] or PARTS:
        for text, met in PARTS[part]():
            print("ok  " if met else "MISS", text, flush=True)
            missed |= not met
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
