"""Whether `compare` tells a worse version from one that is equally good, on 1,000 MNIST seeds."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.datasets import mnist
from benchmarks.scorecard import Scorecard, main
from deepxplore_py import Comparison, compare, demo, load_data

SEEDS, LOSS = 1000, 0.15


class Version(nn.Module):
    """A LeNet with quirks of its own: noise on its logits, which is a fixed function of the input.

    Two such versions have the same accuracy on any slice, but for chance, and disagree on about
    one seed in a hundred. `flaw` makes one worse.
    """

    def __init__(self, number: int, flaw: Callable[[Tensor, Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.net, self.flaw = demo.lenet1(), flaw
        self.quirks = torch.randn(784, 10, generator=torch.Generator().manual_seed(number))

    def forward(self, x: Tensor) -> Tensor:
        noise = torch.sin(x.flatten(1) @ self.quirks)
        logits = self.net(x) + noise
        return logits + self.flaw(x, noise) if self.flaw else logits


def versions(card: Scorecard, number: int, flaw: Callable[..., Tensor] | None = None) -> Comparison:
    seeds = load_data(mnist("test"), count=SEEDS, seed=number)
    pair = Version(2 * number), Version(2 * number + 1, flaw)
    return compare(*pair, seeds, relation="version", seed=number, out=card.new_folder())


def calibrated(
    flaw_of: Callable[[float], Callable[..., Tensor]], x: Tensor, y: Tensor
) -> Callable[..., Tensor]:
    """The flaw at the strength that costs `LOSS` on these inputs, which are training images."""

    def accuracy(version: Version) -> float:
        with torch.no_grad():
            return (version(x).argmax(1) == y).float().mean().item()

    goal, low, high = accuracy(Version(0)) - LOSS, 0.0, 30.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if accuracy(Version(0, flaw_of(middle))) > goal else (low, middle)
        )
    return flaw_of(high)


def training_images() -> tuple[Tensor, Tensor]:
    data = mnist("train").take(slice(6000))
    return data.batch(slice(None)) / 255, torch.tensor(data.y)


def named(result: Comparison, name: str) -> bool:
    return result.verdict == "worse" and any(p.worse and name in p.name for p in result.slices)


def one_class(card: Scorecard) -> None:
    (x, y), hits = training_images(), []
    for label, mask in enumerate(torch.eye(10)):
        flaw = calibrated(lambda by, mask=mask: lambda *_: -by * mask, x[y == label], y[y == label])
        hits += [
            named(versions(card, 10 * turn + label, flaw), f"class {label}") for turn in (0, 1)
        ]
    card.check(f"of {len(hits)} losses on one class, called worse there", np.mean(hits), ">=", 1)


def dim_light(card: Scorecard) -> None:
    x, y = training_images()

    def flaw_of(by: float) -> Callable[..., Tensor]:
        return lambda x, noise: by * noise * (x.flatten(1).amax(1, keepdim=True) < 0.75)

    flaw = calibrated(flaw_of, (x[:2000] - 0.3).clamp_min(0), y[:2000])
    hits = [named(versions(card, number, flaw), "darker") for number in range(5)]
    card.check(f"of {len(hits)} losses in dim light, called worse there", np.mean(hits), ">=", 1)


def equals(card: Scorecard) -> None:
    verdicts = [versions(card, 100 + number).verdict for number in range(card.options.pairs)]
    card.note(", ".join(f"{verdicts.count(v)} {v}" for v in sorted(set(verdicts))))
    card.check("equal pairs called worse", verdicts.count("worse") / len(verdicts), "<=", 0.05)


if __name__ == "__main__":
    main(one_class, dim_light, equals, pairs=200)
