"""Known objects are written in each layout by hand, and must come back where they were put."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py import DeepXploreError, ModelSpec, generate, load_data, load_models, replay
from tests.tasks.scenes import Blocks, scenes

HEIGHT, WIDTH, CLASSES = 64, 96, 5
BOX, LABEL, SCORE = torch.tensor([26.0, 12, 62, 40]), 2, 0.72
EXTENT = torch.tensor([WIDTH, HEIGHT] * 2)
CENTRED = torch.cat([(BOX[:2] + BOX[2:]) / 2, BOX[2:] - BOX[:2]])
CELLS = torch.tensor(
    [[x, y, s] for s in (8, 16, 32) for y in range(HEIGHT // s) for x in range(WIDTH // s)]
).float()
AT = CELLS.tolist().index([2, 1, 16])
ANCHORS = "10x12/20x30/40x24/50x60/70x40/80x60"
DATA = load_data(np.random.default_rng(0).integers(256, size=(8, HEIGHT, WIDTH, 3), dtype=np.uint8))


def table(*, objectness, copies=1):
    """Rows of a centre and a size in pixels, and scores."""
    rows = torch.full((len(CELLS), 4 + objectness + CLASSES), 0.01)
    rows[:, :2], rows[:, 2:4] = (CELLS[:, :2] + 0.5) * CELLS[:, 2:], CELLS[:, 2:]
    rows = rows.repeat(copies, 1)
    rows[AT, :4], rows[AT, 4 + objectness + LABEL] = CENTRED, SCORE
    if objectness:
        rows[AT, 4], rows[AT, 5 + LABEL] = 0.9, 0.8
    return rows


def shares(rows):
    return torch.cat([rows[:, :4] / EXTENT, rows[:, 4:]], 1)


def offsets():
    rows = table(objectness=True)
    rows[:, :2] = rows[:, :2] / CELLS[:, 2:] - CELLS[:, :2]
    rows[:, 2:4] = (rows[:, 2:4] / CELLS[:, 2:]).log()
    return rows


def grids(*, squared=False):
    """(rows, columns, anchors, values) logits, the coarser first."""
    fine, coarse = (torch.full((HEIGHT // s, WIDTH // s, 3, 10), -8.0) for s in (16, 32))
    offset, size = CENTRED[:2] / 16 - torch.tensor([2, 1]), CENTRED[2:] / torch.tensor([40, 24])
    fine[1, 2, 2, :2] = ((offset + 0.5) / 2 if squared else offset).logit()
    fine[1, 2, 2, 2:4] = (size.sqrt() / 2).logit() if squared else size.log()
    fine[1, 2, 2, 4], fine[1, 2, 2, 5 + LABEL] = math.log(9), math.log(4)
    return coarse, fine


def corners():
    rows = table(objectness=False)
    return torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)


def with_background(place):
    scores = table(objectness=False)[:, 4:]
    rest = 1 - scores.sum(1, keepdim=True)
    return torch.cat([rest, scores] if place == "first" else [scores, rest], 1)


def listed(*columns):
    return torch.cat([torch.tensor([columns]), torch.zeros(19, len(columns))])


YX = (BOX / EXTENT)[[1, 0, 3, 2]].tolist()
COUNTED = (listed(*YX), listed(LABEL)[:, 0], listed(SCORE)[:, 0] + (torch.arange(20) > 0) / 2)
LAYOUTS = {
    "yolox": ("yolox", offsets(), {}),
    "yolox, decoded": ("yolox", table(objectness=True), {"decode": "yolox"}),
    "yolov5": ("yolov5", table(objectness=True, copies=3), {}),
    "yolov5, in shares": ("yolov5", shares(table(objectness=True, copies=3)), {}),
    "yolov5, with its grids": ("yolov5", (table(objectness=True, copies=3), list(grids())), {}),
    "yolov8": ("yolov8", table(objectness=False).T, {}),
    "yolov8, in shares": ("yolov8", shares(table(objectness=False)).T, {}),
    "yolov8, turned": ("yolov8", table(objectness=False), {"decode": "yolov8"}),
    "darknet, channels last": (
        "yolov3",
        tuple(grid.flatten(2) for grid in grids()),
        {"decode": "yolov3", "anchors": ANCHORS},
    ),
    "darknet, channels first": (
        "yolov3",
        tuple(grid.flatten(2).permute(2, 0, 1) for grid in grids()),
        {"decode": "yolov3", "anchors": ANCHORS},
    ),
    "yolov5, raw": (
        "yolov5",
        tuple(grid.permute(2, 0, 1, 3) for grid in grids(squared=True)),
        {"decode": "yolov5", "anchors": ANCHORS},
    ),
    "ssd": ("ssd", (with_background("first"), corners() / EXTENT), {}),
    "ssd, with logits": ("ssd", (corners(), with_background("first").log() + 3), {}),
    "ssd, with sigmoids": ("ssd", (corners(), table(objectness=False)[:, 4:]), {}),
    "ssd, y first": (
        "ssd-yx",
        ((corners() / EXTENT)[:, [1, 0, 3, 2]], with_background("first")),
        {},
    ),
    "detr": (
        "detr",
        {
            "logits": with_background("last").log(),
            "pred_boxes": shares(table(objectness=False))[:, :4],
        },
        {},
    ),
    "detr, with sigmoids": (
        "detr",
        (table(objectness=False)[:, 4:].logit(), shares(table(objectness=False))[:, :4]),
        {},
    ),
    "yolov10": ("nms", listed(*BOX.tolist(), SCORE, LABEL), {}),
    "yolov7": ("nms", listed(0, *BOX.tolist(), LABEL, SCORE), {}),
    "openvino": ("nms", listed(0, LABEL, SCORE, *(BOX / EXTENT).tolist())[None], {}),
    "tflite": ("nms-yx", (*COUNTED, torch.tensor(1.0)), {"decode": "nms-yx"}),
}


class Fixed(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def forward(self, x):
        assert x.shape[1:] == (3, HEIGHT, WIDTH)
        return torch.utils._pytree.tree_map(lambda y: y.expand(len(x), *y.shape), self.outputs)


def assert_finds_the_object(model, data=DATA, box=BOX / EXTENT):
    for answer in model.task.answers(model.scores(model.predict(data.batch(slice(3))))):
        (found,) = answer["objects"]
        assert (found["label"], found["score"]) == (LABEL, pytest.approx(SCORE, abs=1e-4))
        assert found["box"] == pytest.approx(box.tolist(), abs=1e-4)


@pytest.mark.parametrize("case", LAYOUTS)
def test_each_layout_gives_back_its_object(case):
    name, outputs, options = LAYOUTS[case]
    (model,) = load_models([ModelSpec(Fixed(outputs), **options)], DATA)
    assert model.kind == f"{name} boxes"
    assert model.outputs == (0 if name.startswith("nms") else CLASSES)
    assert_finds_the_object(model)


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("yolov8, turned", {}, "decode=yolov8.*\n.*decode=yolox"),
        ("darknet, channels last", {}, "decode=yolov3.*\n.*decode=yolov5"),
        ("darknet, channels last", {"decode": "yolov3"}, "anchors=10x13"),
        ("darknet, channels last", {"decode": "yolov3", "anchors": "1x2"}, "and 1 anchors"),
        ("tflite", {}, "decode=nms,.*\n.*decode=nms-yx"),
        ("yolox", {"decode": "detr"}, "do not fit decode=detr"),
        ("yolox", {"decode": "rcnn"}, "no decoder 'rcnn'"),
        ("yolox", {"decode": lambda y: y}, "does not turn"),
        ("yolox", {"decode": lambda y: (y, y)}, "must return tensors"),
        ("yolov5", {"decode": lambda y: (y[..., :4], y)}, "must be probabilities"),
        ("yolov5", {"decode": lambda y: (y[..., :4], y[..., 5:])}, "shares of the network's input"),
    ],
)
def test_what_is_not_evident_is_asked_for(case, options, message):
    with pytest.raises(DeepXploreError, match=message):
        load_models([ModelSpec(Fixed(LAYOUTS[case][1]), **options)], DATA)


@pytest.mark.parametrize(
    ("case", "options", "expected"),
    [
        # Photos of 100x100 fill 64 of the network's 96 columns: the first, or those in the middle.
        ("yolox", {}, BOX / 64),
        ("yolov8", {}, (BOX - torch.tensor([16, 0, 16, 0])) / 64),
        ("yolov8", {"fit": "stretch"}, BOX / EXTENT),
        ("yolov8", {"fit": "cover"}, (BOX + torch.tensor([0, 16, 0, 16])) / 96),
    ],
)
def test_boxes_are_mapped_back_to_the_frame(case, options, expected):
    data = load_data(np.zeros((8, 100, 100, 3), np.uint8))
    (model,) = load_models([ModelSpec(Fixed(LAYOUTS[case][1]), size="64x96", **options)], data)
    assert_finds_the_object(model, data, expected)
    corner = model.preprocess(data.batch(slice(1)) / 255)[0, :, 0, 0]
    assert bool(corner.any()) == (case == "yolov8" and not options)


class Torchvision(nn.Module):
    def forward(self, images):
        found = {"boxes": BOX[None], "labels": torch.tensor([LABEL])}
        return [found | {"scores": SCORE + 0 * image.mean()[None]} for image in images]


@pytest.mark.parametrize("form", [lambda net: net, lambda net: lambda x: net(x)])
def test_lists_of_dictionaries_are_read(form):
    assert_finds_the_object(load_models([form(Torchvision())], DATA)[0])


def test_an_onnx_file_may_suppress_its_own_boxes(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    # The second box is a worse one of the same object. The third is seen only in the dark.
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[1,3,64,96] x) => (float[K,4] boxes, float[K] scores, int64[K] labels)
        <float[1,3,4] all = {26,12,62,40, 27,12,62,40, 0,0,9,9}, float[1,1,3] dark = {0.72,0.6,0.5},
         float[1,1,3] fade = {0,0,1}, int64[3] kinds = {2,2,1}, int64[1] most = {9},
         float[1] overlap = {0.5}, float[1] least = {0.25}, int64 last = {2}, int64[1] a = {0},
         int64[2] b = {0,1}>
        {
            light = ReduceMean<keepdims=0>(x)
            lost = Mul(light, fade)
            each = Sub(dark, lost)
            kept = NonMaxSuppression(all, each, most, overlap, least)
            rows = Gather<axis=1>(kept, last)
            flat = Squeeze(all, a)
            row = Squeeze(each, b)
            boxes = Gather(flat, rows)
            scores = Gather(row, rows)
            labels = Gather(kinds, rows)
        }""")
    onnx.save(model, tmp_path / "net.onnx")
    (model,) = load_models([tmp_path / "net.onnx"], DATA)
    assert_finds_the_object(model)
    (answer,) = model.task.answers(model.scores(model.predict(0 * DATA.batch(slice(1)))))
    assert [each["label"] for each in answer["objects"]] == [2, 1]


def test_a_decoder_of_your_own_is_not_run_on_a_run_folders_word(tmp_path):
    pytest.importorskip("onnx2fx")
    net, code = tmp_path / "net.onnx", tmp_path / "boxes.py"
    torch.onnx.export(Blocks(8), (torch.zeros(1, 3, 32, 32),), net, dynamo=False)
    code.write_text(
        "import torch\n"
        "def decode(y):\n"
        "    centre, size, scores = y.mT.split([2, 2, 3], 2)\n"
        "    return torch.cat([centre - size / 2, centre + size / 2], 2) / 32, scores\n"
    )
    model = f"{net},decode={code}:decode"
    run = generate([model], scenes(4), constraints="lighting", out=tmp_path / "run")
    assert len(replay(run, [model]).failing) == run.summary.found == 4
    with pytest.raises(DeepXploreError, match="can run code"):
        replay(run)


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_hugging_face_models_bring_their_task_and_classes(task, tmp_path):
    hf = pytest.importorskip("transformers")
    names = {"id2label": {0: "cat", 1: "dog"}, "label2id": {"cat": 0, "dog": 1}}
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    if task == "detect":
        config = hf.YolosConfig(image_size=[32, 32], intermediate_size=16, **small, **names)
        net, processor = hf.YolosForObjectDetection(config), hf.YolosImageProcessor
    else:
        config = hf.SegformerConfig(hidden_sizes=[8, 8, 10, 8], depths=[1] * 4, **names)
        net, processor = hf.SegformerForSemanticSegmentation(config), hf.SegformerImageProcessor
    net.save_pretrained(tmp_path)
    processor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    (model,) = load_models([f"hf:{tmp_path}"], DATA)
    assert (model.task.name, model.outputs, model.class_names) == (task, 2, ("cat", "dog"))
    x = DATA.batch(slice(1))
    with torch.no_grad():
        logits = net.eval()(model.preprocess(x / 255)).logits
    scores = model.scores(model.predict(x))
    if task == "detect":
        assert torch.isclose(scores[..., 4].max(), logits.softmax(2)[..., :2].max())
    else:
        large = nn.functional.interpolate(logits, (HEIGHT, WIDTH), mode="bilinear")
        assert (model.task.predictions(scores) == large.argmax(1)).float().mean() > 0.99
