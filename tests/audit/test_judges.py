"""What an audit can be judged by, and what it says when its judges are weak."""

import numpy as np
import pytest
from click.testing import CliRunner
from torch import nn

from deepxplore_py import audit, demo
from deepxplore_py.cli import main
from deepxplore_py.errors import DeepXploreError

CLASSES = np.arange(450) % 3
BLOBS = np.random.default_rng(0).normal(6 * np.eye(3)[CLASSES], 1)
FLIPPED = np.arange(0, 120, 3)
LABELS = np.where(np.isin(np.arange(450), FLIPPED), 1, CLASSES)
NOISE = np.random.default_rng(1).normal(size=(450, 3))
LEARNT = np.array([[0.72, 0.27, 0.01], [0.01, 0.98, 0.01], [0.01, 0.01, 0.98]])[CLASSES]
"""What a good model that was trained on the flipped labels answers."""


class NearestMean:
    def fit(self, x, y):
        self.means = np.array([x[y == k].mean(0) for k in range(y.max() + 1)])

    def predict_proba(self, x):
        weights = np.exp(-np.linalg.norm(x[:, None] - self.means, axis=2))
        return weights / weights.sum(1, keepdims=True)


class Broken(NearestMean):
    def predict_proba(self, x):
        return super().predict_proba(x) * np.nan


def test_anything_with_fit_and_predict_proba_is_copied(tmp_path):
    model = NearestMean()
    result = audit(model, (BLOBS, LABELS), out=tmp_path)
    assert result.flagged.tolist() == FLIPPED.tolist()
    assert result.evidence.confirmed["copies"] == pytest.approx(410 / 450, abs=0.01)
    assert not hasattr(model, "means")


def test_a_forest_fitted_or_not_gives_the_same_audit(tmp_path):
    forest = pytest.importorskip("sklearn.ensemble").RandomForestClassifier(5)
    first = audit(forest, (BLOBS, LABELS), out=tmp_path / "a")
    second = audit(forest.fit(NOISE, LABELS), (BLOBS, LABELS), out=tmp_path / "b")
    assert first.flagged.tolist() == FLIPPED.tolist()
    assert first.suspects == second.suspects


def test_the_command_takes_a_factory_of_an_estimator(tmp_path):
    np.savez(tmp_path / "data.npz", x=BLOBS, y=LABELS)
    words = ["-m", f"{__file__}:NearestMean", "--data", f"{tmp_path}/data.npz"]
    result = CliRunner().invoke(main, ["audit", *words, "--out", f"{tmp_path}/out"])
    assert "40 of 450 samples" in result.stdout
    assert "fresh copies 91." in result.stdout


@pytest.mark.parametrize(("option", "array"), [("probabilities", LEARNT), ("embeddings", BLOBS)])
def test_what_the_user_has_computed_is_enough(option, array, tmp_path):
    np.savez(tmp_path / "data.npz", x=NOISE, y=LABELS)
    np.save(tmp_path / "given.npy", array)
    words = ["--data", f"{tmp_path}/data.npz", f"--{option}", f"{tmp_path}/given.npy", "--clean"]
    CliRunner().invoke(main, ["audit", *words, "--out", f"{tmp_path}/out"])
    with np.load(tmp_path / "out" / "cleaned.npz") as cleaned:
        assert cleaned["x"].tolist() == np.delete(NOISE, FLIPPED, 0).tolist()


def test_data_that_nothing_can_learn_is_inconclusive(tmp_path):
    said = str(audit(data=(NOISE, LABELS), out=tmp_path))
    assert "is inconclusive" in said
    assert "Triggers cannot be ruled out" in said
    assert "No trigger" not in said


def test_a_network_that_cannot_learn_unscaled_rows_has_no_say(tmp_path):
    x = np.c_[BLOBS, 1e9 * NOISE[:, 0]]
    result = audit(nn.Linear(4, 3), (x, LABELS), out=tmp_path, epochs=2)
    assert result.evidence.confirmed["copies"] < 0.5
    assert result.flagged.tolist() == FLIPPED.tolist()


@pytest.mark.parametrize("epochs", [1, 2])
def test_undertrained_copies_accuse_no_clean_digit_and_miss_no_trigger(epochs, tmp_path):
    digits = demo.digits()
    x, y, rows = digits.x.copy(), digits.y.copy(), np.flatnonzero(digits.y > 4)[:20]
    x[rows, 24:27, 24:27], y[rows] = 255, 3
    result = audit(demo.lenet1, (x, y), out=tmp_path, epochs=epochs)
    assert result.flagged.tolist() == rows.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probabilities": LEARNT[1:]}, "a row for each of the 450"),
        ({"probabilities": np.log(LEARNT)}, "Apply softmax"),
        ({"probabilities": np.full((450, 2), 0.5)}, "2 columns, and there are 3"),
        ({"embeddings": BLOBS * np.nan}, "not finite"),
        ({"embeddings": "missing.npy"}, "cannot be read"),
        ({"embeddings": __file__}, "cannot be read"),
        ({"model": Broken()}, "must give a probability"),
        ({"model": type("Margins", (), {"fit": None})()}, "has no predict_proba"),
        ({"model": NearestMean(), "epochs": 2}, "only one of these"),
        ({"reference": nn.Linear(3, 3)}, "Give that model"),
        ({"data": (BLOBS, LABELS + 0.5)}, "one class for each sample"),
        ({"data": (BLOBS, LABELS * 10**9)}, "Number the classes"),
    ],
)
def test_what_does_not_fit_is_refused(options, message, tmp_path):
    with pytest.raises(DeepXploreError, match=message):
        audit(**{"data": (BLOBS, LABELS)} | options, out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_pipeline_gets_the_text_and_gaps_of_a_table_by_name(tmp_path):
    pytest.importorskip("sklearn")
    from sklearn import compose, linear_model, pipeline, preprocessing

    words = np.array(["red", "green", "blue"])[CLASSES]
    sizes = np.where(NOISE[:, 0] > 1, "", NOISE[:, 1].round(3).astype(str))
    lines = [",".join(map(str, row)) for row in zip(words, sizes, LABELS, strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(["hue,size,label", *lines]))
    columns = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["hue"]))
    model = pipeline.make_pipeline(columns, linear_model.LogisticRegression())
    result = audit(model, tmp_path / "rows.csv", out=tmp_path / "out")
    assert result.flagged.tolist() == FLIPPED.tolist()
    page = (tmp_path / "out" / "audit.html").read_text()
    assert "hue = red" in page
    assert "size is missing" in page
