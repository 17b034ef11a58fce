"""What every adapter must do, checked against the tiny network's maths."""

from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from deepxplore_py.data import units
from deepxplore_py.models import ModelSpec, Whitebox, runs_code

WITH_NEURONS = [
    *("module", "factory", "script", "pt2", "pt2-static", "pt2-four"),
    *("script-live", "onnx", "onnx-static", "onnx-four"),
    *("keras-live", "keras", "h5", "savedmodel"),
]
WITH_GRADIENTS = [*WITH_NEURONS, "savedmodel-static"]
FORMS = [*WITH_GRADIENTS, "tflite", "tflite-int8", "function"]


@pytest.fixture(scope="module")
def loaded(source, load):
    @cache
    def get(form):
        model = load(source(form))
        model.batch_size = 4  # So that the 11 images are split.
        return model

    return get


def scaled_means(layer):
    values = layer.reshape(len(layer), -1, layer.shape[-1])
    low, high = values.min((1, 2))[:, None], values.max((1, 2))[:, None]
    return (values.mean(1) - low) / (high - low)


def numeric_gradient(function, x, step=1e-6):
    moves = step * np.eye(x[0].size).reshape(-1, *x.shape[1:])
    slopes = [(function(x + move) - function(x - move)) / (2 * step) for move in moves]
    return np.stack(slopes, 1).reshape(x.shape)


@pytest.mark.parametrize("form", FORMS)
def test_predicts_batches_of_any_length_raw_or_in_units(form, loaded, tiny, data):
    model, x = loaded(form), data.batch(slice(None))
    expected, slack = tiny.layers(tiny.images / 255)[-1], 0.02 if "int8" in form else 1e-5
    assert (model.outputs, model.kind, model.notes) == (5, "probabilities", ())
    assert isinstance(model, Whitebox) == (form in WITH_GRADIENTS)
    for count in (0, 1, 2, 11):
        for batch in (x[:count], units(x[:count])):
            before, outputs = batch.clone(), model.predict(batch)
            assert outputs.dtype == torch.float32
            assert_allclose(outputs, expected[:count], atol=slack)
            assert torch.equal(batch, before)


@pytest.mark.parametrize("form", WITH_NEURONS)
def test_observes_the_same_neurons(form, loaded, tiny, data):
    model, layers = loaded(form), tiny.layers(tiny.images / 255)
    outputs, neurons = model.observe(data.batch(slice(None)))
    assert [layer.size for layer in model.layers] == [4, 4, 5, 5]
    assert_allclose(outputs, layers[-1], atol=1e-5)
    assert_allclose(neurons.scaled(), np.hstack(list(map(scaled_means, layers))), atol=1e-5)


@pytest.mark.parametrize("layer", [None, 0, 1, 2, 3])
@pytest.mark.parametrize("form", WITH_NEURONS)
def test_gradient_matches_finite_differences(form, layer, loaded, tiny, data):
    weights = np.random.default_rng(1).normal(size=(len(data), 5))

    def objective(rows, logits, neurons):
        assert (neurons is None) == (layer is None)
        return (logits * torch.tensor(weights[rows])).sum(1) + (
            neurons.scaled()[:, 1] if neurons else 0
        )

    def truth(x):
        layers = tiny.layers(x)
        extra = 0 if layer is None else scaled_means(layers[layer])[:, 1]
        return (layers[2] * weights).sum(1) + extra

    with torch.no_grad():
        logits, gradient = loaded(form).gradient(data.batch(slice(None)), objective, layer)
    assert_allclose(logits, tiny.layers(tiny.images / 255)[2], atol=1e-5)
    assert_allclose(
        gradient.movedim(1, -1).numpy(), numeric_gradient(truth, tiny.images / 255), atol=2e-4
    )


@pytest.mark.parametrize("form", WITH_GRADIENTS)
def test_gradient_of_a_margin(form, loaded, data):
    def margin(rows, logits, neurons):
        return logits[:, 0] - logits[:, 1]

    ours, theirs = (
        loaded(f).gradient(data.batch(slice(None)), margin)[1] for f in (form, "module")
    )
    assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("form", ["module", "keras"])
def test_the_objectives_own_error_comes_through(form, error, loaded, data):
    def objective(*_):
        raise error

    with pytest.raises(error):
        loaded(form).gradient(data.batch(slice(2)), objective)


@pytest.mark.parametrize("form", FORMS)
def test_records_how_to_load_it_again(form, loaded, source):
    info = loaded(form).info
    assert len(info.sha256) == 64
    is_plain_file = form in ("keras", "h5") or form.startswith(("onnx", "tflite"))
    assert info.runs_code == (not is_plain_file)
    if form in ("module", "script-live", "keras-live", "function"):
        assert info.spec is None
    else:
        assert ModelSpec.parse(info.spec) == ModelSpec.parse(str(source(form)))
        assert runs_code(info.spec) == info.runs_code
