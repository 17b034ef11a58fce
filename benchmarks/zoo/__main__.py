"""Judge every build of the zoo with `compare` at its default settings, and with its peers.

`development` is the two thirds that the method was worked out on, and `held_out` is the rest.
`--zoo 1` draws other faults at other layers. `published` judges pairs that others released.
Two of those are versions: the keyword spotter, and the ESP-DL Keras file.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.published import data_dir
from benchmarks.scorecard import Scorecard, main
from benchmarks.zoo import builds, exports, peers
from benchmarks.zoo.networks import OUT, inputs
from deepxplore_py import compare, load_data
from deepxplore_py.models import load_models

CIFAR, MNIST = "cifar10/test.npz", "mnist/test.npz"
TINY = "mlperf_tiny/pretrainedResnet"
PUBLISHED = [
    (f"{TINY}.h5,range=255", f"{TINY}.tflite,range=255", CIFAR),
    (f"{TINY}.h5,range=255", f"{TINY}_quant.tflite,range=255", CIFAR),
    (f"{TINY}.tflite,range=255", f"{TINY}_quant.tflite,range=255", CIFAR),
    ("mlperf_tiny/kws_ref_model", "mlperf_tiny/kws_ref_model.tflite", "speech/mfcc_49x10.npz"),
    ("onnx_zoo/mnist-7.onnx,range=255", "onnx_zoo/mnist-12-int8.onnx,range=255", MNIST),
    ("esp_dl/mnist_model", "esp_dl/model_quant.tflite", MNIST),
    ("esp_dl/mnist_model.keras", "esp_dl/model_quant.tflite", MNIST),
]


def development(card: Scorecard) -> None:
    _judge(card, [build for build in builds.catalogue(card.options.zoo) if not build.held_out])


def held_out(card: Scorecard) -> None:
    _judge(card, [build for build in builds.catalogue(card.options.zoo) if build.held_out])


def published(card: Scorecard) -> None:
    verdicts = []
    for *files, data in PUBLISHED:
        seeds = load_data(data_dir() / data, count=300)
        models = [f"{data_dir()}/models/{file}" for file in files]
        result = compare(*models, seeds, out=card.new_folder())
        card.note(f"{files[0]} against {files[1]}: {result.verdict}")
        verdicts.append(result.verdict)
    card.check("published pairs called faulty", verdicts.count("faulty"), "==", 0)


def speed(card: Scorecard) -> None:
    """The whole command, in a process of its own, on a sound int8 build."""
    build = next(b for b in builds.catalogue() if (b.network, b.form) == ("resnet20", "int8"))
    scaling = "mean=0.485/0.456/0.406,std=0.229/0.224/0.225"
    models = [f"benchmarks.zoo.networks:resnet20,{scaling}", str(builds.candidate(build))]
    seconds, _ = _command(card, models, data_dir() / CIFAR, "--num-seeds", "300")
    card.check("seconds for ResNet-20 with 300 seeds", seconds, "<", 30)

    source, photos, path = "hf:microsoft/resnet-18", data_dir() / "imagenet", OUT / "resnet18.onnx"
    if not path.exists():
        some = load_data(photos, count=20)
        (model,) = load_models([source], some)
        x = model.preprocess(some.batch(slice(None)) / 255).numpy()
        exports.to_onnx(model.network, "int8-operators", x, path)
    options = ["--num-seeds", "50", "--classes", str(photos / "class_index.json")]
    seconds, memory = _command(card, [source, f"{path},like={source}"], photos, *options)
    card.check("seconds for ResNet-18 with 50 photos", seconds, "<", 120)
    card.check("its peak memory in GB", memory, "<", 3)


def _command(card: Scorecard, models: list[str], seeds: Path, *options: str) -> tuple[float, float]:
    """Its seconds, and its peak memory in GB."""
    out = card.new_folder()
    line = [sys.executable, "-m", "deepxplore_py", "compare", "-m", models[0], "-m", models[1]]
    line += ["--seeds", str(seeds), "--out", str(out / "run"), "--json", *options]
    with (out / "result.json").open("w") as result:
        start, process = time.perf_counter(), subprocess.Popen(line, stdout=result)
        usage = os.wait4(process.pid, 0)[2]
    seconds, verdict = time.perf_counter() - start, json.loads(Path(result.name).read_text())
    card.note(f"{verdict['verdict']}, in {usage.ru_utime + usage.ru_stime:.0f} s of CPU")
    return seconds, usage.ru_maxrss / 1e6


def _judge(card: Scorecard, chosen: list[builds.Build]) -> None:
    rows = [_row(card, build) for build in chosen]
    sound, faulty = ([row for row in rows if row["faulty"] == side] for side in (False, True))
    asleep = [row for row in faulty if row["asleep"]]

    def share(some: list[dict], key: str) -> float:
        card.note(f"{sum(row[key] for row in some)} of {len(some)}:")
        return sum(row[key] for row in some) / len(some)

    card.check(f"of {len(sound)} sound builds, failed", sum(r["fails"] for r in sound), "==", 0)
    card.note(f"{sum(row['faithful'] for row in sound)} of them are called faithful")
    card.check("share of faulty builds that fail", share(faulty, "fails"), ">=", 0.95)
    card.check("share with the right layer", share(faulty, "layer"), ">=", 0.9)
    card.check("share of sleeping faults found", share(asleep, "layer"), ">=", 0.8)
    card.note(f"the kind is right in {sum(row['kind'] for row in faulty)} of {len(faulty)}")
    truth = [row["faulty"] for row in rows]
    wrong = {
        "accuracy, within 1 point": sum((row["loss"] > 1) != row["faulty"] for row in rows),
        "Polygraphy, by default": sum(row["polygraphy"] != row["faulty"] for row in rows),
    }
    for name, key in (("accuracy", "loss"), ("Polygraphy", "tolerance")):
        count, limit = peers.best_threshold([row[key] for row in rows], truth)
        wrong[f"{name}, at its best threshold of {limit:.3g}"] = count
    for name, count in wrong.items():
        card.note(f"wrong verdicts of {name}: {count} of {len(rows)}")
    ours = sum(row["fails"] != row["faulty"] for row in rows)
    card.check("our wrong verdicts", ours, "<=", min(wrong.values()) / 4)


def _row(card: Scorecard, build: builds.Build) -> dict:
    seeds = inputs(build.network, "seeds")
    models = load_models([builds.baseline(build), builds.candidate(build)], seeds)
    start = time.process_time()
    result = compare(*models, seeds, out=card.new_folder())
    seconds, cause = time.process_time() - start, result.cause
    named = f" at {cause.layer[-60:]} ({cause.kind})" if cause else ""
    kind = bool(cause) and cause.kind == build.kind
    # Preprocessing and outputs are in no layer, so there the kind says where the fault is.
    layer = bool(cause) and builds.names_layer(build, cause.layer) if builds.truth(build) else kind
    planted = "" if layer or not build.fault else f"; planted at {builds.truth(build)[:1]}"
    card.note(f"{build.name}: {result.verdict}{named}{planted}, {seconds:.0f} s of CPU")
    fails_by_default, tolerance = peers.polygraphy(*models, seeds)
    return {
        "faulty": bool(build.fault),
        "asleep": (build.fault or "").startswith("sleeping"),
        "fails": result.verdict in ("faulty", "worse"),
        "faithful": result.verdict == "faithful",
        "layer": layer,
        "kind": kind,
        "loss": peers.accuracy_loss(*models, inputs(build.network, "test")),
        "polygraphy": fails_by_default,
        "tolerance": tolerance,
    }


if __name__ == "__main__":
    main(development, held_out, published, speed, zoo=0)
