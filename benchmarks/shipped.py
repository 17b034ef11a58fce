"""The search on the kinds of model that people ship: int8, exports, hubs, tables, regression."""

import statistics
from pathlib import Path

import numpy as np
import torch

from benchmarks import published
from benchmarks.datasets import mnist
from benchmarks.scorecard import Scorecard, main, speed
from benchmarks.timing import stopwatch
from deepxplore_py import DeepXploreError, Run, load_data, open_run
from examples import malware_features, steering_angles

RULES = Path(__file__).parents[1] / "constraints"
RESNETS = ["hf:microsoft/resnet-18", "hf:microsoft/resnet-50"]


def int8(card: Scorecard) -> None:
    folder = published.data_dir() / "models" / "mlperf_tiny"
    h5, exact, quantised = (
        f"{folder}/pretrainedResnet{end}" for end in (".h5", ".tflite", "_quant.tflite")
    )
    seeds = load_data(published.data_dir() / "cifar10" / "test.npz").take(slice(500))

    def search(other: str, **options: object) -> Run:
        models = [f"{h5},range=255", f"{other},range=255"]
        return card.generate(models, seeds, constraints="linf:eps=4/255", **options)

    run = search(quantised, min_gap=0.05)
    card.check("yield against int8", run.summary.rate, ">=", 0.95)
    tries = round(run.manifest.calls / 2 / len(seeds))
    while (
        random := search(quantised, min_gap=0.05, strategy="random", max_iterations=tries)
    ).manifest.calls < run.manifest.calls:
        tries += 1
    card.note(
        f"guided: {run.manifest.calls} calls, {speed(run):.0f} findings/s; "
        f"random: {random.manifest.calls} calls, yield {random.summary.rate:.1%}"
    )
    card.check("yield over random's", run.summary.rate / random.summary.rate, ">=", 3)
    card.check("findings against the float .tflite", search(exact).summary.found, "==", 0)
    try:
        message = str(card.generate([h5, quantised], seeds))
    except DeepXploreError as error:
        message = str(error)
    card.check("suggests range=255 when it is left out", "range=255" in message, "==", 1)


def export(card: Scorecard) -> None:
    model, path = published.lenet5(), card.scratch / "lenet5.onnx"
    torch.onnx.export(
        model, (torch.zeros(2, 1, 28, 28),), path, dynamic_shapes=[{0: "N"}], verbose=False
    )
    constraints = ["lighting", "occlusion", "blackout", "linf:eps=0.1"]
    run = card.generate([model, path], mnist("test").take(slice(500)), constraints=constraints)
    card.check("findings against the ONNX export", run.summary.found, "==", 0)


def pdf(card: Scorecard) -> None:
    seeds = load_data(published.data_dir() / "pdf" / "contagio.npz", count=2000)
    results = {}
    for strategy in ("paper", "random", "guided"):
        run = card.generate(
            published.pdf_nets(), seeds, constraints=RULES / "pdf.toml", strategy=strategy
        )
        results[strategy] = (
            run.summary.rate,
            statistics.median(f.change["l0"] for f in run.findings),
        )
        card.note(f"{strategy}: yield, features changed {results[strategy]}, {speed(run):.0f}/s")
    card.check("yield", results["guided"][0], ">=", results["paper"][0])
    card.check("median features changed", results["guided"][1], "<=", results["paper"][1] / 2)
    changed = [x[x != run.seed(f)] for f in run.findings for x in [run.input(f)]]
    card.check(
        "changed values that are not integers",
        np.count_nonzero(np.concatenate(changed) % 1),
        "==",
        0,
    )


def wide(card: Scorecard) -> None:
    apps = malware_features.made_up_apps(1000, 100_000)
    detectors = [malware_features.train(apps, hidden, epochs=3) for hidden in (16, 32)]
    run = card.generate(detectors, apps, num_seeds=200, constraints=RULES / "android.toml")
    added = statistics.median(finding.change["l0"] for finding in run.findings)
    card.note(f"yield {run.summary.rate:.1%} at {speed(run):.0f}/s, a median of {added} added")
    removed = sum((run.input(finding) < run.seed(finding)).sum() for finding in run.findings)
    card.check("features removed", removed, "==", 0)


def steering(card: Scorecard) -> None:
    frames = load_data(published.data_dir() / "driving" / "frames.npz")
    held_out = np.arange(len(frames)) % 3 == 0
    models = [steering_angles.train(frames.take(~held_out), width) for width in (6, 8, 12)]
    run = card.generate(models, frames.take(held_out), tolerance=0.2, opposite_signs=True)
    for constraint, counts in run.summary.constraints.items():
        card.check(f"{constraint}, of {run.summary.agreed} agreed", counts.found, ">=", 1)


def photos(card: Scorecard) -> None:
    seeds = published.data_dir() / "imagenet"
    command = ["deepxplore", "generate", "-m", RESNETS[0], "-m", RESNETS[1], "-c", "linf:eps=4/255"]
    for options in (["--certify", "none"], ["--num-seeds", "16"]):
        out = card.new_folder()
        cost = stopwatch("generate", [*command, *options, "--seeds", seeds, "--out", out])
        run = open_run(out)
        card.note(f"{' '.join(options)}: {run.summary.agreed} agreed, {run.manifest.seconds}")
        card.check("yield of linf", run.summary.rate, ">=", 0.95)
        card.check("peak memory in GB", cost["peak"] / 1e9, "<=", 4)


def photo_strategies(card: Scorecard) -> None:
    """On a sample, and with the peers cut short, where their rate of findings is highest."""
    seeds = load_data(published.data_dir() / "imagenet", count=32)
    for constraint in ("lighting", "occlusion", "blackout"):
        runs = {
            strategy: card.generate(
                RESNETS, seeds, constraints=constraint, strategy=strategy, max_iterations=steps
            )
            for strategy, steps in (("guided", None), ("paper", 10), ("random", 30))
        }
        card.note(
            ", ".join(f"{s} {r.summary.rate:.0%} at {speed(r):.2f}/s" for s, r in runs.items())
        )
        best = max(speed(runs["paper"]), speed(runs["random"]))
        card.check(f"{constraint}: findings per second", speed(runs["guided"]), ">=", best)


def transformer(card: Scorecard) -> None:
    models = [RESNETS[0], "hf:google/vit-base-patch16-224"]
    run = card.generate(models, published.data_dir() / "imagenet", num_seeds=8, constraints="linf")
    card.check(f"findings on {run.summary.agreed} agreed seeds", run.summary.found, ">=", 1)


if __name__ == "__main__":
    main(int8, export, pdf, wide, steering, photos, photo_strategies, transformer)
