import csv
import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from deepxplore_py.errors import DataError, RunError
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import BoundaryTracker


@pytest.fixture
def digits():
    rng = np.random.default_rng(0)
    return rng.integers(100, 156, (40, 4, 4, 1), np.uint8), np.arange(40) % 2


def test_records_match_a_linear_models_exact_margins(digits):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2, bias=False))
    x, y = digits
    tracker = BoundaryTracker(digits, (x[:20], y[:20]), samples=160, mean=0.5, std=0.25)
    records = tracker.record(network)
    slope = (network[1].weight[1] - network[1].weight[0]).detach().numpy()
    lead = (x.reshape(40, 16) / 255 - 0.5) @ slope
    assert len(records) == 8
    for record in records:
        size = {"train": 40, "test": 20}[record.split]
        correct = ((lead > 0) == y)[:size]
        exact = abs(lead[:size]) / np.linalg.norm(slope, {"l2": 2, "linf": 1}[record.norm])
        exact = exact[correct == (record.group == "correct")]
        assert (record.count, record.unreached, record.accuracy) == (len(exact), 0, correct.mean())
        assert record.mean == pytest.approx(exact.mean(), rel=0.02)
        error = exact.std(ddof=1) / math.sqrt(len(exact))
        assert record.standard_error == pytest.approx(error, rel=0.02)


def test_tracking_leaves_training_unchanged(digits):
    x, y = torch.from_numpy(digits[0]).permute(0, 3, 1, 2), torch.from_numpy(digits[1])

    def train(track):
        torch.manual_seed(0)
        layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten()]
        network = nn.Sequential(*layers, nn.Linear(16, 2))
        fit(network, x, y, Recipe(epochs=3), after_epoch=lambda _: track(network.train()))
        return network.state_dict()

    tracker = BoundaryTracker(digits, digits)
    torch.testing.assert_close(train(tracker.record), train(lambda _: None), rtol=0, atol=0)
    assert [record.epoch for record in tracker.records[::8]] == [1, 2, 3]
    assert len({record.mean for record in tracker.records[::8]}) == 3


def test_a_model_without_a_boundary_is_not_given_a_margin(digits):
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    network[1].bias.data = torch.tensor([100.0, 0.0])
    record = BoundaryTracker(digits, digits).record(network)[0]
    assert (record.count, record.unreached) == (0, 16) and math.isnan(record.mean)


def test_files_survive_a_crash_and_are_never_overwritten(digits, tmp_path):
    pytest.importorskip("matplotlib")
    with pytest.raises(KeyError), BoundaryTracker(digits, digits, out=tmp_path / "new") as tracker:
        tracker.record(nn.Sequential(nn.Flatten(), nn.Linear(16, 2)), epoch=0)
        raise KeyError
    with pytest.raises(RunError, match="already holds"):
        BoundaryTracker(digits, digits, out=tmp_path / "new")
    rows = list(csv.DictReader((tmp_path / "new/margins.csv").read_text().splitlines()))
    assert [float(row["mean"]) for row in rows] == [record.mean for record in tracker.records]
    assert Image.open(tmp_path / "new/margins.png").format == "PNG"


def test_inputs_need_labels(digits):
    with pytest.raises(DataError, match="test inputs have no labels"):
        BoundaryTracker(digits, digits[0])


def test_the_keras_callback_follows_training_and_leaves_it_unchanged(digits):
    keras = pytest.importorskip("keras")

    def train(callbacks):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Flatten(), keras.layers.Dropout(0.2)]
        model = keras.Sequential(
            [keras.Input((4, 4, 1)), *layers, keras.layers.Dense(2, "softmax")]
        )
        model.compile("adam", "sparse_categorical_crossentropy")
        model.fit(digits[0] / 255, digits[1], epochs=2, verbose=0, callbacks=callbacks)
        return model

    tracker = BoundaryTracker(digits, digits)
    tracked, untracked = train([tracker.keras_callback()]), train([])
    np.testing.assert_array_equal(tracked.get_weights()[0], untracked.get_weights()[0])
    assert tracker.records[8:] == BoundaryTracker(digits, digits).record(untracked, epoch=2)
    assert tracker.records[0].mean != tracker.records[8].mean


def test_one_file_with_both_splits_gives_each_its_own(digits, tmp_path):
    (x, y), file = digits, tmp_path / "both.npz"
    np.savez(file, x_train=x[:30], y_train=y[:30], x_test=x[30:], y_test=y[30:])
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    apart = BoundaryTracker((x[:30], y[:30]), (x[30:], y[30:])).record(network)
    records = BoundaryTracker(file, file).record(network)
    assert [r.count + r.unreached for r in records] == [r.count + r.unreached for r in apart]


def test_a_test_set_that_lacks_a_class_is_numbered_as_the_training_set(digits):
    x, names = digits[0], np.array(["cat", "dog"])[digits[1]]
    dogs = x[1::2], names[1::2]
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    network[1].bias.data = torch.tensor([0.0, 100.0])
    records = BoundaryTracker((x, names), dogs).record(network)
    assert {r.split: r.accuracy for r in records} == {"train": 0.5, "test": 1}
    with pytest.raises(DataError, match=r"train inputs.*names 1 class"):
        BoundaryTracker(dogs, dogs).record(network)
