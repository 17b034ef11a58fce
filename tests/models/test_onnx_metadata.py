"""Classes, tasks and labels that ONNX files state, against scikit-learn's own answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, load_models

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = np.random.default_rng(0).normal(size=(60, 3)).astype("f")
DATA = load_data(ROWS)


def exported(estimator, path, **options):
    model = pytest.importorskip("skl2onnx").to_onnx(estimator, ROWS[:1], options=options or None)
    onnx.save(model, path / "net.onnx")
    return path / "net.onnx"


def predicted(source):
    (model,) = load_models([source], DATA)
    return model, model.predict(DATA.batch(slice(None))).numpy()


def linear(path, weights, labels, *, zipmap=False):
    key = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_ints"
    make, value = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    settings = {"coefficients": weights.ravel().tolist(), "intercepts": [0.0] * 3, key: labels}
    nodes = [make("LinearClassifier", ["x"], ["label", "z"], domain="ai.onnx.ml", **settings)]
    kinds = onnx.TensorProto
    outputs = [value("label", kinds.STRING if "str" in key else kinds.INT64, [None])]
    if zipmap:
        names = {key.replace("ints", "int64s"): labels}
        nodes.append(make("ZipMap", ["z"], ["scores"], domain="ai.onnx.ml", **names))
    outputs.append(onnx.ValueInfoProto(name=nodes[-1].output[-1]))
    graph = onnx.helper.make_graph(nodes, "net", [value("x", kinds.FLOAT, [None, 3])], outputs)
    sets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=sets, ir_version=8), path / "net.onnx")
    return path / "net.onnx"


@pytest.mark.parametrize("zipmap", [False, True])
@pytest.mark.parametrize(
    ("labels", "names", "columns"),
    [
        (["pear", "apple", "fig"], ("pear", "apple", "fig"), [0, 1, 2]),
        ([2, 0, 1], (), [1, 2, 0]),
        ([7, 3, 5], ("3", "5", "7"), [1, 2, 0]),
    ],
)
def test_classes_that_are_not_sorted(labels, names, columns, zipmap, tmp_path):
    model, scores = predicted(ModelSpec(linear(tmp_path, np.eye(3), labels, zipmap=zipmap), head=1))
    assert (model.class_names, model.detected.task) == (names, "classify")
    assert_allclose(scores, ROWS[:, columns], atol=1e-6)


@pytest.mark.parametrize("zipmap", [False, True])
@pytest.mark.parametrize(
    "kind", ["linear_model.LogisticRegression", "neural_network.MLPClassifier"]
)
def test_scikit_learns_exports(kind, zipmap, tmp_path):
    module, name = kind.split(".")
    estimator = getattr(pytest.importorskip(f"sklearn.{module}"), name)(random_state=0)
    estimator.fit(ROWS, np.array(["b", "c", "a"])[ROWS.argmax(1)])
    model, scores = predicted(exported(estimator, tmp_path, zipmap=zipmap))
    assert (model.class_names, model.notes) == (("a", "b", "c"), model.notes[:1])
    assert_allclose(scores, estimator.predict_proba(ROWS), atol=1e-5)


def test_a_regressor_says_so(tmp_path):
    estimator = pytest.importorskip("sklearn.linear_model").Ridge().fit(ROWS, ROWS[:, 0])
    detected = predicted(exported(estimator, tmp_path))[0].detected
    assert (detected.task, detected.choices) == ("regress", ())


def test_the_label_settles_the_sign_of_a_margin(tmp_path):
    estimator = pytest.importorskip("sklearn.svm").SVC().fit(ROWS, (ROWS[:, 0] > 0) * 1)
    _, scores = predicted(exported(estimator, tmp_path))
    assert (scores.argmax(1) == estimator.predict(ROWS)).all()


def test_scores_that_contradict_the_label_are_refused(tmp_path):
    model = onnx.load(path := linear(tmp_path, np.eye(3), [0, 1, 2]))
    model.graph.node.append(onnx.helper.make_node("Neg", ["z"], ["costs"]))
    model.graph.output[1].name = "costs"
    onnx.save(model, path)
    with pytest.raises(ModelError, match=r"8 of 8 inputs, so the two contradict.*head=costs"):
        predicted(path)
    assert_allclose(predicted(f"{path},head=costs")[1], -ROWS, atol=1e-6)


def test_weights_behind_links_as_in_the_hub_cache(source, load, data, tmp_path):
    for folder in ("blobs", "snapshot", "plain"):
        (tmp_path / folder).mkdir()
    file = tmp_path / "plain" / "net.onnx"
    options = {"save_as_external_data": True, "location": "w", "size_threshold": 99}
    onnx.save(onnx.load(source("onnx")), file, **options)
    expected = load(file).predict(data.batch(slice(None)))
    for name, blob in [("w", "12ab"), ("net.onnx", "34cd")]:
        (tmp_path / "blobs" / blob).write_bytes(file.with_name(name).read_bytes())
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    assert load(tmp_path / "snapshot/net.onnx").predict(data.batch(slice(None))).equal(expected)
    file.with_name("w").unlink()
    file.with_name("w").symlink_to("../blobs/12ab")
    with pytest.raises(ModelError):
        load(file)
