import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.testing import assert_close

from deepxplore_py.data import load_data, units
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models import ModelSpec, Whitebox, load_models
from deepxplore_py.models.loading.factories import loaded_modules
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
    monkeypatch.setattr(pytest.importorskip("onnx2fx"), "convert", lambda model: wrong)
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


def test_a_function_may_take_tensors(tiny, load, data):
    x, net = data.batch(slice(None)), tiny.torch()
    assert_close(load(lambda batch: net(batch)).predict(x), net(units(x)))


@pytest.mark.parametrize("kind", ["ViT", "ConvNext"])
def test_hugging_face_models_bring_preprocessing_and_names(kind, load, data, tmp_path):
    hf = pytest.importorskip("transformers")
    vit = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    sizes = vit if kind == "ViT" else {"hidden_sizes": [4], "depths": [1], "num_stages": 1}
    config = getattr(hf, f"{kind}Config")(image_size=8, id2label={0: "cat", 1: "dog"}, **sizes)
    size = {"height": 8, "width": 8} if kind == "ViT" else {"shortest_edge": 8}
    processor = getattr(hf, f"{kind}ImageProcessorPil")(size=size)
    net = hf.AutoModelForImageClassification.from_config(config).eval()
    net.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    model, x = load(f"hf:{tmp_path}"), data.batch(slice(None))
    theirs = processor(list(map(Image.fromarray, data.x)), return_tensors="pt")["pixel_values"]
    assert_close(model.preprocess(units(x)), theirs, atol=0.02, rtol=0)
    assert_close(model.predict(x), net(theirs).logits, atol=0.01, rtol=0)
    assert model.class_names == ("cat", "dog")
    assert model.gradient(x, lambda r, z, neurons: neurons.scaled()[:, 0], 0)[1].any()


@pytest.mark.parametrize("module", ["own_layers", "own_parts.layers"])
def test_each_factory_imports_its_own_neighbours(module, data, tmp_path):
    for width in (2, 3):
        layers = tmp_path / f"v{width}" / f"{module.replace('.', '/')}.py"
        layers.parent.mkdir(parents=True)
        layers.write_text(f"from torch import nn\nbuild = lambda: nn.Linear(144, {width})")
        (tmp_path / f"v{width}" / "net.py").write_text(f"from {module} import build")
    models = load_models([f"{tmp_path}/v{width}/net.py:build" for width in (2, 3, 2)], data)
    assert [model.outputs for model in models] == [2, 3, 2]
    files = {loaded.__file__ for name, loaded in loaded_modules() if name == module}
    assert len(files) == 2


@pytest.mark.parametrize("add", ["insert(0, root)", "append(root)"])
def test_each_factory_imports_what_it_puts_on_the_path(add, data, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for width in (2, 3):
        (root := tmp_path / f"v{width}" / "tools").mkdir(parents=True)
        layers = f"from torch import nn\nbuild = lambda: nn.Linear(144, {width})"
        (root.parent / "own_arch.py").write_text(layers)
        script = f"import sys\nroot = {str(root.parent)!r}\nsys.path.{add}\n"
        (root / "net.py").write_text(script + "from own_arch import build")
    models = load_models([f"{tmp_path}/v{width}/tools/net.py:build" for width in (2, 3) * 2], data)
    assert [model.outputs for model in models] == [2, 3, 2, 3]


def test_a_saved_model_is_hashed_with_its_weights(source, load, tmp_path):
    folder = shutil.copytree(source("savedmodel"), tmp_path / "net")
    assert load(folder / "saved_model.pb").info == load(folder).info


def test_a_once_for_all_model_is_named_with_its_width():
    specs = [ModelSpec("net.oat", lam=0.3, width=width) for width in (None, 0.5)]
    assert [unique_names([spec]) for spec in specs] == [["net-lam0.3"], ["net-lam0.3-width0.5"]]
