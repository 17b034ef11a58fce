import shutil
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torch import nn
from torch.testing import assert_close

from deepxplore_py.data import load_data, units
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models import ModelSpec, Whitebox, load_models
from deepxplore_py.models.loading.names import unique_names
from deepxplore_py.spaces import Preprocess


@given(
    mean=st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=3),
    size=st.tuples(st.integers(1, 999), st.integers(1, 999)),
    path=st.sampled_from(["a b.h5", "a,b.onnx", "net.py:build", "pkg.nets:Net", "hf:org/net"]),
)
def test_a_spec_survives_as_text(mean, size, path):
    spec = ModelSpec(path, mean=mean, size=size, weights="w, 2.pt")
    assert ModelSpec.parse(str(spec)) == spec


def test_a_path_may_look_like_options(tmp_path):
    path = tmp_path / "lr=1,size=3.pt"
    path.touch()
    assert ModelSpec.parse(f"{path},weights={path},range=2") == ModelSpec(
        path, weights=path, range=2
    )


def test_a_table_reads_paths_from_its_folder(tmp_path):
    spec = ModelSpec.from_table({"source": "n.py:f", "weights": "w.pt", "size": 8}, tmp_path)
    assert spec == ModelSpec.parse(f"{tmp_path}/n.py:f,weights={tmp_path}/w.pt,size=8x8")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("rnage=1", "mean range"),
        ("std=0", "positive"),
        ("range=nan", "255"),
        ("size=1,size=2", "twice"),
        ("like=net.onnx", "hf:"),
    ],
)
def test_bad_options(option, message):
    with pytest.raises(UsageError, match=message):
        ModelSpec.parse(f"net.h5,{option}")


def test_preprocessing_options(load, data):
    spec = ModelSpec(nn.Flatten(), range=255, mean="1/2/3", std=2, channels="bgr", layout="nhwc")
    expected = (data.x[..., ::-1] - np.array([1, 2, 3])) / 2
    assert np.array_equal(load(spec).predict(data.batch(slice(None))), expected.reshape(11, -1))


@pytest.mark.parametrize("size", [(3, 5), (13, 9)])
def test_resizes_as_pillow_does(size, data):
    expected = Image.fromarray(data.x[0]).resize(size[::-1], Image.Resampling.BILINEAR)
    ours = Preprocess(size=size)(units(data.batch(slice(1))))
    assert_close(
        ours, units(torch.tensor(np.array(expected)[None]).movedim(-1, 1)), atol=1.01 / 255, rtol=0
    )


@given(
    shape=st.tuples(st.integers(4, 40), st.integers(4, 40)),
    size=st.tuples(st.integers(3, 30), st.integers(3, 30)),
    fit=st.sampled_from(["stretch", "cover", "letterbox"]),
    resample=st.sampled_from(["bilinear", "bicubic", "nearest"]),
)
def test_fits_and_crops_as_pillow_does(shape, size, fit, resample):
    # No overshoot is clipped, which would depend on the axis that is resized first.
    pixels = np.random.default_rng(0).integers(50, 206, (*shape, 3), dtype=np.uint8)
    image, box, method = Image.fromarray(pixels), size[::-1], Image.Resampling[resample.upper()]
    if fit == "letterbox":
        assume(min(size[0] * shape[1] / shape[0], size[1] * shape[0] / shape[1]) > 0.5)
        inner, image = ImageOps.contain(image, box, method), Image.new("RGB", box, (114,) * 3)
        image.paste(inner, ((box[0] - inner.width) // 2, (box[1] - inner.height) // 2))
    elif fit == "cover":
        scale = max(map(Fraction, box, image.size))
        image = image.resize([int(side * scale) for side in image.size], method)
    else:
        image = image.resize(box, method)
    for crop in (None, (size[0] - 1, size[1] - 2)):
        height, width = crop or size
        left, top = (image.width - width) // 2, (image.height - height) // 2
        expected = np.array(image.crop((left, top, left + width, top + height)))
        preprocess = Preprocess(size=size, fit=fit, crop=crop, resample=resample, layout="nhwc")
        ours = preprocess(units(torch.tensor(pixels).permute(2, 0, 1)[None]))[0]
        assert np.abs(255 * ours.numpy() - expected).max() < 1.3


def test_a_size_with_a_crop_scales_the_shorter_side():
    preprocess = Preprocess().with_options(ModelSpec.parse("a.onnx,size=256,crop=224").options)
    assert preprocess.geometry(375, 500) == ((256, 341), (224, 224))


def test_layouts_are_found_and_misfits_get_a_remedy(load, data):
    gray = load_data(data.x[..., :1])
    assert load(nn.Linear(48, 2), gray).preprocess.shape == (48,)
    assert load(nn.Sequential(nn.Linear(3, 1), nn.Flatten())).preprocess.layout == "nhwc"
    assert load(nn.Conv2d(3, 2, (6, 8)), gray).preprocess.channels == "rgb"
    with pytest.raises(ModelError, match="channels=gray"):
        load(nn.Conv2d(1, 2, (6, 8)))
    with pytest.raises(ModelError, match="size=32x32"):
        load(nn.Conv2d(3, 2, 32))


def test_names_are_short_and_unique(source, data):
    sources = [source("pt2"), source("pt2"), nn.Flatten(), ModelSpec(nn.Flatten(), name="new")]
    models = load_models(sources, data)
    assert [model.name for model in models] == ["pt2", "pt2-2", "Flatten", "new"]
    assert [model.name for model in load_models(models[3:] * 2, data)] == ["new", "new-2"]
    assert models[3].name == "new"


@pytest.mark.parametrize("form", ["script", "pt2", "onnx", "keras", "h5", "tflite"])
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"<html>"])
def test_damaged_files(form, damage, source, load, tmp_path):
    path = tmp_path / source(form).name
    path.write_bytes(damage(source(form).read_bytes()))
    with pytest.raises(ModelError, match=r"empty|damaged|is whole"):
        load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("missing.onnx", "does not exist"),
        ("~missing.onnx", "does not exist"),
        ("net.py", "net.py:build"),
        ("net.py:biuld", "It has: build, number"),
        ("net.py:build", "ZeroDivisionError"),
        ("net.py:number", "type int"),
        ("best.pt", "net.py:build,weights="),
    ],
)
def test_wrong_sources(text, message, load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text("build = lambda: 1 / 0\nnumber = lambda: 1")
    torch.save({"weight": torch.ones(1)}, "best.pt")
    with pytest.raises(ModelError, match=message):
        load(text)


def test_a_pickle_is_never_run(tiny, load, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for suffix in (".pt", ".pkl", ".onnx", ".h5", ".keras", ".tflite"):
        torch.save(Marker(), path := tmp_path / f"net{suffix}")
        for spec in (path, ModelSpec(tiny.torch(), weights=path)):
            with pytest.raises((ModelError, UsageError)):
                load(spec)
    assert not (tmp_path / "ran").exists()


def test_onnx_weights_may_lie_beside_the_file_but_not_outside(source, load, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(source("onnx"))
    onnx.save(
        model, tmp_path / "a.onnx", save_as_external_data=True, location="w", size_threshold=99
    )
    assert isinstance(load(tmp_path / "a.onnx"), Whitebox)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "../w" if entry.key == "location" else entry.value
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "b.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside"):
        load(tmp_path / "inner" / "b.onnx")


def test_onnx_weights_past_the_limit_are_refused_unread(source, load, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(source("onnx"))
    weights = model.graph.initializer.add(name="w", dims=[2**30], data_type=onnx.TensorProto.FLOAT)
    weights.data_location = weights.EXTERNAL
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=r"4\.0 GiB; the limit"):
        load(tmp_path / "net.onnx")


def test_a_wrong_onnx_conversion_is_not_used(source, load, monkeypatch):
    wrong = nn.Sequential(nn.Flatten(), nn.Linear(144, 5))
    pytest.importorskip("onnx2fx")
    monkeypatch.setattr("deepxplore_py.models.backends.onnx.runtime.to_torch", lambda *_: wrong)
    model = load(source("onnx"))
    assert not isinstance(model, Whitebox)
    assert "does not answer as onnxruntime" in model.notes[0]


def test_a_missing_extra_gives_its_pip_command(load, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    (tmp_path / "net.tflite").write_text("model")
    with pytest.raises(UsageError, match=r"pip install '\.\[tflite\]'"):
        load(tmp_path / "net.tflite")


def test_scikit_learn(load):
    linear = pytest.importorskip("sklearn.linear_model")
    rows = np.random.default_rng(0).normal(size=(30, 3))
    table, fitted = load_data(rows), linear.LogisticRegression().fit(rows, rows.argmax(1))
    for source in (fitted, fitted.predict_proba):
        model = load(source, table)
        assert (model.name, model.kind) == ("LogisticRegression", "probabilities")
        assert np.allclose(model.predict(table.batch(slice(None))), fitted.predict_proba(rows))
    with pytest.raises(ModelError, match="predict_proba"):
        load(fitted.predict, table)


def test_an_estimator_without_probabilities_gives_its_margins(load):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    fitted = pytest.importorskip("sklearn.linear_model").RidgeClassifier().fit(rows, rows.argmax(1))
    outputs = load(fitted, table := load_data(rows)).predict(table.batch(slice(None)))
    assert np.allclose(outputs, fitted.decision_function(rows))


def test_a_function_may_take_tensors(tiny, load, data):
    x, net = data.batch(slice(None)), tiny.torch()
    assert_close(load(lambda batch: net(batch)).predict(x), net(units(x)))


def test_a_saved_model_is_hashed_with_its_weights(source, load, tmp_path):
    folder = shutil.copytree(source("savedmodel"), tmp_path / "net")
    assert load(folder / "saved_model.pb").info == load(folder).info


def test_a_once_for_all_model_is_named_with_its_width():
    specs = [ModelSpec("net.oat", lam=0.3, width=width) for width in (None, 0.5)]
    assert [unique_names([spec]) for spec in specs] == [["net-lam0.3"], ["net-lam0.3-width0.5"]]
