"""How many differences are found, and at what cost: the main table, and experiments 6 and 7."""

import copy
import time

import numpy as np
from torch import nn

from benchmarks.paper.common import (
    BLACKOUT,
    CONSTRAINTS,
    LIGHTING,
    STRATEGIES,
    draw,
    inputs,
    lenets,
    main_run,
    mean,
    mnist,
    search,
    show,
    trained,
)
from deepxplore_py.models.training import seeded

SAMPLES, EPOCHS = 6000, 2
"""What the control of experiment 7 is trained on."""


def differences(card):
    rows = []
    for constraint in CONSTRAINTS:
        runs = {strategy: main_run(card, strategy, constraint) for strategy in STRATEGIES}
        if constraint != BLACKOUT:  # It takes no step.
            seeds = mnist("test").take(slice(500))
            runs["paper, step=10"] = search(card, "paper", lenets(), seeds, constraint, step=10)
        for name, run in runs.items():
            summary = run.summary
            rows.append(
                [
                    f"{constraint.partition(':')[0]}, {name}",
                    f"{summary.found} of {summary.agreed}",
                    " / ".join(map(str, summary.odd)),
                    sum(np.ptp(x) == 0 for x in inputs(run)),
                    f"{np.median([finding.change['linf'] for finding in run.findings]):.2f}",
                ]
            )
    show(
        "lighting gives 1073 / 1968 / 827 differences per 2,000 seeds for LeNet-1 / 4 / 5.",
        ["", "Found", "Odd one out", "Blank", "Median Linf"],
        rows,
    )


def parameters(card):
    def cost(strategy, **options):
        start = time.process_time()
        runs = [
            search(
                card, strategy, lenets(), draw(mnist("test"), 100, n), LIGHTING, seed=n, **options
            )
            for n in range(4)
        ]
        seconds = time.process_time() - start
        found = [run.summary.found for run in runs]
        calls = [run.manifest.calls / run.summary.found for run in runs]
        return mean(found, 0), mean(calls, 0), f"{1000 * seconds / sum(found):.1f}"

    rows = [["paper: s=10, λ1=1, λ2=0.1", *cost("paper")]]
    rows += [[f"s={s}", *cost("paper", step=255 * s)] for s in (0.1, 1, 100)]
    rows += [[f"λ1={value}", *cost("paper", lambda1=value)] for value in (0.5, 2, 3)]
    rows += [[f"λ2={value}", *cost("paper", lambda2=value)] for value in (1, 3)]
    show(
        "(6) the time to a first difference depends on the step s, λ1 and λ2.",
        ["", "Found of 100", "Calls per finding", "CPU ms per finding"],
        [*rows, ["guided", *cost("guided")]],
    )


def similarity(card):
    published = {"0 samples": "", "10 samples": 616, "1000 samples": 257, "1 filter": 70}
    published |= {"4 filters": 19, "1 epoch": 454, "8 epochs": 210}
    results = {name: {strategy: [] for strategy in STRATEGIES} for name in published}
    for seed in range(4):
        control, *variants = _variants(seed)
        seeds = draw(mnist("test"), 100, seed)
        for name, variant in zip(published, [control, *variants], strict=True):
            for strategy, repeats in results[name].items():
                # Small free steps, so that calls count the way to a difference and not a budget.
                options = {"step": 10} if strategy == "paper" else {}
                run = search(card, strategy, [control, variant], seeds, "linf:eps=1", **options)
                repeats.append((100 * run.summary.rate, run.manifest.calls / run.summary.agreed))
    show(
        "(7) the more alike two LeNet-1s are, the more iterations a difference takes.",
        [
            "Apart by",
            "Published iterations",
            *(f"{s}: % found / calls per seed" for s in STRATEGIES),
        ],
        [
            [name, published[name], *(mean(r, 0) for r in results[name].values())]
            for name in results
        ],
    )


def _variants(seed):
    """A control, then networks that share its first weights and batches and differ in one thing."""
    pool = draw(mnist("train"), 2 * SAMPLES, seed)
    with seeded(seed):
        start, *wider = _lenet1(0), _lenet1(1), _lenet1(4)
    for network in wider:
        for weight, shared in zip(network.parameters(), start.parameters(), strict=True):
            weight.data[tuple(map(slice, shared.shape))] = shared.data

    def train(network=start, swapped=0, epochs=0):
        rows = np.arange(SAMPLES)
        rows[:swapped] += SAMPLES
        recipe = {"epochs": EPOCHS + epochs, "schedule": "constant"}
        return trained(copy.deepcopy(network), pool.take(rows), seed, **recipe)

    others = [train(swapped=10), train(swapped=1000), *map(train, wider)]
    return [train(), *others, train(epochs=1), train(epochs=8)]


def _lenet1(extra_filters):
    first, second = 4 + extra_filters, 12 + extra_filters
    return nn.Sequential(
        *(nn.Conv2d(1, first, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(first, second, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(second * 7 * 7, 10)),
    )
