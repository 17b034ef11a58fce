"""The search on the three published LeNets and the first 2,000 MNIST test images."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial

import art.attacks.evasion  # noqa: F401  (Imported here so that its start-up is not timed.)
import numpy as np
import torch

from benchmarks import peers, published
from benchmarks.datasets import mnist
from benchmarks.recheck import sound_share
from benchmarks.scorecard import Scorecard, main, speed
from benchmarks.timing import stopwatch
from deepxplore_py import Dataset, Run

FREE, FIXED = "occlusion:size=4x4", "occlusion:size=10x10,at=0x0"
BLACKOUT, LIGHTING = "blackout:size=2x2,count=4", "lighting:max=0.3"
REPEATS = 3


@cache
def seeds() -> Dataset:
    return mnist("test").take(slice(2000))


def networks() -> list[torch.nn.Sequential]:
    """For the peers, in the memory format that runs fastest."""
    built = [published.lenet1(), published.lenet4(), published.lenet5()]
    return [network.to(memory_format=torch.channels_last) for network in built]


def search(card: Scorecard, constraint: str, framework: str = "torch", **options: object) -> Run:
    mixed = [*published.lenets("keras")[:2], published.lenets("torch")[2]]
    models = mixed if framework == "mixed" else published.lenets(framework)
    return card.generate(models, seeds(), constraints=constraint, **options)


def median_speed(card: Scorecard, constraint: str, framework: str = "torch") -> tuple[Run, float]:
    runs = [search(card, constraint, framework) for _ in range(REPEATS)]
    return runs[0], statistics.median(map(speed, runs))


def timed(peer: Callable[..., int], repeats: int = REPEATS) -> tuple[int, float]:
    arguments, seconds = (networks(), seeds().x.transpose(0, 3, 1, 2).copy()), []
    for _ in range(repeats):
        start = time.perf_counter()
        found = peer(*arguments)
        seconds.append(time.perf_counter() - start)
    return found, found / statistics.median(seconds)


@cache
def enumeration() -> tuple[int, float]:
    return timed(partial(peers.enumerate_lighting, levels=76), repeats=1)


def recheck(card: Scorecard, run: Run) -> None:
    card.check(
        "findings that recheck", sound_share(run.path, networks(), seeds().x[..., 0]), "==", 1
    )


def default(card: Scorecard) -> None:
    random = search(card, BLACKOUT, strategy="random")
    art_free = timed(partial(peers.masked_pgd, side=4, fixed=False))
    art_fixed = timed(partial(peers.masked_pgd, side=10, fixed=True))
    agreed = random.summary.agreed
    for constraint, least, peer, (peer_found, peer_speed), ratio in [
        (FREE, 0.80, "ART", art_free, 10),
        (FIXED, 0.75, "ART", art_fixed, 10),
        (BLACKOUT, 0.70, "random", (random.summary.found, speed(random)), 20),
        (LIGHTING, 0.99 * enumeration()[0] / agreed, "enumeration", enumeration(), 10),
    ]:
        run, ours = median_speed(card, constraint)
        seconds = run.manifest.seconds
        card.note(
            f"{constraint}: {run.summary.found} found at {ours:.0f}/s, "
            f"{seconds.models / seconds.search:.0%} of the time in model calls; "
            f"{peer} {peer_found} ({peer_found / agreed:.1%}) at {peer_speed:.0f}/s"
        )
        card.check("yield", run.summary.rate, ">=", least)
        card.check(f"speed over {peer}", ours / peer_speed, ">=", ratio)
        recheck(card, run)


def thorough(card: Scorecard) -> None:
    for constraint, least in [(FREE, 0.88), (FIXED, 0.80), (BLACKOUT, 0.77)]:
        run = search(card, constraint, effort="thorough")
        card.check(f"yield of {constraint}", run.summary.rate, ">=", least)
        recheck(card, run)
    run = search(card, LIGHTING, effort="thorough")
    card.check(f"findings of {LIGHTING}", run.summary.found, "==", enumeration()[0])
    recheck(card, run)


def frameworks(card: Scorecard) -> None:
    for constraint in (FREE, FIXED, BLACKOUT, LIGHTING):
        reference, reference_speed = median_speed(card, constraint)
        for framework in ("keras", "mixed"):
            run, ours = median_speed(card, constraint, framework)
            apart = 100 * abs(run.summary.rate - reference.summary.rate)
            card.check(f"{constraint}, {framework}: points of yield from PyTorch", apart, "<=", 2)
            card.check("speed over PyTorch", ours / reference_speed, ">=", 0.5)
            recheck(card, run)


def coverage(card: Scorecard) -> None:
    gains = []
    for options in ({}, {"lambda2": 0}):
        run = card.generate(
            published.lenets(),
            seeds().take(slice(20)),
            constraints="linf:eps=0.1",
            threshold=0.75,
            coverage_target=1,
            **options,
        )
        gains.append(sum(model.covered - model.seeds for model in run.manifest.coverage))
        card.note(f"{options or 'default'}: {gains[-1]} new neurons in {run.manifest.calls} calls")
    card.check("new neurons over those with λ2=0", gains[0] / gains[1], ">=", 3)


def memory(card: Scorecard) -> None:
    models = [word for spec in published.lenets() for word in ("-m", str(spec))]
    command = ["deepxplore", "generate", *models, "-c", "occlusion", "--certify", "none"]
    peaks = []
    for count in (6_000, 60_000):
        x, path = mnist("train").x[:count], card.scratch / f"{count}.npy"
        np.save(path, x)
        cost = stopwatch("generate", [*command, "--seeds", path, "--out", card.new_folder()])
        peaks.append(cost["peak"] - x.nbytes)
        card.note(f"{count} seeds: {peaks[-1] / 2**20:.0f} MiB beside the seeds")
    card.check("peak memory at 60,000 seeds over that at 6,000", peaks[1] / peaks[0], "<=", 1.2)


if __name__ == "__main__":
    main(default, thorough, frameworks, coverage, memory)
