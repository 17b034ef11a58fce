import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError, RunError, UsageError
from deepxplore_py.models import load_models
from deepxplore_py.robust import OnceForAll

WIDTHS = (0.5, 0.75, 1.0)


def block(into, out, stride=1, groups=1):
    convolution = nn.Conv2d(into, out, 3, stride, 1, groups=groups)
    return nn.Sequential(convolution, nn.BatchNorm2d(out), nn.ReLU(inplace=True))


def plain():
    dense = [nn.Linear(128, 12), nn.BatchNorm1d(12, affine=False), nn.Dropout(), nn.Linear(12, 3)]
    return nn.Sequential(block(1, 8), nn.MaxPool2d(2), nn.Flatten(), *dense)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.3]), persistent=False)
        self.stem, self.same, self.down = block(1, 8), block(8, 8), block(8, 16, 2)
        self.last = nn.Linear(256, 3)

    def forward(self, x):
        x = self.stem((x - self.mean) / torch.tensor(0.5))
        x = F.relu(self.same(x) + x)
        y = self.down(x)
        y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 4, 4), "constant", 0)
        return F.log_softmax(self.last(F.dropout(y.view(-1, 256), 0.2, self.training)), dim=1)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.depthwise = block(1, 8), block(1, 4), block(12, 12, groups=12)
        self.mix, self.gate, self.last = block(12, 8), nn.Linear(8, 8), nn.Conv2d(8, 3, 1)

    def forward(self, x, unused=None):
        x = self.mix(self.depthwise(torch.cat([self.left(x), self.right(x)], dim=1)))
        x = x * self.gate(x.mean((2, 3))).sigmoid().view(x.shape[0], x.size(1), 1, 1)
        return F.avg_pool2d(self.last(x), x.size()[3]).flatten(1)


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.first, self.last = function, block(1, 8), nn.Linear(512, 3)

    def forward(self, x):
        return self.last(self.function(self, x).flatten(1))


def scrambled(module):
    """As after training: no two norms, and no two lams, alike."""
    for name, value in module.state_dict().items():
        if value.is_floating_point() and name != "codes":
            value.add_(0.2 * torch.rand_like(value) - 0.1)
    return module.eval()


@pytest.fixture(params=[plain, Residual, Branching])
def original(request):
    torch.manual_seed(0)
    return scrambled(request.param())


@pytest.fixture
def x():
    return torch.rand(6, 1, 8, 8, generator=torch.Generator().manual_seed(0))


def test_conversion_keeps_the_answers_and_leaves_the_original(original, x):
    expected, names = original(x), set(vars(original))
    network = OnceForAll(original, widths=WIDTHS)
    for lam in (0, 0.3, 1):
        torch.testing.assert_close(network.at(lam)(x), expected)
    scrambled(network)
    assert torch.equal(original(x), expected)
    assert set(vars(original)) == names and not original.training


@pytest.mark.parametrize("width", WIDTHS)
def test_folding_equals_the_conditioned_pass_for_each_example(original, x, width):
    network = scrambled(OnceForAll(original, widths=WIDTHS))
    lams = [1, 0, 0.25, 0.1, 0, 0.3]
    folded = torch.stack([network.at(lam, width)(x) for lam in lams])
    torch.testing.assert_close(network(x, torch.tensor(lams), width), folded.diagonal().T)
    assert len(folded[:, 0, 0].unique()) == len(set(lams))


@pytest.mark.parametrize("build", [plain, Branching])
def test_a_slim_form_is_the_full_one_with_channels_silenced(build, x):
    original = scrambled(build())
    slim = OnceForAll(original, widths=WIDTHS).at(1, 0.5)
    for name, layer in original.named_modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            kept = torch.arange(layer.num_features) < layer.num_features / 2
            if name.startswith("depthwise"):
                kept = torch.tensor([1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0])
            layer.register_forward_hook(
                lambda _, __, y, kept=kept: torch.einsum("nc...,c->nc...", y, kept)
            )
    torch.testing.assert_close(slim(x), original(x))


def test_forms_are_plain_and_shrink():
    original = nn.Sequential(block(1, 8), nn.Flatten(), nn.Linear(512, 3))
    network = OnceForAll(original, widths=WIDTHS)

    def shapes(module):
        return {name: value.shape for name, value in module.state_dict().items()}

    assert shapes(network.at(0.3)) == shapes(original)
    assert shapes(network.at(0.3, 0.5))["2.weight"] == (3, 256)
    assert all(type(part).__module__.startswith("torch.") for part in network.at(0).modules())


@pytest.mark.parametrize("dual", [True, False])
def test_statistics_are_routed_by_lam_and_width(x, dual):
    network = OnceForAll(plain(), widths=WIDTHS, dual_norm=dual)
    network(x, 0.2, 0.5)

    def moved(lam, width):
        return network.at(lam, width).get_buffer("0.1.running_mean").any()

    assert moved(1, 0.5) and not moved(1, 1)
    assert moved(0, 0.5) != dual


def test_a_lone_standard_example_trains(x):
    network = OnceForAll(plain())
    lone, many = torch.tensor([0.0, 1, 1, 1, 1, 1]), torch.tensor([0.0, 0, 0, 1, 1, 1])
    (network(x, lone) + network(x, many)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_training_sees_logits_but_the_plain_form_keeps_its_softmax(x):
    network = OnceForAll(plain().append(nn.Softmax(1))).eval()
    torch.testing.assert_close(network(x, 1).softmax(1), network.at(1)(x))


def test_the_file_alone_gives_the_model_back(original, x, tmp_path):
    network, path = scrambled(OnceForAll(original, widths=WIDTHS)), tmp_path / "net.oat"
    network.save(path)
    assert torch.equal(OnceForAll.load(path)(x, 0.2, 0.75), network(x, 0.2, 0.75))
    (model,) = load_models([f"{path},lam=0.3,width=0.5"], load_data(x))
    torch.testing.assert_close(model.predict(x), network.at(0.3, 0.5)(x))
    with pytest.raises(RunError, match="exists"):
        network.save(path)


@pytest.mark.parametrize(
    "edit",
    [
        ("operator.add", "builtins.print"),
        ('"view"', '"register_hook"'),
        ('"Linear"', '"DataParallel"'),
        ('"dim"', '"dim=print(1),dim"'),
        ('"stem.0"', '"stem.__class__"'),
        ('"in_features": 256', '"in_features": 255'),
        ('"in_features": 256', '"in_features": 256000000000'),
        ('"in_features"', '"device": "cpu", "in_features"'),
    ],
)
def test_a_file_can_name_only_known_operations(tmp_path, edit):
    OnceForAll(Residual()).save(tmp_path / "good.oat")
    arrays = dict(np.load(tmp_path / "good.oat", allow_pickle=False))
    header = json.loads(arrays["header"].item())
    assert edit[0] in header["blueprint"]
    header["blueprint"] = header["blueprint"].replace(*edit)
    with (tmp_path / "bad.oat").open("wb") as file:
        np.savez(file, **arrays | {"header": json.dumps(header).encode()})
    with pytest.raises(ModelError, match="cannot be read as a once-for-all model"):
        OnceForAll.load(tmp_path / "bad.oat")


def test_a_damaged_or_missing_file_is_named(tmp_path):
    (tmp_path / "short.oat").write_bytes(b"PK")
    for name in ("short.oat", "missing.oat"):
        with pytest.raises(ModelError, match=name):
            OnceForAll.load(tmp_path / name)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (nn.Sequential(nn.Linear(4, 2)), "no batch norm"),
        (nn.Sequential(block(1, 4), nn.ConvTranspose2d(4, 4, 2)), "1 is a ConvTranspose2d"),
        (Around(lambda m, x: m.first(x) if x.sum() > 0 else x), "cannot trace"),
        (Around(lambda m, x: m.first(x * 2 if m.training else x)), "another path in training"),
        (Around(lambda m, x: m.first(x).cos()), "calls cos"),
        (Around(lambda m, x: m.first(x) + x), "ones that must all stay"),
        (Around(lambda m, x: m.first(x).permute(0, 2, 3, 1)), "permute depends on the number"),
        (nn.Sequential(block(1, 8), block(8, 8, groups=2), block(8, 3)), "grouped"),
    ],
)
def test_refusals_give_the_reason(model, reason):
    with pytest.raises(ModelError, match=reason):
        OnceForAll(model, widths=WIDTHS)


@pytest.mark.parametrize(("lam", "width"), [(0.05, 1), (1.5, 1), (float("nan"), 1), (0.3, 0.5)])
def test_untrained_settings_are_refused(lam, width):
    with pytest.raises(UsageError, match="was not trained"):
        OnceForAll(plain()).at(lam, width)
