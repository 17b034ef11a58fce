import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks import peers
from deepxplore_py import Settings, demo, load_data, load_models
from deepxplore_py.certify import margins
from deepxplore_py.constraints import Edits, load_constraints
from deepxplore_py.errors import UsageError
from deepxplore_py.search import Engine
from deepxplore_py.search.strategies.guided import EFFORTS
from tests.analytic import Threshold, grey, linear


def start(sources, seeds, spec, **options):
    data, settings = load_data(seeds), Settings(**options)
    models = load_models(sources, data, regression=settings.tolerance is not None)
    x = data.batch(slice(None))
    engine = Engine(models, settings, x[:8])
    return engine, engine.search(engine.survey(x).seeds, load_constraints(spec, data)[0], 0)


def search(*arguments, **options):
    engine, search = start(*arguments, **options)
    return engine.confirm(search)


def digits(count):
    return demo.digits().take(slice(count))


def black_box(network):
    return lambda x: network(torch.as_tensor(x).reshape(-1, 1, 28, 28)).detach().numpy()


@pytest.mark.parametrize("effort", ["default", "thorough"])
def test_lighting_finds_the_least_shift_in_either_direction(effort):
    # The models differ on levels 101 to 109, and are out of reach of the last seed.
    models = [Threshold(100.5 / 255), Threshold(109.5 / 255)]
    hits = search(models, grey(60, 100, 150, 250), "lighting", effort=effort)
    assert hits.rows.tolist() == [0, 1, 2]
    assert hits.edits.params[:, 0].tolist() == [41, 1, -41]


def test_lighting_finds_what_enumeration_finds():
    networks = [nn.Sequential(build(), nn.Softmax(1)) for build in (demo.lenet1, demo.lenet5)]
    expected = peers.enumerate_lighting(networks, digits(40).batch(slice(None)).numpy(), 76)
    assert expected > 3
    assert len(search(networks, digits(40), "lighting", effort="thorough").rows) == expected
    assert len(search(networks, digits(40), "lighting").rows) == expected


def test_occlusion_is_placed_where_it_matters():
    watcher = Threshold(0.95, region=np.s_[:, :, 9:11, 3:5])
    hits = search([watcher, Threshold(0.9)], grey(50, side=16), "occlusion:size=2x2")
    assert (hits.edits.x[0, 0] != 50).nonzero().tolist() == [[9, 3], [9, 4], [10, 3], [10, 4]]


def test_blackout_uses_the_fewest_squares():
    # Each square takes a sixteenth off the mean, so it takes two to fall below 0.9.
    hits = search([Threshold(0.9), Threshold(0.1)], grey(255), "blackout:size=2x2,count=6")
    assert (hits.edits.x == 0).sum() == 8


def test_linf_backs_off_when_all_models_cross_in_one_step():
    models = [Threshold(104 / 255), Threshold(104.4 / 255)]
    hits = search(models, grey(100, 97, 111), "linf:eps=0.3")
    means = hits.edits.x.float().mean((1, 2, 3))
    assert len(means) == 3
    assert ((means > 104) & (means < 104.4)).all()


@pytest.mark.parametrize("spec", ["lighting", "occlusion", "blackout", "linf:eps=0.2"])
def test_a_model_against_itself_gives_nothing(spec):
    assert not len(search([demo.lenet1(), demo.lenet1()], digits(12), spec).rows)


def test_a_slightly_changed_model_is_told_from_the_original():
    tuned = copy.deepcopy(original := demo.lenet4())
    generator = torch.Generator().manual_seed(0)
    for weight in tuned.parameters():
        weight.data *= 1 + 0.01 * torch.randn(weight.shape, generator=generator)
    assert len(search([original, tuned], digits(30), "linf:eps=0.2").rows) >= 27


@pytest.mark.parametrize("spec", ["occlusion:size=10x10,at=0x0", "linf:eps=0.1"])
def test_giving_up_early_loses_few_findings(spec, monkeypatch):
    def found():
        return len(search([demo.lenet4(), demo.lenet5()], digits(500), spec).rows)

    default = found()
    monkeypatch.setitem(EFFORTS, "default", replace(EFFORTS["default"], patience=1e6))
    assert default >= 0.96 * found()


def test_one_model_is_tested_against_its_own_answer():
    hits = search([Threshold(100.5 / 255)], grey(90, 10), "lighting")
    assert (hits.rows.tolist(), hits.edits.params.tolist()) == ([0], [[11]])
    assert len(search([demo.lenet1()], digits(20), "linf:eps=0.3").rows) == 20


@pytest.mark.parametrize("spec", ["occlusion", "blackout", "linf:eps=0.1"])
def test_guided_finds_more_than_the_other_strategies(spec):
    models = [demo.lenet1(), demo.lenet4(), demo.lenet5()]
    found = {
        name: len(search(models, digits(40), spec, strategy=name, max_iterations=20).rows)
        for name in ("guided", "paper", "random")
    }
    assert found["guided"] > max(found["paper"], found["random"])


@pytest.mark.parametrize("spec", ["lighting", "occlusion:size=8x8", "linf:eps=0.3"])
def test_the_papers_algorithm_climbs_to_a_disagreement(spec):
    hits = search(
        [Threshold(0.4), Threshold(0.6, slope=10)], grey(*[80] * 8), spec, strategy="paper"
    )
    # Where the weak model is the chosen one, the other's score holds the input back.
    assert 0 < len(hits.rows) < 8


@pytest.mark.parametrize("spec", ["occlusion:size=6x6", "blackout:size=3x3", "linf:eps=0.15"])
def test_without_any_gradient_the_search_still_beats_random(spec):
    models = [black_box(demo.lenet1()), black_box(demo.lenet5())]
    engine, climbed = start(models, digits(30), spec, max_iterations=80)
    random = search(models, digits(30), spec, strategy="random", max_iterations=80)
    assert "blind" in engine.ensemble.notes()[0]
    assert len(engine.confirm(climbed).rows) > len(random.rows)


def test_zero_gradients_are_reported_and_searched_around():
    class Stepped(Threshold):
        def forward(self, x):
            return super().forward((x * 255).round() / 255)

    engine, search = start([Stepped(0.4), Stepped(0.9)], grey(100), "linf:eps=0.1")
    assert "zero gradients" in engine.ensemble.notes()[0]
    assert len(engine.confirm(search).rows) == 1


def test_regression_with_and_without_the_sign_rule():
    # The models are 0.1 * x1 apart, and their signs differ only where -0.1 * x1 < x0 < 0.
    models, rows = (
        [linear([1.0, 0.0]), linear([1.0, 0.1])],
        np.array([[3.5, 0.5], [-4.5, 1.5], [2.5, 9.5]]),
    )
    for opposite_signs in (False, True):
        hits = search(models, rows, "features", tolerance=0.5, opposite_signs=opposite_signs)
        first, second = hits.edits.x.T
        assert len(hits.rows) >= 2
        assert (second > 5).all()
        assert not opposite_signs or ((first < 0) & (first > -0.1 * second)).all()


@pytest.mark.parametrize(("output", "scale"), [(0, 1.0), (3, 1.0), (2, 1e-6)])
def test_regression_on_any_output_and_at_any_scale(output, scale):
    first, second = nn.Linear(2, 4, bias=False), nn.Linear(2, 4, bias=False)
    first.weight.data, second.weight.data = torch.full((2, 4, 2), scale)
    second.weight.data[output, 1] *= 2
    rows = np.array([[0.5, 0.1], [0.7, 0.2], [0.1, 9.5]])
    assert len(search([first, second], rows, "features", tolerance=scale).rows) == 2


def test_one_regression_model_is_held_to_its_own_value():
    rows = np.array([[0.5, 0.5], [2.5, 1.5], [1.5, 0.7]])
    hits = search([linear([1.0, 0.0])], rows, "features", tolerance=1.2)
    assert hits.rows.tolist() == [0, 1]


def test_confirm_trusts_nothing_that_the_search_claims():
    engine, search = start([Threshold(0.9), Threshold(0.95)], grey(50), "linf")
    search.keep(torch.tensor([0]), search.constraint.start(search.seeds.x))
    assert not len(engine.confirm(search).rows)
    search.keep(torch.tensor([0]), Edits(search.seeds.x + 185, search.best.params))
    with pytest.raises(UsageError, match="over its budget"):
        engine.confirm(search)


def test_no_more_models_are_asked_than_a_finding_needs():
    engine, search = start([Threshold(0.4), Threshold(0.6), Threshold(0.8)], grey(50, 50), "linf")
    search.found[:], before = False, engine.ensemble.tally.calls
    # The second model parts from the first at 130, and only the third does at 180.
    edits = search.constraint.start(load_data(grey(130, 180)).batch(slice(None)))
    search.submit(torch.arange(2), edits)
    assert search.found.all()
    assert engine.ensemble.tally.calls - before == 2 + 3


@pytest.mark.parametrize("most", [1, 4, 9])
def test_no_seed_takes_more_steps_than_max_iterations(most):
    models = [demo.lenet1(), demo.lenet4(), demo.lenet5()]
    for row in range(4):
        data = demo.digits().take(slice(row, row + 1))
        x, constraint = data.batch(slice(None)), load_constraints("occlusion:size=3x3", data)[0]
        steps, propose = [], constraint.propose
        constraint.propose = lambda *given, s=steps, p=propose: s.append(given) or p(*given)
        engine = Engine(load_models(models, data), Settings(max_iterations=most), x)
        engine.search(engine.survey(x).seeds, constraint, 0)
        assert 1 <= len(steps) <= most


def test_a_descent_has_time_to_use_a_budget_of_seven_single_levels():
    hits = search([Threshold(106.5 / 255), Threshold(0.9)], grey(100), "linf:eps=7/255")
    assert hits.edits.x.unique().tolist() == [107]


class RuledOut(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return nn.functional.pad(self.network(x), (0, 1), value=-torch.inf)


def test_a_class_that_is_ruled_out_leaves_the_gradients_and_margins_whole():
    data = digits(4)
    x = data.batch(slice(None))
    plain, padded = load_models([demo.lenet1(), RuledOut(demo.lenet1())], data)

    def objective(rows, logits, neurons):
        return logits[:, 0] + 0 * neurons.scaled()[:, 0]

    expected = plain.gradient(x, objective, -1)[1]
    torch.testing.assert_close(padded.gradient(x, objective, -1)[1], expected)
    found, wanted = (margins(model, x).distance for model in (padded, plain))
    torch.testing.assert_close(found, wanted, rtol=0.05, atol=0)
