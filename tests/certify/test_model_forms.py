"""Radii and margins of whole models in each form, held against their own runtimes."""

import math
import os
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from deepxplore_py.certify import Certifier, Prover, Smoothing, margins
from deepxplore_py.data import load_data
from deepxplore_py.errors import UsageError
from deepxplore_py.models import ModelSpec, load_models
from deepxplore_py.models.graph import devices
from deepxplore_py.spaces import units
from deepxplore_py.workflows.certify import certify_inputs


def assert_sound(model, x):
    """Each input has a radius, and no label changes at its edge on the way to a witness."""
    prover, labels = Prover(model, x), model.predict(x).argmax(1)
    assert prover.reason is None and prover.steepest_slope(x) != math.inf and prover.lowered
    for norm, method in (("l2", "lipschitz"), ("linf", "bounds")):
        radii = torch.tensor([one.radius for one in prover.radii(x, norm, method)])
        found = margins(model, x, norm=norm, steps=12)
        flips = found.distance.isfinite()
        assert flips.any() and (radii > 0).all() and (radii < found.distance).all()
        assert (model.predict(found.witness).argmax(1) != labels)[flips].all()
        share = (radii / found.distance).view(-1, *[1] * (x.ndim - 1)).to(found.witness)
        assert torch.equal(model.predict(units(x).lerp(found.witness, share)).argmax(1), labels)
    return prover


def network(*layers, shape=(3, 8, 8)):
    body = nn.Sequential(*layers, nn.Flatten()).eval()
    return nn.Sequential(*body, nn.Linear(body(torch.zeros(1, *shape)).numel(), 3)).eval()


def exported(net, path, shape=(3, 8, 8), opset=19):
    pytest.importorskip("onnx2fx")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, (torch.rand(1, *shape),), path, dynamo=False, opset_version=opset)
    return path


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(3, 3, 3, padding=1, padding_mode="circular"),
        nn.PReLU(3, -0.5),
        nn.ReLU6(),
        nn.Hardswish(),
        nn.SiLU(),
        nn.GELU(),
        nn.Upsample((5, 9), mode="bilinear"),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_an_onnx_export_has_the_bound_and_the_neurons_of_its_source(layer, load, tmp_path):
    net = network(nn.Conv2d(3, 3, 1), layer)
    (source, x), (copy, _) = load(net, count=2), load(exported(net, tmp_path / "net.onnx"))
    assert assert_sound(copy, x).constant == pytest.approx(Prover(source, x).constant, rel=1e-4)
    torch.testing.assert_close(copy.observe(x)[1].mean, source.observe(x)[1].mean)


def test_wrap_padding_that_only_a_rare_neuron_sees(tmp_path):
    onnx = pytest.importorskip("onnx")
    net = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(1, 1, 3), nn.ReLU(), nn.Flatten())
    net.append(nn.Linear(64, 2)).requires_grad_(False)
    net[1].weight.zero_()[0, 0, 0], net[1].bias[:] = 1, -2.8
    net[4].weight.zero_()[1, :8], net[4].bias[:] = 20, torch.tensor([1.0, 0])
    model = onnx.load(path := exported(net, tmp_path / "net.onnx", (1, 8, 8)))
    (pad,) = (node for node in model.graph.node if node.op_type == "Pad")
    pad.attribute[0].s = b"wrap"
    onnx.save(model, path)
    x = np.full((2, 8, 8), 100, np.uint8)
    x[:, -1] = [[235], [239]]
    seed, near = certify_inputs([path], x, norm="linf", method="bounds").models[0].inputs
    assert seed.label != near.label and 2 / 255 < seed.radius < 4 / 255


@pytest.mark.parametrize(
    "layer",
    [
        lambda layers: layers.Conv2D(4, 3, groups=2),
        lambda layers: layers.UpSampling2D(interpolation="bilinear"),
        lambda layers: layers.Resizing(5, 9),
        lambda layers: layers.Activation("hard_silu"),
        lambda layers: layers.ELU(0.5),
        lambda layers: layers.PReLU("random_normal"),
    ],
    ids=["groups", "upsampling", "resizing", "hard_silu", "elu", "prelu"],
)
def test_keras_layers_that_are_spelled_out_or_compiled(layer, load):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = [layers.Rescaling(8, -4), layers.Conv2D(4, 3), layer(layers), layers.Flatten()]
    assert_sound(*load(keras.Sequential([keras.Input((8, 8, 3)), *body, layers.Dense(3)]), count=2))


@pytest.mark.parametrize(
    "settings",
    [{"size": (10, 12), "crop": (6, 6)}, {"size": (6, 6), "fit": "letterbox"}],
    ids=["crop", "letterbox"],
)
def test_geometry_is_part_of_the_proof(settings, load):
    net = network(nn.Conv2d(3, 2, 3), nn.ReLU(), shape=(3, 6, 6))
    assert_sound(*load(ModelSpec(net, **settings), (3, 8, 14), count=2))


def test_a_chosen_head_is_the_one_that_is_certified(module, load):
    net = module(lambda x, a, b: {"a": a(x), "b": b(x)}, nn.Linear(4, 3), nn.Linear(4, 3))
    prover = assert_sound(*load(ModelSpec(net, head="b"), (4,), task="classify"))
    assert prover.constant == pytest.approx(torch.linalg.norm(net.layers[1].weight, 2).item())


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1)])
def test_classes_that_are_reordered_keep_their_radii(ending, load):
    model, x = load(nn.Sequential(nn.Linear(4, 3), ending), (4,))
    labels, radii = model.predict(x).argmax(1), Prover(model, x).radii(x)
    model.reading = type(model.reading)(**vars(model.reading) | {"order": (2, 0, 1)})
    assert torch.equal(model.predict(x).argmax(1), (labels + 1) % 3)
    moved = assert_sound(model, x).radii(x)
    assert [one.radius for one in moved] == pytest.approx([one.radius for one in radii])


def test_a_sigmoid_for_each_class_is_certified_only_where_it_makes_no_tie(load):
    """Class 1 always leads by 1. From logits of 17 on, both sigmoids are 1, and class 0 wins."""
    dense = nn.Linear(2, 2)
    dense.load_state_dict({"weight": torch.ones(2, 2), "bias": torch.tensor([0.0, 1])})
    model, x = load(nn.Sequential(dense, nn.Sigmoid()), (2,), task="classify")
    far = torch.full_like(x, 10)
    assert (model.predict(x).argmax(1) == 1).all() and not model.predict(far).argmax(1).any()
    prover = Prover(model, x)
    for method in ("lipschitz", "bounds"):
        radii = torch.tensor([one.radius for one in prover.radii(x, "linf", method)])
        assert (radii < (far - x).abs().amax(1)).all()
        assert all(one.radius is None for one in prover.radii(far, "linf", method))
    assert_sound(*load(nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), (4,), task="classify"))


def signals(net, offset=0.0, **options):
    data = load_data(np.random.default_rng(0).normal(size=(4, 20, 3)) + offset)
    (model,) = load_models([ModelSpec(net, **options)], data)
    assert model.space.kind == "signal"
    return model, data.batch(slice(None))


def test_signals_are_not_held_to_the_range_of_pixels():
    net = network(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.MaxPool1d(2), shape=(3, 20))
    assert_sound(*signals(net, 50, mean=(50, 49, 51), std=(1, 2, 3)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_signals_pay_for_a_cast_to_float32_wherever_it_is(dtype, module):
    """Here float32 has steps of 128, so the boundary at 736 is met at 705."""
    start, scale = 1_700_000_000.0, nn.Linear(1, 1).to(dtype)
    net = module(lambda x, _: ((x.float()[:, 0, :1] - start) / 64 - 11.5) * torch.arange(2), scale)
    model, x = signals(net)
    x[:, 0, 0] = start - 128 * torch.tensor([0, 1, 30, 40]).double()
    flipped = x.clone()
    flipped[:, 0, 0] = start + 705
    assert (model.predict(flipped).argmax(1) != model.predict(x).argmax(1)).all()
    for method in ("lipschitz", "bounds"):
        radii = torch.tensor([one.radius or 0 for one in Prover(model, x).radii(x, "l2", method)])
        assert (radii < (flipped - x)[:, 0, 0]).all() and (radii[2:] > 2500).all()


def raising(x):
    if (x[:, 0] > 2).any():
        raise ValueError("too large")
    return x


@pytest.mark.parametrize("guard", [raising, lambda x: x + 0 * (2 - x[:, :1]).sqrt()])
def test_no_answer_is_no_counterexample_and_ends_no_run(guard, module, load):
    """Class 1 would win from x[0] = 3 on, but the model fails before that."""
    net = module(lambda x: (guard(x)[:, :1] - 3) * torch.tensor([-1.0, 1]))
    model, x = load(net, (2,))
    x[0, 0] = 2.5
    found = margins(model, x)
    assert found.distance.isinf().all() and found.label.tolist() == [-1, 0, 0, 0, 0, 0]
    assert all(one.radius is one.margin is None for (one,) in Certifier([model]).certify(x))
    (report,) = certify_inputs([model], x).models
    assert [one.label for one in report.inputs] == [None, 0, 0, 0, 0, 0]
    label, radius = Smoothing(samples=200).certify(model, x.new_tensor([1.8, 0]))
    assert label == 0 and 0 < radius < 0.2
    assert Smoothing(samples=50).certify(model, x.new_tensor([9, 0]))[1] is None


def test_an_input_that_overflows_says_so_and_spares_the_others(load):
    model, x = load(nn.Linear(3, 2), (3,))
    x[0, 0], x[1, 0] = 1e39, math.nan
    (first,), (second,), *rest = Certifier([model], method="bounds").certify(x)
    assert first.radius is first.margin is second.radius is second.margin is None
    assert "gives infinity" in first.reason and "gives NaN" in second.reason
    assert all(0 < one.radius < one.margin for (one,) in rest)


@pytest.mark.parametrize("task", ["multilabel", "embed", "regress"])
@pytest.mark.parametrize("method", ["lipschitz", "smoothing"])
def test_a_task_without_one_label_has_no_certificates(task, method, load):
    x = np.random.default_rng(0).normal(size=(5, 4))
    net = nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())
    with pytest.raises(UsageError, match=f"have the task {task}"):
        certify_inputs([net], x, method=method, task=task)
    model, x = load(net, (4,), task=task)
    assert all(task in one.reason and not one.margin for (one,) in Certifier([model]).certify(x))
    with pytest.raises(UsageError, match=task):
        Smoothing().certify(model, x[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="a CUDA device stands in for mps")
def test_a_device_without_float64_leaves_that_work_to_the_cpu(load, monkeypatch):
    class SinglePrecision(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            y = func(*args, **(kwargs or {}))
            assert not (isinstance(y, torch.Tensor) and y.is_cuda and y.dtype == torch.float64)
            return y

    net = network(nn.Conv2d(3, 2, 3, padding=1, padding_mode="circular"), nn.ReLU())
    (on_cpu, x), (model, _) = load(net, count=2), load(net, device="cuda")
    monkeypatch.setattr(devices, "WITHOUT_FLOAT64", {"cuda"})
    certifier, moved = Certifier([model], method="bounds"), units(x).cuda()
    with SinglePrecision():
        radii = [one.radius for (one,) in certifier.certify(moved)]
        labels = model.predict(moved).argmax(1)
        assert certifier.keeps_label(moved, moved - 1e-6, moved + 1e-6, labels).all()
    expected = [one.radius for one in Prover(on_cpu, x).radii(x, "l2", "bounds")]
    assert radii == pytest.approx(expected, rel=0.011)


def test_a_saved_model_of_keras_2_is_lowered_and_a_loose_bound_is_not_called_a_tie():
    pytest.importorskip("tensorflow")
    if not (folder := os.environ.get("DEEPXPLORE_DATA")):
        pytest.skip("needs DEEPXPLORE_DATA")
    data = load_data(np.random.default_rng(0).normal(size=(2, 49, 10, 1)) * 5)
    (model,) = load_models([f"{folder}/models/mlperf_tiny/kws_ref_model"], data)
    prover = Prover(model, x := data.batch(slice(2)))
    assert prover.reason is None and prover.constant > prover.steepest_slope(x)
    assert all("too loose" in one.reason for one in prover.radii(x))
