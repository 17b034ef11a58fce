import argparse
import copy
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from deepxplore_py.data import load_data, units
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, Whitebox, with_network
from deepxplore_py.modes import default_type, exact_cuda


class Net(nn.Module):
    """A module whose forward pass is `run(self, x)`."""

    def __init__(self, run):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.dense, self.run = nn.Conv2d(3, 3, 1), nn.Linear(144, 4), run
        self.relu, self.norm, self.drop = nn.ReLU(inplace=True), nn.BatchNorm2d(3), nn.Dropout()

    def forward(self, x):
        return self.run(self, x)

    def head(self, x):
        return self.dense(x.flatten(1))


def margin(rows, logits, neurons):
    return logits[:, 0] - logits[:, 1]


@pytest.fixture
def x(data):
    return units(data.batch(slice(None)))


def test_runs_in_eval_mode_and_leaves_the_users_model_alone(load, x):
    net = Net(lambda n, x: n.head(n.drop(n.norm(n.conv(x)))))
    before = copy.deepcopy(net.state_dict())
    model = load(net)
    model.observe(x)
    with pytest.raises(ZeroDivisionError):
        model.gradient(x, lambda *_: 1 / 0)
    assert all(part.training and not part._forward_hooks for part in net.modules())
    assert all(p.requires_grad and p.grad is None and p.is_contiguous() for p in net.parameters())
    assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert_close(model.predict(x), net.eval()(x))


def test_refuses_a_model_that_stays_random(load):
    with pytest.raises(ModelError, match="different answers to the same input"):
        load(Net(lambda n, x: n.head(F.dropout(x))))


def test_a_model_that_mixes_the_batch_sees_one_input_at_a_time(load, x):
    net = Net(lambda n, x: n.head(x - x.mean()))
    assert_close(load(net).predict(x), torch.cat([net(row) for row in x.split(1)]))


@pytest.mark.parametrize(
    "run",
    [
        lambda n, x: n.dense(n.conv(x).view(len(x), -1)),
        lambda n, x: n.dense(n.conv(x).view(1, -1)),
        lambda n, x: n.head(n.conv(x)).squeeze(),
        lambda n, x: n.head(n.conv(x.mul_(2)) / 2 + n.conv.bias[:, None, None] / 2),
        lambda n, x: (n.head(n.conv(x)), None),
        lambda n, x: {"features": x, "logits": n.head(n.conv(x))},
    ],
    ids=["view", "batch of one", "squeeze", "input in place", "tuple", "dict"],
)
def test_common_habits_give_the_same_model(run, load, x):
    model, plain = load(Net(run)), load(Net(lambda n, x: n.head(n.conv(x))))
    assert_close(model.predict(x), plain.predict(x))
    assert_close(model.gradient(x, margin), plain.gradient(x, margin))
    assert model.batch_size > 1


def test_neurons_go_by_call_site(load, x):
    def run(n, x):
        return n.head(F.relu(n.relu(n.conv(n.relu(n.conv(x)))) - 0.1).sub(1).mul_(2))

    net = Net(run)
    first = net.conv(x).relu()
    second = net.conv(first).relu()
    means = [layer.mean((2, 3)) for layer in (first, second, (second - 0.1).relu())]
    assert_close(load(net).observe(x)[1].mean, torch.cat([*means, net(x)], 1))


def test_a_layer_is_pooled_before_it_is_overwritten(load, x):
    net = Net(lambda n, x: n.head(n.relu(F.avg_pool2d(n.conv(x), 1))))
    assert_close(load(net).observe(x)[1].mean[:, :3], net.conv(x).mean((2, 3)))


def test_channels_follow_a_dense_layer(load):
    layers = [nn.Flatten(2), nn.Linear(48, 7), nn.GELU(), nn.Flatten(), nn.Linear(21, 2), nn.ReLU()]
    assert [layer.size for layer in load(nn.Sequential(*layers)).layers] == [7, 2]


@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(2), nn.MaxPool2d(2, 1), nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, padding=1)]
)
def test_max_pooling_is_exact(pool, load, x):
    assert torch.equal(load(nn.Sequential(pool, nn.Flatten())).predict(x), pool(x).flatten(1))


def test_a_constant_layer_covers_nothing(load, x):
    model = load(Net(lambda n, x: n.head(x + (x - 9).relu())))
    assert model.observe(x)[1].scaled()[:, :3].eq(0).all()
    assert model.gradient(x, lambda r, z, neurons: neurons.scaled()[:, 0], 0)[1].eq(0).all()


@pytest.mark.parametrize(
    ("end", "kind"),
    [
        (lambda z: z.softmax(1), "probabilities"),
        (lambda z: F.log_softmax(z, dim=-1), "logits"),
        (lambda z: z, "logits"),
    ],
)
def test_sees_through_a_saturated_softmax(end, kind, load, x):
    net = Net(lambda n, x: end(n.head(x) * 1e4))
    model = load(net)
    expected = (net.dense.weight[0] - net.dense.weight[1]) * 1e4
    assert model.kind == kind
    assert_close(model.gradient(x, margin)[1].flatten(1), expected.expand(len(x), -1))


def test_scores_that_only_sum_to_one_are_not_probabilities(load):
    net = Net(lambda n, x: 9 * (n.head(x) - n.head(x).mean(1, keepdim=True)) + 0.25)
    assert load(net).kind == "logits"
    with pytest.raises(ModelError, match="not probabilities"):
        load(ModelSpec(net, output="probabilities"))


@pytest.mark.parametrize("end", [torch.sigmoid, torch.clone])
def test_one_output_is_two_classes(end, load, x):
    net = Net(lambda n, x: end(n.head(x)[:, 0]))
    model, logit = load(net), net.head(x)[:, 0]
    assert model.outputs == 2
    assert_close(model.scores(model.predict(x))[:, 1].exp(), logit.sigmoid())
    assert_close(model.gradient(x, margin)[0], torch.stack([0 * logit, logit], 1))


@pytest.mark.parametrize("columns", [0, slice(2)])
def test_regression_values_stay_as_they_are(columns, load, x):
    net = Net(lambda n, x: n.head(x)[:, columns].sigmoid())
    model, values = load(net, regression=True), net(x).reshape(len(x), -1)
    assert (model.kind, model.outputs) == ("values", values.shape[1])
    assert_close(model.gradient(x, lambda r, z, _: z[:, 0])[0], values)


def test_a_detached_model_has_zero_gradients(load, x):
    assert load(Net(lambda n, x: n.head(x.detach()))).gradient(x, margin)[1].eq(0).all()


def test_a_model_without_a_backward_pass_still_judges(load):
    model = load(Net(lambda n, x: n.head(torch.from_numpy(x.numpy()))))
    assert not isinstance(model, Whitebox)
    assert "only judges" in model.notes[0]


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_module_only_judges(tiny, load, x):
    model = load(torch.ao.quantization.quantize_dynamic(tiny.torch()))
    assert not isinstance(model, Whitebox)
    assert_close(model.predict(x), tiny.torch()(x), atol=0.03, rtol=0)


def test_nan_is_an_error_at_load_and_no_answer_later(load, x):
    with pytest.raises(ModelError, match="NaN"):
        load(Net(lambda n, x: n.head(x - 2).mul(0).log()))
    model = load(Net(lambda n, x: n.head(x / x.amax((1, 2, 3), keepdim=True))))
    with pytest.raises(ModelError, match="NaN"):
        model.predict(x * 0)
    for outputs, _ in (model.observe(x * 0), model.gradient(x * 0, margin)):
        assert outputs.isnan().all()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {f"module._orig_mod.{key}": value for key, value in state.items()},
        lambda state: {"state_dict": [state], "best": np.float64(1), "args": argparse.Namespace()},
        lambda state: {"ema": {k: v * 0 for k, v in state.items()}, "model": state},
    ],
    ids=["prefixes", "nested", "with averaged weights"],
)
def test_checkpoints_as_people_save_them(wrap, tiny, load, x, tmp_path):
    blank = tiny.torch().apply(lambda part: getattr(part, "reset_parameters", int)())
    torch.save(wrap(tiny.torch().state_dict()), tmp_path / "best.pt")
    model = load(ModelSpec(blank, weights=tmp_path / "best.pt"))
    assert_close(model.predict(x), tiny.torch()(x))
    assert not torch.allclose(blank(x), tiny.torch()(x))


def test_weights_that_are_ambiguous_or_foreign_are_refused(tiny, load, tmp_path):
    state, path = tiny.torch().state_dict(), tmp_path / "best.pt"
    for content, message in [({"a": state, "b": state}, "a, b"), (Net(0).state_dict(), "not fit")]:
        torch.save(content, path)
        with pytest.raises(ModelError, match=message):
            load(ModelSpec(tiny.torch(), weights=path))


def test_features_are_standardised_in_float64(load, tmp_path):
    rows = 1e13 + np.arange(12.0).reshape(6, 2)
    np.savez(tmp_path / "scaler.npz", mean=[1e13, 1e13], std=[2, 4])
    table = load_data(rows)
    model = load(ModelSpec(nn.Identity(), scaler=tmp_path / "scaler.npz"), table)
    logits, gradient = model.gradient(table.batch(slice(None)), margin)
    assert np.array_equal(logits, (rows - 1e13) / [2, 4])
    assert gradient.tolist() == [[0.5, -0.25]] * 6


def test_another_network_takes_the_same_preprocessing(load, x):
    model = load(ModelSpec(Net(lambda n, x: n.head(x)), range=255, mean=[1, 2, 3]))
    doubled = with_network(model, Net(lambda n, x: 2 * n.head(x)))
    assert_close(doubled.predict(x), 2 * model.predict(x))
    assert model.options == "range=255,mean=1/2/3"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["least", "most", "even", "keyword", "container"])
def test_exported_programs_of_any_signature(how, tiny, load, x, tmp_path):
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = tiny.torch()

        def forward(self, batch=None, *, pixels=None, scale=1):
            return self.net(scale * (batch["pixels"] if pixels is None else pixels))

    example, Dim = torch.zeros(4, 3, 6, 8), torch.export.Dim
    batches = {"least": Dim("n", min=4), "most": Dim("n", max=5), "even": 2 * Dim("n", max=4)}
    if how in batches:
        program = torch.export.export(tiny.torch(), (example,), dynamic_shapes=({0: batches[how]},))
    elif how == "keyword":
        program = torch.export.export(Wrapped(), (), {"scale": 1, "pixels": example})
    else:
        program = torch.export.export(Wrapped(), ({"pixels": example},))
    torch.export.save(program, tmp_path / "net.pt2")
    model, plain = load(tmp_path / "net.pt2"), load(tiny.torch())
    for rows in (x[:1], x):
        assert_close(model.predict(rows), plain.predict(rows))
        assert_close(model.gradient(rows, margin), plain.gradient(rows, margin))
        assert_close(model.observe(rows)[1].mean, plain.observe(rows)[1].mean)


def test_a_checkpoint_with_numbers_of_numpy_1(tiny, load, x, tmp_path):
    path, content = tmp_path / "best.pt", {"best": np.float32(1), "losses": np.ones(2)}
    torch.save(content | {"model": tiny.torch().state_dict()}, tmp_path / "new.pt")
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    assert b"numpy.core.multiarray" in path.read_bytes()
    assert_close(load(ModelSpec(tiny.torch(), weights=path)).predict(x), tiny.torch()(x))


def test_a_model_made_under_a_float64_default(load, x):
    with default_type(torch.float64):
        net = Net(lambda n, x: n.head(x) @ torch.eye(4))
        expected, model = net(x.double()), load(net)
        assert torch.get_default_dtype() == torch.float64
    assert_close(model.predict(x), expected.float())
    assert model.gradient(x, margin)[1].any()


def test_channels_are_followed_through_turns_and_branches(load, x):
    def run(n, x):
        y = n.conv(x)
        gate = n.head(x)[:, :3, None, None]
        last = (y * gate).relu().permute(0, 2, 3, 1).tanh()
        return torch.cat([last.mean((1, 2)), y.mean((1, 2))], 1)

    assert [layer.size for layer in load(Net(run)).layers] == [3, 3, 3, 11]


def precisions():
    backends = torch.backends
    owners = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]
    flags = [owner.fp32_precision for owner in owners]
    for read in (lambda: backends.cudnn.allow_tf32, torch.get_float32_matmul_precision):
        try:
            flags.append(read())
        except RuntimeError:
            flags.append("mixed")
    return flags


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
        lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_cuda_precision_is_set_and_restored(choose):
    first = precisions()
    with exact_cuda():
        torch.backends.cudnn.allow_tf32 = True
        choose()
        before = precisions()
        with exact_cuda():
            assert precisions() == ["ieee"] * 4 + [False, "highest"]
            with torch.backends.cudnn.flags(enabled=False):
                pass
            assert not torch.backends.cudnn.allow_tf32
        assert precisions() == before
    assert precisions() == first
