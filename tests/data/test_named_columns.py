"""Models that take a table's columns by name, against what scikit-learn itself answers."""

import numpy as np
import pandas
import pytest
import torch

from deepxplore_py import augment, generate, load_data, load_models, open_run, replay
from deepxplore_py.errors import ModelError

pytest.importorskip("sklearn")
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    rows = zip(rng.choice(["Bern", "Oslo", "?"], 90), rng.integers(9, size=90), strict=True)
    lines = [
        f"{i}, {town}, {n}, {rng.normal():.3f}, {1 + (n > 6 or town == 'Oslo')}\n"
        for i, (town, n) in enumerate(rows)
    ]
    (tmp_path / "t.csv").write_text("id, home-town, n, ratio, label\n" + "".join(lines))
    return tmp_path / "t.csv"


def trained(path, **reading):
    """With its columns in another order than the file's, and an id that it drops."""
    x = pandas.read_csv(path, **reading)
    y, x = x.iloc[:, -1], x.iloc[:, -2::-1]
    ratio, n, town, _ = x.columns
    encoder = make_column_transformer((OneHotEncoder(), [town]), (StandardScaler(), [n, ratio]))
    return make_pipeline(encoder, LogisticRegression()).fit(x, y), x


def answers(model, source):
    data = load_data(source)
    (loaded,) = load_models([model], data)
    return loaded.predict(data.batch(slice(None))).numpy()


READINGS = [{}, {"skipinitialspace": True}, {"skipinitialspace": True, "na_values": "?"}]


@pytest.mark.parametrize("reading", READINGS, ids=str)
def test_a_pipeline_gets_the_frame_that_it_was_trained_on(path, reading):
    pipeline, x = trained(path, **reading)
    for model in (pipeline, pipeline.predict_proba):
        np.testing.assert_allclose(answers(model, path), pipeline.predict_proba(x), atol=1e-6)


@pytest.mark.parametrize("reading", READINGS, ids=str)
def test_an_export_gets_an_input_for_each_column(path, reading):
    pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx")
    pipeline, x = trained(path, **reading)
    sample = x.dropna().iloc[:1, :3].astype({x.columns[0]: "float32"})
    path.with_suffix(".onnx").write_bytes(skl2onnx.to_onnx(pipeline, sample).SerializeToString())
    expected = pipeline.predict_proba(x)
    np.testing.assert_allclose(answers(path.with_suffix(".onnx"), path), expected, atol=1e-5)
    with pytest.raises(ModelError, match=r"lacks: +ratio"):
        answers(path.with_suffix(".onnx"), x.iloc[:, 1:])


def test_a_column_that_a_pipeline_needs_is_named(path):
    pipeline, x = trained(path, skipinitialspace=True)
    with pytest.raises(ModelError, match="lacks: ratio"):
        answers(pipeline, x.rename(columns={"ratio": "share"}))


def test_a_function_gets_a_frame_only_if_it_needs_one(path):
    def by_name(frame):
        return np.eye(2)[(frame.loc[:, "n"] > 4).to_numpy(int)]

    x = pandas.read_csv(path, skipinitialspace=True)
    for source in (x, x[["ratio", "n"]]):
        assert answers(by_name, source).argmax(1).tolist() == (x["n"] > 4).tolist()
    with pytest.raises(ModelError, match="does not take the text in home-town"):
        answers(lambda rows: np.asarray(rows, float)[:, :2], x)


def test_a_network_is_never_given_the_codes_of_text(path):
    with pytest.raises(ModelError, match="does not take the text in home-town"):
        answers(torch.nn.Linear(3, 2), path)


@pytest.mark.parametrize(
    ("estimator", "y", "task", "names"),
    [
        (LogisticRegression(), [0, 1, 2, 0], "classify", ()),
        (LogisticRegression(), [-1.0, 1, 5, 1], "classify", ("-1", "1", "5")),
        (LogisticRegression(), list("baab"), "classify", ("a", "b")),
        (LinearRegression(), [0, 1, 0, 1], "regress", ()),
        (OneVsRestClassifier(LogisticRegression()), 1 - np.eye(4, dtype=int), "multilabel", ()),
    ],
)
def test_an_estimator_says_what_its_outputs_mean(estimator, y, task, names):
    x = np.eye(4)
    (model,) = load_models([estimator.fit(x, y)], load_data(x))
    assert (model.task.name, model.class_names) == (task, names)


def test_a_run_keeps_categories_and_gaps_from_search_to_training_set(path, tmp_path):
    x = pandas.read_csv(path, skipinitialspace=True, na_values="?")
    x.loc[::4, "ratio"] = np.nan

    def sound(rows):
        return np.eye(2)[(rows["home-town"] == "Oslo").to_numpy(int)]

    def faulty(rows):
        wrong = ((rows["home-town"] == "Bern") & (rows["n"] == 0)).to_numpy()[:, None]
        return np.where(wrong, 1 - sound(rows), sound(rows))

    generate([sound, faulty], x.iloc[:20, :-1], out=tmp_path / "run")
    run = open_run(tmp_path / "run")
    changes = [change for finding in run.findings for change in finding.change["features"]]
    assert {"name": "home-town", "from": "Oslo", "to": "Bern"} in changes
    assert "Oslo -" in (run.path / "report.html").read_text()
    assert len(replay(run, [sound, faulty]).failing) == len(run.findings)
    augment(run, out=tmp_path / "more.npz")
    more = load_data(tmp_path / "more.npz")
    found = more.space.frame(more.x)
    assert set(zip(found["home-town"], found["n"], strict=True)) == {("Bern", 0)}
    assert found["ratio"].isna().any()
