import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py.certify import Certifier, Prover, margins
from deepxplore_py.data import units
from deepxplore_py.models import ModelSpec
from deepxplore_py.models.graph import LipschitzLayer

BRANCHING = "control flow"


def swallowing(x):
    try:
        return x * 2 if x.sum() > 1e6 else x
    except Exception:
        return x


def changing_a_view(x):
    y = x * 1
    y[:, :2] *= 3
    return y


def through_numpy(x):
    return x + float(x.detach().numpy().max() > 50)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: -x if x.sum() > 1e6 else x, BRANCHING),
        (lambda x: -x if x.sum().item() > 1e6 else x, BRANCHING),
        (lambda x: -x if x.tolist()[0][0] > 1e6 else x, BRANCHING),
        (through_numpy, BRANCHING),
        (lambda x: -x if torch.tensor([row.amax() for row in x]).max() > 50 else x, BRANCHING),
        (lambda x: -x if torch.Tensor([r.amax() for r in x.detach()]).max() > 50 else x, BRANCHING),
        (lambda x: -x if x.new_tensor([[x.amax()]]) > 50 else x, BRANCHING),
        (swallowing, BRANCHING),
        (changing_a_view, "in-place change to part"),
        (lambda x: x * x, "product of two activations"),
        (lambda x: x * (x + 1).sigmoid(), "product of two activations"),
        (lambda x: x / (x.abs() + 1), "division"),
        (lambda x: x.sin(), "sin"),
        (lambda x: x.half().float(), "float16"),
        (lambda x: x.softmax(1), "softmax inside"),
        (lambda x: x.view(-1, 2, 2).softmax(1).flatten(1), "softmax inside"),
        (lambda x: nn.functional.layer_norm(x, (4,)), "layer_norm"),
        (lambda x: x + x.max(1, keepdim=True).indices, "indices"),
        (lambda x: x + 1e-12 * torch.randn(4), "randn"),
    ],
)
def test_what_has_no_rule_is_named_and_keeps_its_margin(function, reason, module, load):
    model, x = load(nn.Sequential(module(function), nn.Linear(4, 3)), (4,))
    certifier = Certifier([model])
    (about,) = certifier.describe(x)
    assert about["lipschitz"] is None
    assert reason in about["reason"]
    certificates = [row[0] for row in certifier.certify(x)]
    assert all(one.radius is None and one.reason == about["reason"] for one in certificates)
    assert any(one.margin for one in certificates)
    assert not certifier.keeps_label(x, x, x, model.predict(x).argmax(1)).any()


class Listing(nn.Module):
    def forward(self, x):
        values = torch.jit.annotate(list[list[float]], x.tolist())
        return -x if values[0][0] > 50 else x * 2


def test_a_branch_on_a_list_in_torchscript_is_not_certified(load, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(Listing()).save(tmp_path / "net.pt")
        assert "tolist" in Prover(*load(tmp_path / "net.pt", (4,))).reason


def test_radii_allow_for_features_that_float32_rounds(module, load):
    """Near these Unix times float32 has steps of 128. It holds the seeds, but not their balls."""
    start = 1_700_000_000.0
    model, x = load(
        module(lambda x: ((x[:, :1] - start) / 64 - 11.5) * x.new_ones(2).cumsum(0)), (2,)
    )
    x[:, 0] = start - 128 * torch.tensor([0, 1, 2, 30, 40, 50]).double()
    prover, labels = Prover(model, x), model.predict(x).argmax(1)
    # The real-valued boundary is at start + 736, but start + 705 is rounded to start + 768.
    flipped = x.index_fill(1, torch.tensor(0), start + 705)
    assert (model.predict(flipped).argmax(1) != labels).all()
    for norm, method in (("l2", "lipschitz"), ("l2", "bounds"), ("linf", "bounds")):
        radii = torch.tensor([one.radius or 0 for one in prover.radii(x, norm, method)])
        assert (radii < (flipped - x)[:, 0]).all() and (radii[3:] > 2500).all()
        assert not prover.keeps_label(x, x, flipped, labels, method).any()


def test_a_change_in_place_reaches_every_view(module, load):
    def function(x, dense):
        y = dense(x)
        view = y.view(-1, 2, 2)
        y.mul_(5).relu_()
        return torch.ones_like(y).add_(view.transpose(1, 2).flatten(1))

    model, x = load(module(function, nn.Linear(4, 4)), (4,))
    torch.testing.assert_close(Prover(model, x).lowered.graph(x).float(), model.predict(x))


def test_a_model_that_mixes_its_batch_is_caught_by_the_numerical_check(module, load):
    model, x = load(nn.Linear(4, 3), (4,))
    model.network.register_forward_hook(lambda _, __, y: y + y.mean(0) * 3)
    assert "does not reproduce" in Prover(model, x).reason


def test_an_input_on_which_float32_fails_is_not_certified(module, load):
    model, x = load(module(lambda x: (x[:, 1:] + x[:, :1]) - x[:, :1]), (3,))
    x[0, 0] = 1e6
    first, second, *_ = Prover(model, x).radii(x)
    assert first.radius is None and "does not reproduce" in first.reason
    assert second.radius > 0


HEADS = {
    "logits": (3, nn.Identity()),
    "softmax": (3, nn.Softmax(1)),
    "log_softmax": (3, nn.LogSoftmax(1)),
    "one logit": (1, nn.Identity()),
    "sigmoid": (1, nn.Sigmoid()),
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_linear_model_gets_its_exact_distance_from_both_sides(head, norm, load):
    dense, std = nn.Linear(5, HEADS[head][0]), torch.tensor([1, 2, 0.5, 4, 1])
    nn.init.normal_(dense.weight)
    model, x = load(ModelSpec(nn.Sequential(dense, HEADS[head][1]), std=std.tolist()), (5,))
    weight, logits = dense.weight.detach() / std, dense(x.float() / std).detach()
    if len(weight) == 1:
        weight, logits = torch.cat([weight * 0, weight]), torch.cat([logits * 0, logits], 1)
    top, labels = logits.max(1)
    lengths = torch.cdist(weight, weight, p=2 if norm == "l2" else 1)[labels]
    exact = ((top[:, None] - logits) / lengths).nan_to_num(math.inf).amin(1).double()
    radii = torch.tensor([one.radius for one in Prover(model, x).radii(x, norm, "bounds")])
    assert ((0.985 * exact - 1e-3 < radii) & (radii < exact)).all()
    for method, excess in (("projection", 1.002), ("deepfool", 1.03)):
        found = margins(model, x, norm=norm, method=method).distance
        assert ((exact < found) & (found < excess * exact + 2e-3)).all()


class Sort(LipschitzLayer):
    def forward(self, x):
        return x.sort(1).values * 2

    def lipschitz(self, shape):
        return 2.0


def test_a_layer_can_bring_its_own_bound(load):
    head = nn.Linear(4, 3)
    prover = Prover(*(pair := load(nn.Sequential(Sort(), Sort(), head), (4,))))
    assert prover.constant == pytest.approx(4 * torch.linalg.matrix_norm(head.weight, 2).item())
    expected = 4 * torch.cdist(head.weight, head.weight).detach().double()
    torch.testing.assert_close(prover.lipschitz.pairs, expected, atol=1e-3, rtol=0)
    assert {one.method for one in prover.radii(pair[1], "l2", "bounds")} == {"lipschitz"}
    assert "Sort" in prover.linear_reason


def test_a_hook_voids_a_layer_s_own_bound(load):
    layer = Sort()
    layer.register_forward_hook(lambda _, __, y: y * 1.5)
    assert "hook" in Prover(*load(nn.Sequential(layer, nn.Linear(4, 3)), (4,))).reason


@pytest.mark.parametrize(
    "settings",
    [{"channels": "bgr", "range": 255}, {"channels": "gray"}, {"size": (6, 10)}],
    ids=str,
)
def test_preprocessing_is_part_of_the_graph(settings, load):
    channels = 1 if settings.get("channels") == "gray" else 3
    net = nn.Sequential(nn.Conv2d(channels, 3, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model, x = load(ModelSpec(net, **settings))
    graph = Prover(model, x).lowered.graph
    torch.testing.assert_close(graph(units(x)).float(), model.predict(x), rtol=1e-5, atol=1e-5)


def twins():
    """One network in PyTorch and in Keras."""
    keras = pytest.importorskip("keras")
    layers = keras.layers
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4, 1e-3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 5, 3), nn.GELU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(5, 3)),
    ).eval()
    (
        nn.init.normal_(net[1].weight),
        net[1].running_var.uniform_(0.5, 2),
        net[1].running_mean.normal_(),
    )
    twin = keras.Sequential(
        [
            *(keras.Input((8, 8, 3)), layers.Conv2D(4, 3, padding="same")),
            *(layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()),
            *(layers.Conv2D(5, 3, activation="gelu"), layers.AveragePooling2D(2)),
            *(layers.Flatten(), layers.Dense(3, activation="softmax")),
        ]
    )
    weights = [value for value in net.state_dict().values() if value.is_floating_point()]
    twin.set_weights([w.permute(2, 3, 1, 0) if w.ndim == 4 else w.t() for w in weights])
    return net, twin


def test_the_same_weights_give_the_same_radii_in_every_form(load, tmp_path):
    pytest.importorskip("onnx2fx")
    net, twin = twins()
    example = torch.rand(2, 3, 8, 8)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net, (example[:1],), tmp_path / "net.onnx", dynamo=False, opset_version=17
        )
        torch.jit.trace(net, example).save(tmp_path / "net.pt")
    radii = []
    for source in (net, twin, tmp_path / "net.onnx", tmp_path / "net.pt"):
        model, x = load(source, count=3)
        prover = Prover(model, x)
        found = prover.radii(x) + prover.radii(x, "linf", "bounds")
        radii.append([one.radius for one in found])
    np.testing.assert_allclose(radii[1:], [radii[0]] * 3, rtol=1e-4)


def test_a_program_exported_for_one_batch_size_is_certified(load, tmp_path):
    net = nn.Sequential(
        nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 3), nn.Softmax(1)
    )
    torch.export.save(torch.export.export(net, (torch.rand(4, 3, 8, 8),)), tmp_path / "net.pt2")
    radii = []
    for source in (net, tmp_path / "net.pt2"):
        model, x = load(source, count=2)
        radii.append([one.radius for one in Prover(model, x).radii(x, "linf", "bounds")])
    np.testing.assert_allclose(*radii, rtol=0.011)


def test_keras_layers(load):
    keras = pytest.importorskip("keras")
    layers = keras.layers
    keras.utils.set_random_seed(0)
    x = image = keras.Input((9, 8, 3))
    shared = keras.Sequential([layers.Conv2D(4, 3, padding="same", dilation_rate=2), layers.ELU()])
    x = layers.Rescaling(2, -1)(x)
    x = layers.Conv2D(4, 3, strides=2, padding="same", activation="silu")(x)
    x = layers.Add()([x, shared(shared(x))])
    x = layers.UpSampling2D()(layers.ZeroPadding2D(((0, 1), (2, 0)))(x))
    x = layers.DepthwiseConv2D(2, depth_multiplier=2, activation="relu6")(layers.Cropping2D(1)(x))
    pools = [pool(3, 2, "same")(x) for pool in (layers.MaxPool2D, layers.AveragePooling2D)]
    x = layers.LeakyReLU()(layers.Dense(3)(layers.Permute((2, 1, 3))(layers.Concatenate()(pools))))
    x = layers.Concatenate()([layers.GlobalAveragePooling2D()(x), layers.GlobalMaxPool2D()(x)])
    net = keras.Model(image, layers.Dense(3)(layers.Dropout(0.5)(x)))
    model, x = load(net, (3, 9, 8))
    prover = Prover(model, x)
    assert prover.reason is None
    torch.testing.assert_close(prover.lowered.graph(units(x)).float(), model.predict(x))


def test_control_flow_in_keras_is_not_certified(load):
    keras, tf = pytest.importorskip("keras"), pytest.importorskip("tensorflow")
    flip = keras.layers.Lambda(lambda x: tf.cond(tf.reduce_sum(x) > 1e6, lambda: -x, lambda: x))
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), flip])
    assert Prover(*load(net, (4,))).reason.endswith("If")
