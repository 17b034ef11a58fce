"""Every command, on small and ten times larger inputs that nothing was tuned to.

Each is run once from the command line. The API's time is that of the one function inside it.
"""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks import published
from benchmarks.datasets import fashion_mnist
from benchmarks.scorecard import Scorecard, main
from deepxplore_py import Dataset, demo, load_data
from deepxplore_py.models.training import Recipe, fit

FUNCTIONS = {
    "generate": "workflows.generate:generate",
    "coverage": "workflows.coverage:measure_coverage",
    "certify": "workflows.certify:certify_inputs",
    "report": "workflows.report:build_report",
    "replay": "workflows.replay:replay",
    "augment": "workflows.augment:augment",
    "retrain": "workflows.retrain:retrain",
    "audit": "workflows.audit:audit",
    "pytest": "pytest_plugin.search:generate",
}
WITHOUT_TRAINING = tuple(FUNCTIONS)[:6]
TEST = """
def test_models(deepxplore):
    deepxplore.assert_agree({models}, {seeds!r}, constraint={constraint!r})
"""


def arguments(command: str, models: list[str], constraint: str, folder: Path) -> list[str | Path]:
    given = [word for model in models for word in ("-m", model)]
    data, run, out = folder / "data.npz", folder / "generate", ["--out", folder / command]
    if command == "pytest":
        test = folder / "test_models.py"
        test.write_text(TEST.format(models=models, seeds=str(data), constraint=constraint))
        return ["pytest", test, "--rootdir", folder]
    return ["deepxplore", command] + {
        "generate": [*given, "--seeds", data, "-c", constraint, *out],
        "coverage": [*given, "--inputs", data],
        "certify": [*given[:2], "--inputs", data],
        "report": [run],
        "replay": [run, *given],
        "augment": [run, "--out", folder / "augmented.npz"],
        "retrain": [*given, "--data", data, "-c", constraint, "--rounds", "2", *out],
        "audit": [*given[:2], "--data", data, *out],
    }[command]


def stopwatch(command: str, words: Sequence[str | Path]) -> dict[str, float]:
    """Seconds for the whole process (`cli`), the `api` call and its `models`, and `peak` bytes."""
    start = time.perf_counter()
    program = [sys.executable, "-m", "benchmarks.stopwatch", f"deepxplore_py.{FUNCTIONS[command]}"]
    result = subprocess.run([*program, *words], capture_output=True, text=True)
    if result.returncode or (cost := json.loads(result.stdout))["status"] > 1:
        raise SystemExit(result.stderr)
    return {**cost, "cli": time.perf_counter() - start}


def time_commands(
    card: Scorecard,
    models: list[str],
    data: Dataset,
    constraint: str,
    commands: Sequence[str] = tuple(FUNCTIONS),
) -> None:
    costs: dict[str, list[dict[str, float]]] = {command: [] for command in commands}
    for part in (data.spread(len(data) // 10), data):
        folder = card.new_folder()
        names = {"feature_names": part.features} if part.features else {}
        np.savez(folder / "data.npz", x=part.x, y=part.y, **names)
        for command in commands:
            costs[command].append(
                stopwatch(command, arguments(command, models, constraint, folder))
            )
    card.note(f"{len(data) // 10} / {len(data)} inputs")
    for command, (small, large) in costs.items():
        card.note(
            f"{command:9} CLI {small['cli']:.1f} / {large['cli']:.1f} s, "
            f"API {small['api']:.2f} / {large['api']:.2f} s, "
            f"in model calls {large['models'] / large['api']:.0%}, "
            f"peak {small['peak'] / 1e6:.0f} / {large['peak'] / 1e6:.0f} MB"
        )
    growth = max(large["api"] / small["api"] for small, large in costs.values())
    card.check("most growth in time for ten times the input", growth, "<=", 10)


def fashion(card: Scorecard) -> None:
    train, models = fashion_mnist().take(slice(10_000)), []
    for name in demo.WIDTHS:
        torch.manual_seed(0)
        network, path = demo.untrained(name), card.scratch / f"{name}.pt"
        fit(
            network,
            train.batch(slice(None)) / 255,
            torch.from_numpy(train.y),
            recipe=Recipe(epochs=2),
        )
        torch.save(network.state_dict(), path)
        models.append(f"deepxplore_py.demo:{name},weights={path}")
    time_commands(card, models, fashion_mnist("test").take(slice(2000)), "occlusion")


def cifar(card: Scorecard) -> None:
    folder = published.data_dir() / "models" / "vnncomp2021"
    scaling = "mean=0.4914/0.4822/0.4465,std=0.2471/0.2435/0.2616"
    models = [f"{folder}/resnet_{blocks}b.onnx,{scaling}" for blocks in (2, 4)]
    data = load_data(published.data_dir() / "cifar10" / "test.npz", count=1000)
    time_commands(card, models, data, "occlusion", WITHOUT_TRAINING)


def photos(card: Scorecard) -> None:
    folder = published.data_dir() / "imagenet"
    data = load_data(folder, count=20, classes=folder / "class_index.json")
    models = ["hf:microsoft/resnet-18", "hf:microsoft/resnet-50"]
    time_commands(card, models, data, "linf", ("generate", "coverage", "report", "replay"))


def pdf(card: Scorecard) -> None:
    data = load_data(published.data_dir() / "pdf" / "google_virustotal.npz", count=4000)
    rules = Path(__file__).parents[1] / "constraints" / "pdf.toml"
    time_commands(card, [str(spec) for spec in published.pdf_nets()], data, str(rules))


def start(card: Scorecard) -> None:
    for words, most in ((["--help"], 0.2), (["demo", "--out", card.new_folder()], 20)):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "deepxplore_py", *words], check=True, capture_output=True
        )
        card.check(f"seconds for deepxplore {words[0]}", time.perf_counter() - began, "<=", most)


if __name__ == "__main__":
    main(start, fashion, cifar, photos, pdf)
