import numpy as np
import pytest

from deepxplore_py.data import load_data, reconcile_labels
from deepxplore_py.errors import DataError


def labelled(*labels, **options):
    return load_data((np.zeros((len(labels), 2)), np.array(labels)), **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffsea lion\r\nfox\r\ncat\r\n\r\n"),
        ("a.txt", "n00000001 sea lion, seal\nn00000002 fox\nn00000003 Cat\n"),
        ("a.json", '["sea lion", "fox", "cat"]'),
        ("a.json", '{"2": ["n3", "cat"], "0": ["n1", "sea_lion"], "1": ["n2", "fox"]}'),
        ("a.json", '{"cat": 2, "fox": 1, "sea lion": 0}'),
        ("a.json", '{"id2label": {"0": "sea lion", "1": "fox", "2": "cat"}}'),
    ],
)
def test_a_file_of_classes_numbers_the_names(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert labelled("cat", "sea_lion", classes=tmp_path / name).y.tolist() == [2, 0]


@pytest.mark.parametrize("classes", [["dog", "cat"], "dog, cat"])
def test_classes_can_be_listed(classes):
    data = labelled("cat", "dog", classes=classes)
    assert (data.y.tolist(), data.class_names) == ([1, 0], ("dog", "cat"))


def test_numbers_can_be_renumbered():
    assert labelled(1, -1, classes="-1,1").y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "text"), [("a.json", "{"), ("a.json", '{"5": "cat"}'), ("a.txt", "dog\n\ncat")]
)
def test_a_malformed_file_of_classes_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=name):
        labelled("cat", classes=tmp_path / name)


@pytest.mark.parametrize("classes", [["cat", "dog"], ["cat", "crane", "crane"]])
def test_a_name_that_is_not_exactly_one_class_is_refused(classes):
    with pytest.raises(DataError, match="given classes: crane"):
        labelled("cat", "crane", classes=classes)


def test_guessed_labels_follow_the_models_names():
    data = reconcile_labels(labelled("cat", "tench"), 3, ["tench, Tinca tinca", "dog", "Cat"])
    assert data.y.tolist() == [2, 0]


def test_sorted_order_stands_when_every_class_is_there():
    data = reconcile_labels(labelled("dog", "cat"), 2)
    assert data.y.tolist() == [1, 0]
    assert "sorted order" in data.notes[0]


def test_guessed_labels_are_dropped_when_classes_are_missing():
    data = reconcile_labels(labelled("dog", "cat"), 10)
    assert data.y is None
    assert "--classes" in data.notes[0]


@pytest.mark.parametrize(
    ("labels", "message"), [((1, 2), "1 to 2"), ((-1, 1), "-1 to 1"), ((0.5, 1), "--task")]
)
def test_labels_that_are_not_the_models_classes_are_refused(labels, message):
    with pytest.raises(DataError, match=message):
        reconcile_labels(labelled(*labels), 2)


def test_classes_renumber_inputs_that_are_already_loaded():
    once = load_data(labelled("cat", "dog"), classes="dog,fox,cat")
    twice = load_data(once, classes="dog,fox,cat")
    for data in (once, twice):
        assert (data.y.tolist(), data.class_names) == ([2, 0], ("dog", "fox", "cat"))
        assert not data.labels_guessed


@pytest.mark.parametrize(
    ("y", "names", "classes", "expected"),
    [
        ([0, 1, 2], ["0", "1", "10", "2"], None, [0, 1, 2]),  # As a sort of folder names gives.
        ([0, 1, 1], ["cat", "dog"], "dog,cat", [1, 0, 0]),
        ([0, 1, 1], ["cat", "dog"], "Katze,Hund", [0, 1, 1]),
        ([0, 1, 2], ["crane", "cat", "crane"], None, [0, 1, 2]),
        ([-1, 1, 1], ["-1", "1"], None, [0, 1, 1]),
        (["cat", "dog", "dog"], ["dog", "cat"], None, [1, 0, 0]),
    ],
)
def test_an_archives_numbers_index_its_class_names(tmp_path, y, names, classes, expected):
    np.savez(tmp_path / "a.npz", x=np.zeros((3, 2)), y=y, class_names=names)
    assert load_data(tmp_path / "a.npz", classes=classes).y.tolist() == expected
