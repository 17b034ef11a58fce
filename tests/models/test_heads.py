"""Outputs keep their names and their order in every form."""

import collections

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, load_models

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = np.random.default_rng(0).normal(size=(9, 3))
Pair = collections.namedtuple("Pair", ["twice", "once"])


def answers(source, head):
    data = load_data(ROWS)
    (model,) = load_models([ModelSpec(source, head=head)], data, task="regress")
    return model.predict(data.batch(slice(None)))


class Tuple(nn.Module):
    def forward(self, x):
        return 2 * x, x + 0


class Named(nn.Module):
    def forward(self, x):
        return Pair(2 * x, x + 0)


class Keyed(nn.Module):
    def forward(self, x):
        return {"twice": 2 * x, "once": x + 0}


def written(module, form, path):
    example = (torch.zeros(2, 3),)
    if form == "script":
        torch.jit.script(module).save(path)
    elif form == "pt2":
        torch.export.save(torch.export.export(module, example), path)
    elif form == "onnx":
        pytest.importorskip("onnx2fx")
        torch.onnx.export(module, example, path, output_names=Pair._fields, dynamo=False)
    return module if form == "live" else path


@pytest.mark.parametrize(
    ("kind", "form"),
    [(kind, form) for kind in (Tuple, Keyed) for form in ("live", "script", "pt2")]
    + [(Named, "live"), (Named, "script"), (Named, "onnx")],
)
def test_torch_heads_by_name_and_number(kind, form, tmp_path):
    source = written(kind(), form, tmp_path / f"net.{form}")
    heads = {0: 2, 1: 1} | ({} if kind is Tuple else {"twice": 2, "once": 1})
    for head, factor in heads.items():
        assert_allclose(answers(source, head), factor * ROWS, rtol=1e-6)
    with pytest.raises(ModelError, match=r"several outputs.*head=NAME"):
        answers(source, None)


def test_an_output_without_numbers_keeps_its_place():
    class Gap(nn.Module):
        def forward(self, x):
            return {"anchors": torch.ones(5, 4), "scores": 2 * x, "rest": x}

    assert_allclose(answers(Gap(), 1), 2 * ROWS, rtol=1e-6)
    with pytest.raises(ModelError, match="no output 0 with numbers for each input"):
        answers(Gap(), 0)
    with pytest.raises(ModelError, match="no output 1"):
        answers(lambda x: (x, None, 2 * x), 1)


@pytest.mark.parametrize("form", ["live", "keras", "savedmodel", "tflite"])
def test_twelve_keras_heads_keep_their_order(form, tmp_path):
    keras = pytest.importorskip("keras")
    x, names = keras.Input((3,)), list("zyxwvutsrqpo")
    net = keras.Model(x, [keras.layers.Rescaling(i + 2, name=n)(x) for i, n in enumerate(names)])
    source = net if form == "live" else tmp_path / f"net.{form}"
    if form == "keras":
        net.save(source)
    elif form == "savedmodel":
        net.export(source, verbose=False)
    elif form == "tflite":
        pytest.importorskip("ai_edge_litert")
        converter = pytest.importorskip("tensorflow").lite.TFLiteConverter
        source.write_bytes(converter.from_keras_model(net).convert())
    name = "p" if form in ("live", "keras") else "output_10"
    for head, factor in {2: 4, name: 12}.items():
        assert_allclose(answers(source, head), factor * ROWS, rtol=1e-6)


def test_a_name_that_a_framework_made_up_matches_nothing():
    first = ModelSpec(lambda x: {"dense_1": x, "dense_2": -x}, head="dense_2")
    data = load_data(ROWS)
    models = load_models([first, lambda x: {"dense_2": x, "dense_3": -x}], data, task="regress")
    assert_allclose(models[1].predict(data.batch(slice(None))), -ROWS, rtol=1e-6)
