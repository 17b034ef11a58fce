"""Hugging Face models against their own ONNX builds, which borrow their preprocessing with like=.

python -m benchmarks.hub [resnet] [dinov2]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
import transformers
from onnxruntime.quantization import quantize_dynamic

from benchmarks.published import data_dir
from deepxplore_py import generate
from deepxplore_py.runs import Run


def export(network: torch.nn.Module, outputs: list[str], path: Path) -> Path:
    axes = {name: {0: "batch"} for name in ["pixel_values", *outputs]}
    options = {"input_names": ["pixel_values"], "output_names": outputs, "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.rand(2, 3, 224, 224),), path, dynamo=False, **options)
    return path


def search(name: str, build: Path, seeds: int) -> Run:
    photos, start = data_dir() / "imagenet", time.process_time()
    run = generate(
        [f"hf:{name}", f"{build},like=hf:{name}"],
        photos,
        classes=photos / "class_index.json",
        num_seeds=seeds,
        constraints="lighting:max=0.02",
        certify="none",
        out=build.with_suffix(""),
    )
    print(f"{run}\n{time.process_time() - start:.0f} s of CPU time\n")
    return run


def resnet(folder: Path) -> bool:
    """A faithful export must give nothing."""
    name = "microsoft/resnet-18"
    network = transformers.AutoModelForImageClassification.from_pretrained(name)
    summary = search(name, export(network, ["logits"], folder / "float.onnx"), 200).summary
    return summary.found == summary.natural == 0


def dinov2(folder: Path) -> bool:
    """An embedding model must be read as one, and be matched with its build's pooled output."""
    name, outputs = "facebook/dinov2-small", ["last_hidden_state", "pooler_output"]
    exact = export(transformers.AutoModel.from_pretrained(name), outputs, folder / "exact.onnx")
    quantize_dynamic(exact, folder / "int8.onnx", op_types_to_quantize=["MatMul"])
    return search(name, folder / "int8.onnx", 6).task.name == "embed"


def main() -> None:
    chosen = [pair for pair in (resnet, dinov2) if pair.__name__ in sys.argv or not sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        missed = [pair.__name__ for pair in chosen if not pair(Path(folder))]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
