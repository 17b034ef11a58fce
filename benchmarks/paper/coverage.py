"""Experiments 1 to 5: what neuron coverage shows, and what the search does for it."""

import numpy as np

from benchmarks.paper.common import (
    CONSTRAINTS,
    LIGHTING,
    OCCLUSION,
    STRATEGIES,
    draw,
    fgsm,
    inputs,
    lenets,
    main_run,
    mean,
    mnist,
    search,
    show,
)
from deepxplore_py import measure_coverage

NON_DENSE = ("relu", "max_pool2d", "relu#2", "max_pool2d#2")


def measured(models, x, threshold):
    return measure_coverage(models, x, threshold=threshold, check=False).models


def percent_covered(x, threshold):
    return [100 * model.share for model in measured(lenets(), x, threshold)]


def ten_inputs(card):
    draws = [percent_covered(draw(mnist("test"), 10, seed), 0.75) for seed in range(50)]
    low, high = np.percentile(draws, [5, 95], axis=0)
    claimed = zip(lenets(), (32.7, 33.1, 25.7), np.transpose(draws), low, high, strict=True)
    show(
        "(1) ten inputs run all of a model's code, and cover a third of its neurons at t=0.75.",
        ["% covered", "Published", "50 draws", "Middle 90% of draws"],
        [
            [model.name, figure, mean(ours), f"{a:.0f} to {b:.0f}"]
            for model, figure, ours, a, b in claimed
        ],
    )


def diversity(card):
    def outcome(strategy, constraint, lambda2, seed):
        seeds, options = draw(mnist("test"), 100, seed), {"threshold": 0.25, "lambda2": lambda2}
        run = search(card, strategy, lenets(), seeds, constraint, seed=seed, **options)
        x = inputs(run)
        changes = x.astype(int) - [run.seed(finding) for finding in run.findings]
        distance = np.abs(changes).sum() / 255 / len(x)
        return distance, np.mean(percent_covered(x, 0.25)), len(x)

    rows = [["Published", 238, "+45", "", "about +1", "", "fewer"]]
    # `guided` scans lighting, so λ2 has no part in it.
    for strategy, constraint in [("paper", LIGHTING), ("paper", OCCLUSION), ("guided", OCCLUSION)]:
        without, pulled = (
            np.array([outcome(strategy, constraint, lambda2, seed) for seed in range(8)]).T
            for lambda2 in (0, 1)
        )
        pairs = zip(without, pulled, strict=True)
        cells = [cell for a, b in pairs for cell in (f"{a.mean():.1f}", mean(b - a, 2))]
        rows.append([f"{strategy}, {constraint.partition(':')[0]}", *cells])
    show(
        "(2) λ2=1 gives more distant inputs than λ2=0, more coverage, and fewer differences.",
        ["At λ2=0, and change", "L1", "λ2=1", "% covered", "λ2=1", "Found of 100", "λ2=1"],
        rows,
    )


def overlap(card):
    test, rng = mnist("test"), np.random.default_rng(0)

    def active_and_shared(pair, threshold):
        each = [measured(lenets()[2:], test.take([row]), threshold)[0].covered for row in pair]
        either = measured(lenets()[2:], test.take(pair), threshold)[0].covered
        return sum(each) / 2, sum(each) - either

    pairs = rng.permutation(len(test)).reshape(-1, 2)
    same = test.y[pairs[:, 0]] == test.y[pairs[:, 1]]
    rows = [["Published", "84.1 / 74.2", "83.6 / 45.9"]]
    for threshold in (0, 0.25, 0.5):
        groups = pairs[same][:100], pairs[~same][:100]
        counts = [[active_and_shared(pair, threshold) for pair in group] for group in groups]
        rows.append([f"t={threshold}", *map(mean, counts)])
    show(
        "(3) two inputs of one class share more of LeNet-5's active neurons than two of different.",
        ["Active / shared", "Same class", "Different classes"],
        rows,
    )


def thresholds(card):
    def findings(strategy):
        pool = np.concatenate([inputs(main_run(card, strategy, each)) for each in CONSTRAINTS])
        return [np.random.default_rng(seed).permutation(pool)[:100] for seed in range(20)]

    clean = [draw(mnist("test"), 100, seed) for seed in range(20)]
    # Each model is measured on the FGSM inputs that were made for it.
    attacked = [[fgsm(model, data) for model in lenets()] for data in clean]
    generated = [findings(strategy) for strategy in STRATEGIES]
    rows = []
    for t in (0, 0.25, 0.5, 0.75):
        own = [zip(lenets(), sets, strict=True) for sets in attacked]
        shares = [
            [percent_covered(data, t) for data in clean],
            [[100 * measured([model], x, t)[0].share for model, x in pairs] for pairs in own],
            *([percent_covered(x, t) for x in sets] for sets in generated),
        ]
        rows.append([f"t={t}", *(mean(np.mean(each, 1)) for each in shares)])
    show(
        "(4) its inputs cover more than as many FGSM or test inputs, at each threshold.",
        ["% covered by 100", "Test", "FGSM", *STRATEGIES],
        rows,
    )


def full_coverage(card):
    def left(x, threshold):
        models = measured(lenets(), x, threshold)
        return sum(layer in NON_DENSE for model in models for layer, _ in model.uncovered)

    seeds, rows = draw(mnist("test"), 20, 0), []
    # A target cannot be confined to some layers, so those runs pursue dense neurons as well.
    for threshold, target in [(0, None), (0.25, 1)]:
        rows.append([f"t={threshold}, the 20 seeds", left(seeds, threshold), "", ""])
        for strategy in STRATEGIES:
            options = {"threshold": threshold, "coverage_target": target}
            run = search(card, strategy, lenets(), seeds, CONSTRAINTS, **options)
            x = inputs(run, run.findings + run.coverage_inputs)
            cost = f"{run.manifest.calls:,}", f"{run.manifest.seconds.search:.2f}"
            rows.append([f"t={threshold}, {strategy}", left(x, threshold), *cost])
    everything = left(mnist("test"), 0.25)
    show(
        "(5) all neurons outside the dense layers are covered in about 7 s.",
        ["", "Left uncovered, of 120", "Model calls", "Seconds"],
        [*rows, ["t=0.25, all test images", everything, "", ""]],
    )
