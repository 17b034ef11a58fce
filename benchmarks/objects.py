"""Published detectors and segmenters and their builds, on photos of COCO."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from benchmarks import object_judge as judge
from benchmarks.published import data_dir
from benchmarks.scorecard import Scorecard, main
from deepxplore_py import Run, compare, load_data
from deepxplore_py.pipeline.prepare import prepare

ANCHORS = "decode=yolov3,anchors=12x18/37x49/52x132/115x73/119x199/242x238"
YOLOX, FASTEST = "yolox_nano/yolox_nano", "yolo_fastest/yolo-fastest-1.1"
LISTED = {
    f"{YOLOX}.onnx": (0.71, 0.44),
    f"{YOLOX}_float16_quantize.tflite": (0.71, 0.44),
    f"{YOLOX}_dynamic_range_quantize.tflite": (0.71, 0.43),
    f"{YOLOX}_int8_quantize.tflite": (0.09, 0.13),
    f"{FASTEST}.h5": (0.59, 0.31),
    f"{FASTEST}-int8.tflite": (0.59, 0.27),
}
"""Precision and recall at a score of 0.3, by decoders that were written for each file."""
STUFF = {1: 1, 187: 2, 184: 3, 193: 3}
"""From COCO's panoptic ids to person, sky and greenery."""


def _file(name: str) -> Path:
    return data_dir() / "models" / name


def _model(name: str) -> str:
    return f"{_file(name)},{ANCHORS}" if name.startswith(FASTEST) else str(_file(name))


def _photos() -> Path:
    return data_dir() / "coco"


def _uphold(card: Scorecard, run: Run, models: list, differ: Callable[..., bool]) -> None:
    verdicts = judge.upheld(run.path, models, differ)
    card.check(f"share of {len(verdicts)} findings upheld", np.mean(verdicts), "==", 1)


def _against_itself(card: Scorecard, model: Any, seeds: Any, **options: Any) -> None:
    summary = card.generate([model, model], seeds, **options).summary
    card.check("findings against itself", summary.found + summary.natural, "==", 0)


def decoders(card: Scorecard) -> None:
    for name, listed in LISTED.items():
        (model,), data = prepare([_model(name)], load_data(_photos()), check=False)
        task: Any = model.task
        batches = data.batch(slice(None)).split(10)
        found = torch.cat([task.predictions(model.scores(model.predict(x))) for x in batches])
        figures = task.precision_and_recall(found, torch.tensor(data.y))
        what = "{}, precision {:.3f} and recall {:.3f}".format(Path(name).name, *figures)
        card.check(f"{what}, off by", np.abs(np.subtract(figures, listed)).max(), "<=", 0.02)


def builds(card: Scorecard) -> None:
    baseline = f"{YOLOX}.onnx"
    for build in ("int8", "float16", "dynamic_range"):
        candidate, start = f"{YOLOX}_{build}_quantize.tflite", time.process_time()
        result = compare(
            _model(baseline), _model(candidate), _photos(), num_seeds=20, out=card.new_folder()
        )
        card.check(
            f"{build}: {result.verdict}, in CPU seconds", time.process_time() - start, "<", 120
        )
        card.check("is faulty", result.verdict == "faulty", "==", build == "int8")
        if cause := result.cause:
            card.note(f"{cause.layer}; {cause.candidate_layer}; {cause.kind}: {cause.explanation}")
            card.check("names clipping", "clip" in f"{cause.kind} {cause.explanation}", "==", 1)
            said = f"{cause.candidate_layer} {cause.explanation}".lower()
            named = "quanti" in said and "concat" in said
            card.check("names the quantisation before the concatenation", named, "==", 1)
        if result.run.findings:
            judges = [judge.yolox(_file(name)) for name in (baseline, candidate)]
            _uphold(card, result.run, judges, judge.objects_differ)


def alone(card: Scorecard) -> None:
    name = f"{YOLOX}.onnx"
    run = card.generate([_model(name)], _photos(), constraints="occlusion")
    card.note(f"{run.summary.seeds} photos, {run.manifest.calls:,} calls")
    card.check("yield", run.summary.rate, ">=", 0.9)
    _uphold(card, run, [judge.yolox(_file(name))], judge.objects_differ)
    _against_itself(card, _model(name), _photos(), num_seeds=4, max_iterations=12)


def quantised(card: Scorecard) -> None:
    names = [f"{FASTEST}.h5", f"{FASTEST}-int8.tflite"]
    models, data = prepare(
        list(map(_model, names)), load_data(_photos(), count=card.options.photos)
    )
    judges = [judge.yolo_fastest(_file(name)) for name in names]
    costs = []
    for way in ("guided", "random"):
        runs = [
            card.generate(models, data, strategy=way, constraints=constraint, check=False)
            for constraint in data.space.default_constraints
        ]
        for run in runs:
            (spec,), summary = run.summary.constraints, run.summary
            found = f"{summary.found} of {summary.agreed} agreed photos"
            card.note(f"{way}, {spec}: {found}, in {run.manifest.calls:,} calls")
            _uphold(card, run, judges, judge.objects_differ)
        findings = [finding for run in runs for finding in run.findings]
        costs.append(sum(run.manifest.calls for run in runs) / len(findings))
        share = len({finding.seed_index for finding in findings}) / summary.agreed
        if way == "guided":
            card.check("photos with a finding", share, ">=", 0.8)
    card.check("calls for each finding, over random's", costs[0] / costs[1], "<=", 0.5)


def portraits(card: Scorecard) -> None:
    files = [_file(f"portrait/prisma{end}.tflite") for end in ("-net", "-net_fp16", "_quant")]
    data = prepare(files[:1], load_data(_photos()), check=False)[1]
    masks = (Image.open(_photos() / "masks" / f"{Path(name).stem}.png") for name in data.files)
    people = data.take(np.flatnonzero([(np.asarray(mask) == 1).mean() > 0.15 for mask in masks]))
    people = people.take(slice(12))
    options = {"seeds": people, "max_iterations": 10}
    half, int8 = (card.generate([files[0], file], **options) for file in files[1:])
    card.check("findings against fp16", half.summary.found + half.summary.natural, "==", 0)
    card.note(f"int8: {int8.summary.natural} of {len(people)} photos differ as they are")
    card.check("findings against int8", int8.summary.found, ">", 0)
    card.note(f"yield {int8.summary.rate:.1%}, in {int8.manifest.calls:,} calls")
    _uphold(card, int8, [judge.portrait(file) for file in files[::2]], judge.pixels_differ)


class _Segmenter(nn.Module):
    """A small U-Net."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.fine = block(3, 12, 2)
        self.coarse = nn.Sequential(
            block(12, 24, 2), block(24, 32, 2), block(32, 32), block(32, 20)
        )
        self.head = nn.Sequential(block(32, 12), nn.Conv2d(12, 4, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.fine(x)
        coarse = functional.interpolate(self.coarse(fine), scale_factor=4, mode="bilinear")
        logits = self.head(torch.cat([fine, coarse], 1))
        return functional.interpolate(logits, scale_factor=2, mode="bilinear")


def _trained(x: np.ndarray, y: np.ndarray) -> nn.Module:
    """On so few photos, it takes changes of light and colour not to learn them by heart."""
    torch.manual_seed(0)
    net, steps = _Segmenter(), 400
    images, masks = torch.tensor(x).permute(0, 3, 1, 2) / 255, torch.tensor(y)
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for step in range(steps):
        rows, (top, left) = torch.randint(len(x), (16,)), torch.randint(17, (2,))
        batch, truth = (t[rows][..., top : top + 48, left : left + 48] for t in (images, masks))
        batch, truth = (batch.flip(-1), truth.flip(-1)) if step % 2 else (batch, truth)
        gain = (0.6 + 0.8 * torch.rand(16, 1, 1, 1)) * (0.9 + 0.2 * torch.rand(16, 3, 1, 1))
        batch = (batch * gain + 0.2 * (torch.rand(16, 1, 1, 1) - 0.5)).clamp(0, 1)
        optimiser.zero_grad()
        functional.cross_entropy(net(batch), truth).backward()
        optimiser.step()
        schedule.step()
    return net.eval()


def gradients(card: Scorecard) -> None:
    def read(folder: str, mode: str, resampling: Image.Resampling) -> np.ndarray:
        files = sorted((_photos() / folder).iterdir())
        return np.stack([Image.open(f).convert(mode).resize((64, 64), resampling) for f in files])

    x = read("images", "RGB", Image.Resampling.BILINEAR)
    ids = read("masks", "L", Image.Resampling.NEAREST)
    y = np.select([ids == number for number in STUFF], list(STUFF.values()))
    net, seeds = _trained(x[:50], y[:50]), x[50:]

    @torch.no_grad()
    def answer(image: np.ndarray) -> tuple[np.ndarray]:
        logits = net(torch.tensor(image).permute(2, 0, 1)[None] / 255)[0]
        return (logits.softmax(0).flatten(1).T.numpy(),)

    right = np.mean(
        [answer(image)[0].argmax(1) == m.ravel() for image, m in zip(seeds, y[50:], strict=True)]
    )
    card.note(
        f"{right:.1%} of the held-out pixels are right, and {(y[50:] == 0).mean():.1%} are class 0"
    )
    guided = card.generate([net], seeds, constraints="occlusion")
    tries = guided.manifest.calls // len(seeds)
    while True:
        random = card.generate(
            [net], seeds, constraints="occlusion", strategy="random", max_iterations=tries
        )
        if random.manifest.calls >= guided.manifest.calls:
            break
        tries += tries // 4 + 1
    for way, run in (("guided", guided), ("random", random)):
        card.note(f"{way}: yield {run.summary.rate:.1%}, in {run.manifest.calls:,} calls")
    card.check("yield over random's", guided.summary.found / max(random.summary.found, 1), ">=", 2)
    _uphold(card, guided, [answer], judge.pixels_differ)
    _against_itself(card, net, seeds[:8])


if __name__ == "__main__":
    main(decoders, builds, alone, quantised, portraits, gradients, photos=32)
