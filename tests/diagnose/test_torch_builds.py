import copy
import json
import time
from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py import ModelSpec
from deepxplore_py.constraints import Rng, load_constraints
from deepxplore_py.diagnose import diagnose, formats, waking
from deepxplore_py.models import load_models

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def changed(net, change):
    net = copy.deepcopy(net)
    with torch.no_grad():
        change(net)
    return net


def then(net, name, function):
    net.set_submodule(name, nn.Sequential(net.get_submodule(name), Apply(function)))


def fold_norms(net):
    for block in net.blocks:
        block.conv, block.norm = nn.utils.fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()


def equalise(net):
    gain = torch.linspace(0.5, 2, 32)
    net.hidden.weight *= gain[:, None]
    net.hidden.bias *= gain
    net.head.weight /= gain


def round_weights(net):
    for weight in (w for w in net.parameters() if w.ndim > 1):
        step = weight.flatten(1).abs().amax(1).view(-1, *[1] * (weight.ndim - 1)) / 127
        weight.copy_((weight / step).round() * step)


def train(net, parts, amount=1e-3):
    generator = torch.Generator().manual_seed(0)
    for name, weight in net.named_parameters():
        if any(part in name for part in parts):
            weight += amount * torch.randn(weight.shape, generator=generator)


SOUND = {
    "copy": (lambda net: None, "float32"),
    "folded": (fold_norms, "float32"),
    "equalised": (equalise, "float32"),
    "half": (lambda net: net.half(), "float16"),
    "bfloat16": (lambda net: net.bfloat16(), "bfloat16"),
    "half weights": (lambda net: net.half().float(), "float16"),
    "int8 weights": (round_weights, "int8"),
    "softmax": (lambda net: then(net, "head", lambda y: y.softmax(1)), "float32"),
    "log softmax": (lambda net: then(net, "head", lambda y: y.softmax(1).log()), "float32"),
    "spelled out": (lambda net: then(net, "head", lambda y: y.exp() / y.exp().sum(1, True)), None),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_build_is_checked(examine, net, name):
    change, form = SOUND[name]
    result = examine(net, changed(net, change))
    assert (result.is_build, result.cause, result.unchecked) == (True, None, None)
    assert result.checked
    assert all(layer.error_db >= layer.required_db for layer in result.layers)
    assert form in {None, *(layer.format for layer in result.layers if "conv" in layer.layer)}
    json.dumps(asdict(result), allow_nan=False)


def put(name, attribute, value):
    return lambda net: setattr(net.get_submodule(name), attribute, value)


def transpose(net):
    net.hidden.weight.copy_(net.hidden.weight.T.clone())


def pad_as_tensorflow(net):
    net.stem.padding = (0, 0)
    net.stem = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), net.stem)


def after(name, function):
    return lambda net: then(net, name, function)


FAULTS = [
    (put("blocks.1.conv", "padding_mode", "reflect"), "blocks.1.conv", "padding"),
    (pad_as_tensorflow, "stem", "padding"),
    (put("blocks.0.norm", "eps", 1e-3), "blocks.0.norm", "scale or epsilon"),
    (lambda net: net.stem.weight.mul_(1.01), "stem", "scale or epsilon"),
    (put("blocks.0", "act", nn.SiLU()), "blocks.0.act", "activation"),
    (put("blocks.0", "act", nn.Identity()), "blocks.0.act", "activation"),
    (after("act", lambda y: y.clamp(max=0.7)), "act", "clipping or saturation"),
    (after("act", lambda y: y.where(y < 1.5, y - 3)), "act", "overflow"),
    (transpose, "hidden", "weights or layout"),
    (lambda net: net.head.bias.zero_(), "head", "weights or layout"),
    (lambda net: train(net, ["blocks.1.conv"], 0.05), "blocks.1.conv", "weights or layout"),
    (after("head", lambda y: y.softmax(1).softmax(1)), "head", "output"),
    (after("head", lambda y: y.roll(1, 1)), "head", "output"),
]


@pytest.mark.parametrize(("change", "layer", "kind"), FAULTS)
def test_a_fault_is_named(examine, net, change, layer, kind):
    result = examine(net, changed(net, change))
    assert result.is_build and not result.checked
    assert (result.cause.layer, result.cause.kind, result.cause.asleep) == (layer, kind, False)
    assert any(row.error_db < row.required_db for row in result.layers)


def test_a_fault_in_every_layer_is_still_a_fault(examine, net):
    def change(net):
        for block in net.blocks:
            block.norm.eps = 1e-3
        fold_norms(net)

    result = examine(net, changed(net, change))
    assert (result.cause.layer, result.cause.kind) == ("blocks.0.norm", "scale or epsilon")


def test_preprocessing_may_move_but_not_change(examine, net):
    baseline = ModelSpec(net, mean=0.5, std=0.25)
    inside = nn.Sequential(Apply(lambda x: (x - 0.5) / 0.25), net)
    assert examine(baseline, inside).checked
    for wrong in (net, ModelSpec(inside, mean=0.5, std=0.25), ModelSpec(net, mean=0.5, std=0.3)):
        assert examine(baseline, wrong).cause.kind == "preprocessing"


@pytest.mark.parametrize("parts", [["weight", "bias"], ["head"], ["norm"], ["hidden", "head"]])
def test_further_training_makes_a_version(examine, net, parts):
    version = changed(net, lambda net: train(net, parts, 3e-3))
    result = examine(net, version)
    assert (result.is_build, result.cause, result.checked) == (False, None, False)
    assert examine(net, version, assume_build=True).cause


@pytest.mark.parametrize("gradients", [True, False])
def test_the_search_wakes_a_clip_that_no_seed_reaches(examine, net, pixels, gradients, monkeypatch):
    if not gradients:
        monkeypatch.setattr(waking, "peaks", lambda *_: [])
    peak = float(net.blocks(net.act(net.stem(pixels))).max())
    clipped = changed(net, after("blocks.1.act", lambda y: y.clamp(max=1.02 * peak)))
    assert torch.equal(clipped(pixels), net(pixels))
    cause = examine(net, clipped).cause
    assert (cause.layer, cause.kind) == ("blocks.1.act", "clipping or saturation")
    assert cause.asleep


def test_a_clip_out_of_reach_is_mentioned_and_not_blamed(examine, net, pixels):
    peak = float(net.act(net.stem(pixels)).max())
    clipped = changed(net, after("act", lambda y: y.clamp(max=3 * peak)))
    result = examine(net, clipped, constraints="linf:eps=1/255")
    assert result.cause is None and not result.checked
    assert result.unchecked.startswith("act departs")


def test_searched_inputs_keep_to_their_constraints(net, seeds):
    x = seeds.batch(slice(None))
    peaks = waking.peaks(load_models([net], seeds), x)
    for constraint in load_constraints(["lighting", "occlusion", "blackout", "linf"], seeds):
        starts, edits = waking.explore(x, constraint, peaks, 8, Rng(0))
        assert constraint.holds(starts, edits).all() and (edits.x != starts).any()


def test_float16_overflow(examine, net):
    def widen(net):
        net.hidden.weight *= 2.0**12
        net.hidden.bias *= 2.0**12
        net.head.weight /= 2.0**12

    wide = changed(net, widen)
    rows = np.random.default_rng(0).normal(size=(40, 32))
    rows[7] *= 30
    tail = nn.Sequential(wide.hidden, nn.ReLU(), wide.head)
    result = examine(tail, copy.deepcopy(tail).half(), rows, task="regress")
    cause = result.cause
    assert cause, result
    assert (cause.layer, cause.kind) == ("0", "overflow")


def test_exported_and_scripted_forms_keep_their_names(examine, net, pixels, tmp_path):
    torch.export.save(torch.export.export(net, (pixels[:4],)), tmp_path / "net.pt2")
    faulty = changed(net, put("blocks.1.conv", "padding_mode", "reflect"))
    for form in (tmp_path / "net.pt2", torch.jit.trace(net, pixels[:2])):
        assert examine(form, net).checked
        assert examine(form, faulty).cause.layer == "blocks.1.conv"


def test_writes_through_views_are_followed(examine, net):
    def in_place(y):
        y = y.clone()
        y[:, :4].sigmoid_()
        y[:, 6] = 0
        return y

    def apart(y):
        return torch.cat([y[:, :4].sigmoid(), y[:, 4:6], 0 * y[:, :1], y[:, 7:]], 1)

    assert examine(*(changed(net, after("stem", way)) for way in (in_place, apart))).checked


def test_signals_and_values(examine):
    torch.manual_seed(0)
    pool = nn.AdaptiveAvgPool1d(2), nn.Flatten()
    net = nn.Sequential(nn.Conv1d(3, 6, 5, padding=2), nn.Tanh(), *pool, nn.Linear(12, 1))
    windows = np.random.default_rng(0).normal(size=(20, 40, 3)).astype("float32")
    assert examine(net, copy.deepcopy(net).half(), windows, task="regress").checked
    circular = changed(net, put("0", "padding_mode", "circular"))
    assert examine(net, circular, windows, task="regress").cause.kind == "padding"
    squashed = nn.Sequential(net, nn.Sigmoid())
    assert examine(net, squashed, windows, task="regress").cause.kind == "output"


def test_a_function_is_judged_by_its_answers(examine, net):
    def function(change):
        return lambda x: change(net(torch.as_tensor(x).float().permute(0, 3, 1, 2)))

    same = examine(net, function(lambda y: y))
    assert same.is_build and not same.checked and "cannot be read" in same.unchecked
    twice = examine(net, function(lambda y: y.softmax(1).softmax(1)))
    assert twice.cause.kind == "output"
    other = examine(net, function(lambda y: y + y.roll(1, 1) / 9))
    assert (other.is_build, other.cause) == (None, None)


def test_a_deadline_leaves_it_unchecked(net, seeds):
    models, constraints = load_models([net, net], seeds), load_constraints([], seeds)
    result = diagnose(*models, seeds, constraints, deadline=time.perf_counter())
    assert not result.checked and "time ran out" in result.unchecked


def test_dead_channels_are_not_taken_for_quantisation():
    weights = torch.randn(32, 64, generator=torch.Generator().manual_seed(0))
    weights[:8] *= 1e-6
    assert formats.of_weights(weights, None).name == "float32"
    assert formats.of_weights((weights * 20).round() / 20, None).name == "int8"


def test_a_second_softmax_without_weights(examine):
    plain = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), Apply(lambda y: 9 * y))
    once = nn.Sequential(plain, nn.Softmax(1))
    assert examine(once, nn.Sequential(once, nn.Softmax(1))).cause.kind == "output"


def test_the_search_climbs_a_layer_that_has_no_neurons(examine, net, pixels):
    net.act = nn.LeakyReLU(0.3)
    lowest = float(net.stem(pixels).min())
    cause = examine(net, changed(net, after("stem", lambda y: y.clamp(min=1.02 * lowest)))).cause
    assert (cause.layer, cause.kind, cause.asleep) == ("stem", "clipping or saturation", True)
