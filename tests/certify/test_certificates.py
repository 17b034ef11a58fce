import json
import math
import re

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from deepxplore_py.certify import Certifier, Prover, Smoothing, keeps_label, margins
from deepxplore_py.certify.regions import largest_radius
from deepxplore_py.certify.smoothing import clopper_pearson
from deepxplore_py.cli import main
from deepxplore_py.data import units
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models.graph import LipschitzLayer
from deepxplore_py.workflows.certify import certify_inputs


def small():
    torch.manual_seed(1)
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 4)
    )
    nn.init.normal_(net[-1].weight)
    return net


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("steps", [1, 10, 48])
def test_a_witness_is_an_image_with_another_label_at_the_stated_distance(norm, steps, load):
    model, x = load(small(), count=20)
    found = margins(model, x, norm=norm, steps=steps)
    assert found.distance.isfinite().all()
    assert found.witness.min() >= 0 and found.witness.max() <= 1
    for row, witness in enumerate(found.witness):
        assert small()(witness[None]).argmax() != found.label[row]
    lengths = (found.witness - units(x)).flatten(1).norm(2 if norm == "l2" else math.inf, dim=1)
    torch.testing.assert_close(found.distance.float(), lengths)


def test_the_default_margin_is_tighter_than_deepfool(load):
    model, x = load(small(), count=40)
    ratio = margins(model, x).distance / margins(model, x, method="deepfool").distance
    assert ratio.mean() < 0.98


def test_a_quick_search_loses_little_and_saves_most_gradient_calls(load, monkeypatch):
    model, x = load(small(), count=40)
    full, gradient, rows = margins(model, x).distance, model.gradient, []
    monkeypatch.setattr(model, "gradient", lambda x, f: rows.append(len(x)) or gradient(x, f))
    ratio = margins(model, x, quick=True).distance / full
    assert ratio.median() < 1.01 and ratio.mean() < 1.03
    assert sum(rows) < 15 * len(x)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_step_onto_a_plateau_is_taken_back(norm, module, load):
    """The boundary is at x[0] = 0. Around it the slope soon fades, so Newton's method diverges."""
    model, x = load(module(lambda x: x[:, :1].tanh() * x.new_tensor([1, -1])), (3,), count=8)
    x[:, 0] = torch.linspace(1.5, 3, 8)
    assert (margins(model, x, norm=norm).distance < 1.01 * x[:, 0]).all()


def test_an_input_that_is_still_far_from_the_boundary_gets_more_steps(module, load):
    """The boundary is at x[0] = 0, and each of Newton's steps gets only 1 nearer."""
    model, x = load(module(lambda x: x[:, :1].expm1() * x.new_tensor([1, -1])), (3,), count=8)
    x[:, 0] = torch.linspace(6, 10, 8)
    assert (margins(model, x, steps=6).distance < 1.06 * x[:, 0]).all()
    assert margins(model, x, steps=1).distance.isfinite().all()


@pytest.mark.parametrize("method", ["projection", "deepfool"])
def test_no_inputs_have_no_margins(method, load):
    model, x = load(small())
    assert margins(model, x[:0], method=method).witness.shape == x[:0].shape


def test_a_constant_model_has_a_finite_radius_and_no_margin(load):
    model, x = load(small())
    model.network[-1].weight.zero_()
    ((certificate,),) = Certifier([model]).certify(x[:1])
    assert certificate.margin is None and 1e3 < certificate.radius < math.inf
    assert torch.equal(margins(model, x).witness, units(x))


def test_a_tie_is_not_certified(load):
    model, x = load(nn.Linear(3, 2, bias=False), (3,))
    assert "tie" in Prover(model, x).radii(x * 0, "l2", "bounds")[0].reason


def test_certificates_do_not_depend_on_the_rest_of_the_batch(load):
    model, x = load(small())
    certifier = Certifier([model], method="bounds")
    together, ((alone,),) = certifier.certify(x), certifier.certify(x[3:4])
    assert certifier.certify(x) == together
    assert alone.radius == pytest.approx(together[3][0].radius, rel=1e-9)
    assert alone.margin == pytest.approx(together[3][0].margin, rel=1e-4)
    assert certifier.certify(x[:0]) == []


def test_black_boxes_and_regression_models_say_why_they_have_no_certificate(load):
    net = small()
    box, x = load(lambda x: net(torch.as_tensor(x)).detach().numpy())
    values, _ = load(small(), regression=True)
    for certificate, reason in zip(
        Certifier([box, values]).certify(x)[0], ["black box", "regress"], strict=True
    ):
        assert certificate.margin is certificate.radius is None and reason in certificate.reason
    with pytest.raises(ModelError, match="gradients"):
        margins(box, x)


def test_a_radius_beyond_a_counterexample_is_withdrawn(load):
    class Boastful(LipschitzLayer):
        def forward(self, x):
            return x * 10

        def lipschitz(self, shape):
            return 1.0

    model, x = load(nn.Sequential(Boastful(), nn.Linear(4, 3)), (4,))
    assert all(
        one.radius is None and "assumption" in one.reason
        for (one,) in Certifier([model]).certify(x)
    )
    (report,) = certify_inputs([model], x).models
    assert report.lipschitz is None and "steeper" in report.reason


@pytest.mark.parametrize(("method", "size"), [("lipschitz", 1e-4), ("bounds", 0.004)])
def test_a_box_is_proved_only_for_a_label_that_every_model_keeps(method, size, load):
    (model, x), (other, _) = load(small()), load(small())
    labels, lower, upper = model.predict(x).argmax(1), units(x) - size, units(x) + size
    certifier = Certifier([model, other], method=method)
    assert certifier.keeps_label(x, lower, upper, labels).sum() >= 4
    assert not certifier.keeps_label(x, lower, upper, (labels + 1) % 4).any()
    witness = margins(model, x, norm="linf").witness
    assert not certifier.keeps_label(
        x, lower.minimum(witness), upper.maximum(witness), labels
    ).any()
    assert not certifier.keeps_label(x, witness, witness, labels).any()
    other.network[-1].weight.neg_()
    assert not Certifier([model, other], method=method).keeps_label(x, lower, upper, labels).any()


@pytest.mark.parametrize("size", [1e20, 1e37, 1e300, math.inf])
def test_overflow_is_never_a_proof(size, load):
    net = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 2))
    nn.init.normal_(net[-1].weight)
    model, x = load(net, (3,))
    assert margins(model, x).distance.max() < 1e6
    assert not Prover(model, x).keeps_label(x, x - size, x + size, model.predict(x).argmax(1)).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_wide_box_does_not_lose_its_near_end_to_rounding(dtype, load):
    dense = nn.Linear(2, 2).to(dtype)
    dense.load_state_dict(
        {"weight": torch.tensor([[1.0, 0], [0, 0]]), "bias": torch.tensor([-3, -1])}
    )
    model, x = load(dense, (2,))
    x[:, 0] = 5
    lower, upper = (x.index_fill(1, torch.tensor(0), end) for end in (0, 1e18))
    labels = model.predict(x).argmax(1)
    assert (model.predict(lower).argmax(1) != labels).all()
    assert not Prover(model, x).keeps_label(x, lower, upper, labels).any()
    assert Prover(model, x).keeps_label(x, x - 2, x + 100, labels).all()


def test_a_box_can_be_decided_in_one_call_and_a_bad_one_is_refused(load):
    model, x = load(small())
    labels, x = model.predict(x).argmax(1), units(x)
    assert keeps_label(model, x - 1e-3, x + 1e-3, labels).any()
    assert not keeps_label(model, x * 0, x * 0 + 1, labels).any()
    for lower, upper in ((x + 0.1, x), (x * math.nan, x), (x[:2], x)):
        with pytest.raises(UsageError):
            keeps_label(model, lower, upper, labels)


@pytest.mark.parametrize("first", [1e-6, 0.3, 50])
@pytest.mark.parametrize("power", [1, 2.5, 6])
def test_the_radius_search_ends_just_below_the_root(first, power):
    found = largest_radius(lambda r: 5 - 5 * (r / 0.2) ** power, 5, 0, first, 100)
    assert 0.2 / 1.0101 <= found < 0.2
    assert largest_radius(lambda r: math.nan, 5, 0.01, first, 100) == 0.01


def test_clopper_pearson_matches_scipy():
    beta = pytest.importorskip("scipy.stats").beta
    for votes, trials in ((1, 10), (50, 100), (990, 1000), (1000, 1000), (99_000, 100_000)):
        expected = beta.ppf(0.001, votes, trials - votes + 1)
        assert clopper_pearson(votes, trials, 0.001) == pytest.approx(expected, abs=1e-8)
    assert clopper_pearson(0, 10, 0.001) == 0


def test_smoothing_a_linear_model_nearly_reaches_its_true_distance(load):
    model, x = load(lambda x: np.stack([x[:, 0], -x[:, 0]], 1), (2,))
    smoothing = Smoothing(sigma=0.5, samples=20_000)
    label, radius = smoothing.certify(model, torch.tensor([-0.6, 3.0], dtype=x.dtype))
    assert label == 1 and 0.55 < radius < 0.6
    assert smoothing.certify(model, x[0] * 0)[1] is None


@pytest.fixture
def certify(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), dtype=np.uint8)
    y = small()(torch.from_numpy(x).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    y[:2] = (y[:2] + 1) % 4
    np.savez(tmp_path / "data.npz", x=x, y=y)
    arguments = ["certify", "-m", f"{__file__}:small", "--inputs", str(tmp_path / "data.npz")]
    return lambda *more: CliRunner().invoke(main, [*arguments, *more])


def test_json_follows_the_contract_and_bounds_never_lose_to_lipschitz(certify):
    radii = []
    for method in ("lipschitz", "bounds"):
        output = json.loads(certify("--json", "--norm", "linf", "--method", method).stdout)
        ((model,),) = output.values()
        assert model["name"] == "small" and model["lipschitz"] > 0
        assert [one["index"] for one in model["inputs"]] == list(range(12))
        assert all(0 < one["radius"] < one["margin"] for one in model["inputs"])
        radii.append(np.array([one["radius"] for one in model["inputs"]]))
    assert (radii[1] > radii[0]).all()


def test_the_text_keeps_correct_and_wrong_inputs_apart(certify):
    text = " ".join(certify("--norm", "linf").stdout.split())
    for words in (
        "margin, correct 10 of 10",
        "radius, wrong 2 of 2",
        "standard error",
        "relu, maxpool",
        "gradient norm",
        "under one grey level",
    ):
        assert words in text


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_every_printed_bound_is_a_bound(norm, certify):
    for seed in range(4):
        options = ("--num-inputs", "1", "--seed", str(seed), "--norm", norm)
        (model,) = json.loads(certify(*options, "--json").stdout)["models"]
        (exact,), text = model["inputs"], certify(*options).stdout
        for name, sign in (("radius", -1), ("margin", 1)):
            for shown in re.search(rf"{name}, \w+ +1 of 1 +(\S+) +(\S+)", text).groups():
                assert 0 <= sign * (float(shown) / exact[name] - 1) < 1e-3
        assert float(re.search("Lipschitz bound (.*);", text)[1]) >= model["lipschitz"]


def test_a_small_chance_of_error_is_not_shown_as_none(certify):
    assert "at most 1e-08" in certify("--method", "smoothing", "--alpha", "1e-8").stdout


def test_smoothing_is_labelled_and_kept_apart(certify):
    assert "not of the model" in certify("--method", "smoothing", "--samples", "50").stdout
    (model,) = json.loads(certify("--method", "smoothing", "--sigma", "0.02", "--json").stdout)[
        "models"
    ]
    assert model["lipschitz"] is None and model["smoothing"]["sigma"] == 0.02
    assert {one["margin"] for one in model["inputs"]} == {None}
    assert "smoothing" in {one["method"] for one in model["inputs"]}


@pytest.mark.parametrize(
    "options", ["--sigma 0.5", "--method smoothing --sigma nan", "--method smoothing --samples 5"]
)
def test_bad_settings_are_refused(options, certify):
    assert certify(*options.split()).exit_code == 2


def test_summaries_and_the_gradient_norm_of_a_linear_model():
    dense, x = nn.Linear(6, 3), np.random.default_rng(0).normal(size=(30, 6))
    (model,) = certify_inputs([dense], x).models
    exact = torch.linalg.matrix_norm(dense.weight, 2).item()
    assert 0.99 * exact < model.gradient_norm < exact * 1.00001
    assert model.lipschitz == pytest.approx(exact)
    found, summary = np.array([one.margin for one in model.inputs]), model.summary("margin")
    assert summary.mean == pytest.approx(found.mean())
    assert summary.standard_error == pytest.approx(found.std(ddof=1) / math.sqrt(30))
    assert model.summary("margin", correct=False) is None
