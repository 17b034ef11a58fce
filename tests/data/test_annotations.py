"""Photos of mixed sizes with boxes and masks, from folders and back to them."""

import json

import numpy as np
import pytest
from PIL import Image

from deepxplore_py import (
    DeepXploreError,
    ModelSpec,
    augment,
    compare,
    generate,
    load_data,
    measure_coverage,
)
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.workflows.assertion import check
from tests.tasks.scenes import Blocks, Colours

SIZES = [(40, 80), (96, 48), (64, 64)]


@pytest.fixture
def root(tmp_path):
    """Each photo's top right quarter is green. That is class 1 as a box, and 2 in a mask."""
    for folder in ("images", "labels", "masks"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for number, (height, width) in enumerate(SIZES):
        x = np.full((height, width, 3), 50, np.uint8)
        x[: height // 2, width // 2 :, 1] = 250
        Image.fromarray(x).save(tmp_path / f"data/images/{number}.png")
        mask = 2 * (x[..., 1] > 100).astype(np.uint8)
        Image.fromarray(mask).save(tmp_path / f"data/masks/{number}.png")
        (tmp_path / f"data/labels/{number}.txt").write_text("1 0.75 0.25 0.5 0.5\n")
    return tmp_path / "data"


def prepared(net, source, *, fit="stretch", **reading):
    return prepare([ModelSpec(net, size=32, fit=fit)], load_data(source, **reading), check=False)[1]


def green_box(picture):
    rows, columns = np.nonzero(picture[..., 1] > 180)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / len(picture)


def as_coco(root, ids=(3, 7, 9)):
    for file in (root / "labels").iterdir():
        file.unlink()
    boxes = [[width / 2, 0, width / 2, height / 2] for height, width in SIZES]
    content = {
        "images": [{"id": 10 + n, "file_name": f"{n}.png"} for n in range(3)],
        "annotations": [
            {"image_id": 10 + n, "category_id": ids[1], "bbox": box, "iscrowd": crowd}
            for n, box in enumerate(boxes)
            for crowd in (0, 1)
        ],
        "categories": [{"id": n, "name": name} for n, name in zip(ids, "rgb", strict=True)],
    }
    (root / "instances.json").write_text(json.dumps(content))


@pytest.mark.parametrize("form", ["yolo", "coco"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize(("folder", "size"), [(".", None), ("images", 48)])
def test_photos_stay_whole_and_their_boxes_lie_on_their_objects(root, form, fit, folder, size):
    if form == "coco":
        as_coco(root)
    data = prepared(Blocks(), root / folder, fit=fit, size=size)
    assert data.x.shape == (3, size or 32, size or 32, 3)
    assert (data.x[0, 0] == 114).all() == (fit == "letterbox")
    assert not any("cropped" in note for note in data.notes)
    for picture, rows in zip(data.x, data.y, strict=True):
        assert rows[0, :4] == pytest.approx(green_box(picture), abs=1e-6)
        assert rows[:2, 5].tolist() == [1, -1]


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
def test_masks_follow_their_photos(root, fit):
    data = prepared(Colours(), root, fit=fit)
    assert ((data.y == 2) == (data.x[..., 1] > 180)).all()
    assert ((data.y == -1) == (data.x == 114).all(3)).all()


def test_classes_go_by_name_where_both_sides_have_names(root):
    as_coco(root)
    assert prepared(Blocks(), root, classes="g,b,r").y[0, 0, 5] == 0
    other = prepared(Blocks(), root, classes="cat,dog,hen")
    assert other.y is None
    assert "names other classes" in other.notes[-1]


def test_labels_of_other_classes_are_not_used(root):
    (root / "labels/0.txt").write_text("7 0.5 0.5 0.2 0.2")
    Image.fromarray(np.full(SIZES[0], 9, np.uint8)).save(root / "masks/0.png")
    for net in (Blocks(), Colours()):
        data = prepared(net, root)
        assert data.y is None
        assert data.notes[-1].startswith("Labels are not used")


@pytest.mark.parametrize(
    "line", ["1 30 10 20 20", "cat 0.5 0.5 0.1 0.1", "1 0.5 0.5 0.1", "1 nan 0 0 0", "-1 0 0 0 0"]
)
def test_a_bad_line_is_named(root, line):
    (root / "labels/1.txt").write_text(f"\n{line}\n")
    with pytest.raises(DeepXploreError, match=r"Line 2 of .*1\.txt is not a YOLO label"):
        prepared(Blocks(), root)


def test_a_mask_of_another_size_is_refused(root):
    Image.new("L", (5, 5)).save(root / "masks/1.png")
    with pytest.raises(DeepXploreError, match="is 5x5, and its photo 96x48"):
        prepared(Colours(), root)


@pytest.mark.parametrize(("net", "form"), [(Blocks, None), (Blocks, "coco"), (Colours, None)])
@pytest.mark.parametrize("name", ["set", "set.npz"])
@pytest.mark.parametrize("labelled", [True, False])
def test_what_augment_writes_is_read_back(root, tmp_path, net, form, name, labelled):
    expected = prepared(net(), root)
    seeds = root if labelled else expected.x
    models = [ModelSpec(each, size=32, fit="stretch") for each in (net(), net(8))]
    run = generate(models, seeds, constraints="lighting", out=tmp_path / "run")
    augment(run, out=tmp_path / name, format=None if "." in name else form)
    again = prepared(net(), tmp_path / name)
    assert (again.x == np.stack([run.input(finding) for finding in run.findings])).all()
    np.testing.assert_allclose(again.y, expected.y, atol=1e-5)


@pytest.mark.parametrize("net", [Blocks, Colours])
def test_compare_finds_the_model_that_glare_blinds(root, tmp_path, net):
    for number in range(3, 24):
        for file in ("images/{}.png", "masks/{}.png", "labels/{}.txt"):
            (root / file.format(number)).write_bytes((root / file.format(number % 3)).read_bytes())
    models = [ModelSpec(each, size=32, fit="stretch") for each in (net(), net(8))]
    result = compare(
        *models, root, constraints="lighting", relation="version", out=tmp_path / "run"
    )
    assert result.verdict == "worse"
    assert result.slices[0].regressions == 0
    assert result.examples


def test_coverage_and_the_pytest_check_take_photos_of_mixed_sizes(root, tmp_path):
    models = [ModelSpec(each, size=32, fit="stretch") for each in (Blocks(), Blocks(8))]
    assert measure_coverage(models, root).inputs == 3
    options = {"constraints": "lighting", "device": "cpu"}
    for turn in range(2):
        outcome = check(
            models,
            root,
            out=tmp_path / f"run{turn}",
            stored_in=tmp_path / "corpus",
            max_rate=0,
            allow_natural=False,
            options=options,
        )
        assert not outcome.passed
        assert len(outcome.stored) == 3 * turn
        assert "misses an object" in outcome.explanation()
