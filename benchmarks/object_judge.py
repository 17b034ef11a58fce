"""A second opinion on findings of detectors and segmenters. It imports none of the package."""

import json
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import numpy as np
from PIL import Image

Answer = Callable[[np.ndarray], tuple[np.ndarray, ...]]
"""From (H, W, 3) bytes at the network's size."""

ANCHORS = {20: [(12, 18), (37, 49), (52, 132)], 10: [(115, 73), (119, 199), (242, 238)]}


def runner(file: Path) -> Callable[[np.ndarray], list[np.ndarray]]:
    """The file's outputs on one float input, in the runtime that it was made for."""
    if file.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(file)
        return lambda x: session.run(None, {session.get_inputs()[0].name: x})
    if file.suffix == ".h5":
        return _keras(file)
    from ai_edge_litert.interpreter import Interpreter

    lite = Interpreter(str(file), num_threads=1)
    lite.allocate_tensors()

    def run(x: np.ndarray) -> list[np.ndarray]:
        (given,) = lite.get_input_details()
        scale, zero = given["quantization"]
        x = np.rint(x / np.float32(scale) + zero).clip(-128, 127) if scale else x
        lite.set_tensor(given["index"], x.astype(given["dtype"]))
        lite.invoke()
        outputs = [
            (lite.get_tensor(o["index"]), *o["quantization"]) for o in lite.get_output_details()
        ]
        return [(y.astype(np.float32) - zero) * (scale or 1) for y, scale, zero in outputs]

    return run


def _keras(file: Path) -> Callable[[np.ndarray], list[np.ndarray]]:
    import keras

    class Depthwise(keras.layers.DepthwiseConv2D):
        def __init__(self, groups: int = 1, **options: object) -> None:
            super().__init__(**options)

    model = keras.models.load_model(file, {"DepthwiseConv2D": Depthwise}, compile=False)
    return model.predict_on_batch


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1).reshape(-1, 4)


def _cells(side: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(side), np.arange(side)), 2)


def yolox(file: Path) -> Answer:
    run = runner(file)
    cells = np.concatenate([_cells(416 // stride).reshape(-1, 2) for stride in (8, 16, 32)])
    strides = np.repeat([8, 16, 32], [52**2, 26**2, 13**2])[:, None]

    def answer(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = run(image[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32))[0][0]
        return _corners((y[:, :2] + cells) * strides, np.exp(y[:, 2:4]) * strides), y[:, 4:5] * y[
            :, 5:
        ]

    return answer


def yolo_fastest(file: Path) -> Answer:
    run = runner(file)

    def answer(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = [], []
        for y in run(image[None].astype(np.float32) / 255):
            side = y.shape[1]
            y = y.reshape(side, side, 3, 85)
            share = 1 / (1 + np.exp(-y))
            centres = (share[..., :2] + _cells(side)[:, :, None]) * 320 / side
            boxes.append(_corners(centres, np.exp(y[..., 2:4]) * ANCHORS[side]))
            scores.append((share[..., 4:5] * share[..., 5:]).reshape(-1, 80))
        return np.concatenate(boxes), np.concatenate(scores)

    return answer


def portrait(file: Path) -> Answer:
    run = runner(file)

    def answer(image: np.ndarray) -> tuple[np.ndarray]:
        person = run(image[None].astype(np.float32) / 255)[0].ravel()
        return (np.stack([1 - person, person], 1),)

    return answer


def _iou(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def _objects(boxes: np.ndarray, scores: np.ndarray) -> list[tuple[int, int]]:
    """The reported boxes' positions, with their classes."""
    kept: list[tuple[int, int]] = []
    for i in np.argsort(-scores.max(1), kind="stable")[: (scores.max(1) >= 0.3).sum()]:
        label = scores[i].argmax()
        if not (_iou(boxes[i], boxes[[j for j, own in kept if own == label]]) > 0.45).any():
            kept.append((i, label))
    return kept


def objects_differ(a: tuple, b: tuple, patches: np.ndarray) -> bool:
    """Whether `a` reports an object that `b` lacks, and of which patches cover under half."""
    for i, label in _objects(*a):
        box = a[0][i]
        rival = b[1][_iou(box, b[0]) >= 0.5, label].max(initial=0)
        left, top, right, bottom = np.rint(box).clip(0).astype(int)
        in_sight = patches[top:bottom, left:right].mean() < 0.5
        if in_sight and rival < 0.3 and a[1][i, label] - rival >= 0.2:
            return True
    return False


def pixels_differ(a: tuple, b: tuple, patches: np.ndarray) -> bool:
    """Each answer is (pixels, classes) probabilities."""
    p, q, rows = a[0], b[0], np.arange(len(a[0]))
    leads = np.minimum(p.max(1) - p[rows, q.argmax(1)], q.max(1) - q[rows, p.argmax(1)])
    disputed = leads >= 0.01
    for sure, tied in permutations([np.sort(p, 1), np.sort(q, 1)]):
        disputed |= (sure[:, -1] - sure[:, -2] >= 0.9) & (tied[:, -1] - tied[:, 0] < 0.01)
    return bool(disputed.mean() >= 0.05)


def _patches(finding: dict, x: np.ndarray, seed: np.ndarray) -> np.ndarray | None:
    """The pixels under the change's rectangles. None if the change is over its budget."""
    kind, _, settings = finding["constraint"].partition(":")
    options = dict(setting.split("=") for setting in settings.split(","))
    mask, change = np.zeros(x.shape[:2], bool), x.astype(int) - seed
    if kind == "lighting":
        shift = change.flat[np.abs(change).argmax()]
        even = (x == (seed.astype(int) + shift).clip(0, 255)).all()
        return mask if even and abs(shift) <= 255 * float(options["max"]) else None
    height, width = map(int, options["size"].split("x"))
    corners = finding["change"].get("squares") or [finding["change"]["at"]]
    for row, column in corners:
        mask[row : row + height, column : column + width] = True
    black = kind == "occlusion" or not x[mask].any()
    within = len(corners) <= int(options.get("count", 1)) and not change[~mask].any()
    return mask if black and within else None


def upheld(folder: Path, models: list[Answer], differ: Callable[..., bool]) -> list[bool]:
    """For each finding of a run folder, whether it is within its budget and parts the models."""
    verdicts = []
    for line in (folder / "findings.jsonl").read_text().splitlines():
        finding = json.loads(line)
        x, seed = (np.asarray(Image.open(folder / finding[key])) for key in ("file", "seed_file"))
        answers = [model(x) for model in models]
        if len(models) == 1:
            answers.append(models[0](seed))
        patches = _patches(finding, x, seed)
        verdicts.append(
            patches is not None and any(differ(a, b, patches) for a, b in permutations(answers, 2))
        )
    return verdicts
