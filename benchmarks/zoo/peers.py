"""What other checks say of a build. Each gives a number, and fails the build above a threshold."""

import math
from collections.abc import Sequence

import torch


def accuracy_loss(baseline, candidate, test) -> float:
    """In points, on a labelled test set. An input without an answer counts as wrong."""
    x, y = test.batch(slice(None)), torch.from_numpy(test.y)
    right = [
        ((answers.argmax(1) == y) & answers[:, 0].isfinite()).float().mean()
        for answers in (baseline.attempt(x), candidate.attempt(x))
    ]
    return 100 * float(right[0] - right[1])


def polygraphy(baseline, candidate, seeds) -> tuple[bool, float]:
    """Whether it fails the outputs by default, and the least tolerance at which it passes them.

    It has no runner for Keras or TFLite, so its comparison is handed each runtime's outputs.
    """
    from polygraphy.comparator import CompareFunc, IterationResult
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    x = seeds.batch(slice(None))
    outputs = [model.attempt(x).numpy() for model in (candidate, baseline)]
    results = [IterationResult({"y": y}, runner_name=str(i)) for i, y in enumerate(outputs)]

    def passes(**tolerances) -> bool:
        return bool(CompareFunc.simple(**tolerances)(*results)["y"])

    low, high = -9.0, 4.0
    for _ in range(16):
        middle = (low + high) / 2
        if passes(atol=10**middle, rtol=10**middle):
            high = middle
        else:
            low = middle
    return not passes(), 10**high


def best_threshold(values: Sequence[float], faulty: Sequence[bool]) -> tuple[int, float]:
    """The fewest wrong verdicts that any one threshold gives, and that threshold."""
    return min(
        (sum((value > limit) != truth for value, truth in zip(values, faulty, strict=True)), limit)
        for limit in [-math.inf, *values]
    )
