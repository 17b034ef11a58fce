import io
from contextlib import redirect_stderr

import numpy as np
import pytest
from PIL import Image

from deepxplore_py import demo, load_data, retrain
from deepxplore_py.errors import DataError


def fill(root, folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(root / folder / "a.png")


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("train/{}", "test/{}", []),
        ("zip/Training/{}", "zip/Testing/{}", ["zip/valid/3"]),
        ("train/{}", "val/{}", ["unlabelled"]),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", ["seg_pred/seg_pred"]),
        ("training_set/{}", "test_set/{}", []),
        ("{}/train", "{}/test", []),
    ],
)
def test_training_and_test_folders_are_never_merged(tmp_path, train, test, others):
    fill(tmp_path, [*(form.format(label) for form in (train, test) for label in (3, 5)), *others])
    for form, options in ((train, {"split": "train"}), (test, {})):
        data = load_data(tmp_path, **options)
        assert data.files == tuple(f"{form.format(label)}/a.png" for label in (3, 5))
        assert data.y.tolist() == [3, 5]
        assert data.has_test_split == bool(options)
        assert data.notes[0].startswith("Only the 2")


@pytest.mark.parametrize("classes", [["bus", "train"], ["bullet_train", "test_tube"]])
def test_a_class_may_be_called_train(tmp_path, classes):
    fill(tmp_path / "flat", classes)
    fill(tmp_path / "split", [f"{split}/{name}" for split in ("train", "test") for name in classes])
    for folder in ("flat", "split"):
        assert load_data(tmp_path / folder).class_names == tuple(classes)


def test_test_and_validation_images_are_no_training_data(tmp_path):
    fill(tmp_path, ["test/1", "val/1"])
    with pytest.raises(DataError, match="none for training"):
        load_data(tmp_path, split="train")


@pytest.mark.parametrize(
    ("x", "y"), [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}_X", "{}_y")]
)
@pytest.mark.parametrize("other", ["test", "val"])
def test_the_arrays_of_an_archive_are_chosen_by_split(tmp_path, x, y, other):
    arrays = {}
    for number, split in enumerate((other, "train")):
        arrays |= {x.format(split): np.full((2, 3), number), y.format(split): np.full(2, number)}
    np.savez(tmp_path / "a.npz", **arrays)
    for number, split in enumerate(("test", "train")):
        data = load_data(tmp_path / "a.npz", split=split)
        assert {*data.x.ravel(), *data.y, data.has_test_split} == {number}


def test_retrain_calls_only_unseen_data_held_out(tmp_path):
    digits = demo.digits().spread(90)
    x, y, path = digits.x, digits.y, tmp_path / "a.npz"
    np.savez(path, x_train=x[::2], y_train=y[::2], x_test=x[1::6], y_test=y[1::6])
    options = {"constraints": "lighting", "rounds": 1, "epochs": 1, "num_seeds": 4}
    own = retrain([demo.lenet1()], path, out=tmp_path / "own", **options)
    assert "15 held-out samples" in str(own)
    aside = retrain([demo.lenet1()], digits, out=tmp_path / "aside", **options)
    assert "held-out" not in str(aside)
    assert (aside.holdout, aside.held_out) == (9, False)


def test_a_terminal_sees_a_folder_being_read(tmp_path):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    fill(tmp_path, "abc")
    with redirect_stderr(Terminal()) as terminal:
        load_data(tmp_path, size=4)
    assert all(f"{done}/3" in terminal.getvalue() for done in range(4))
