import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from deepxplore_py import DeepXploreError, augment, build_report, compare, demo, replay
from deepxplore_py.cli import main
from deepxplore_py.pipeline.totals import RunTotals
from tests.gate.test_broken_models import Net, seeds

DATA, DARKEST = seeds(400, 0)
NAMES = ["cat", "dog", "emu", "fox"]


class Forgetful(nn.Module):
    """Takes a share of the seeds that it should notice for the next class."""

    def __init__(self, notices):
        super().__init__()
        self.notices = notices

    def forward(self, x):
        logits = Net()(x)
        # By the texture of the seed, which no change of lighting alters.
        unlucky = ((x[:, 0, 3, 3] - x[:, 0, 3, 2]) * 255).round() % 4 == 0
        return torch.where((self.notices(x, logits) & unlucky)[:, None], logits.roll(1, 1), logits)


def dogs(x, logits):
    return logits.argmax(1) == 1


def dusk(x, logits):
    return x.flatten(1).amax(1) < 0.62


def versions(candidate, out, data=DATA, **options):
    options = {"constraints": "lighting:max=0.07", "classes": NAMES} | options
    return compare(Net(), candidate, data, relation="version", out=out, **options)


def test_a_loss_on_one_class_is_named(tmp_path):
    result = versions(Forgetful(dogs), tmp_path)
    lost = int(
        (Forgetful(dogs)(torch.tensor(DATA[0][:, None] / 255)).argmax(1).numpy() != DATA[1]).sum()
    )
    worst = result.slices[1]
    assert (worst.name, worst.seeds, worst.regressions, worst.fixes) == ("class dog", 100, lost, 0)
    assert (result.verdict, result.status, bool(result)) == ("worse", 1, False)
    assert "on class dog" in str(result).splitlines()[0]
    assert all(finding.true_label == 1 for finding in result.examples[:3])


@pytest.mark.parametrize("labelled", [True, False])
def test_a_loss_in_dim_light_alone_is_named(labelled, tmp_path):
    data = DATA if labelled else DATA[0]
    result = versions(Forgetful(dusk), tmp_path, data, constraints="lighting:max=0.2")
    worse = {part.name for part in result.slices if part.worse}
    assert worse == {"lighting:max=0.2", "lighting:max=0.2 (darker)"}
    assert "darker" in result.headline
    assert result.slices[0].regressions == 0


def test_a_better_candidate_passes(tmp_path):
    result = compare(
        Forgetful(dogs), Net(), DATA, relation="version", constraints="lighting", out=tmp_path
    )
    assert (result.verdict, result.status) == ("no-worse", 0)


def test_too_few_seeds_decide_nothing(tmp_path):
    result = versions(Net(), tmp_path, seeds(20, 0)[0])
    assert (result.verdict, result.status) == ("inconclusive", 3)
    assert f"Give about {result.record.needed} seeds" in str(result)


@pytest.mark.parametrize("fault", ["nan", "raising", "exiting", "batches", "constant", "swapped"])
def test_a_broken_candidate_is_faulty(fault, tmp_path):
    result = versions(Net(fault, DARKEST - 3), tmp_path)
    assert (result.verdict, result.cause.kind) == ("faulty", "output")


def test_nothing_passes_against_a_broken_baseline(tmp_path):
    result = compare(Net("constant"), Net("constant"), DATA, check=False, out=tmp_path)
    assert result.verdict == "inconclusive"
    assert "baseline is broken" in result.headline


def test_values_are_compared_by_their_errors(tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    data = rows, rows.sum(1) + np.random.default_rng(1).normal(size=200) / 3
    good, poor = (lambda x: x.sum(1)), (lambda x: x[:, :2].sum(1))
    options = {"tolerance": 0.05, "relation": "version"}
    assert compare(good, poor, data, out=tmp_path / "a", **options).slices[0].worse
    assert compare(poor, good, data, out=tmp_path / "b", **options).slices[0].high < 0


def test_its_folder_is_a_run_folder(tmp_path):
    result = versions(Forgetful(dogs), tmp_path, constraints="occlusion:size=2")
    assert len(replay(result, [Net(), Forgetful(dogs)]).failing) == len(augment(result)) > 0
    assert build_report(tmp_path).exists()
    assert str(result.run) == str(result)


def test_a_resumed_comparison_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    data, add = seeds(2500, 0)[0], RunTotals.add
    whole = versions(Forgetful(dogs), tmp_path / "whole", data)

    def interrupted(totals, shard):
        add(totals, shard)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunTotals, "add", interrupted)
        versions(Forgetful(dogs), tmp_path / "cut", data)
    assert versions(Forgetful(dogs), tmp_path / "cut", data, resume=True).record == whole.record


def test_the_command_prints_json_and_exits_by_the_verdict(tmp_path):
    models = ["-m", "deepxplore_py.demo:lenet1", "-m", "deepxplore_py.demo:lenet4"]
    words = ["--seeds", "deepxplore_py.demo:digits", "--num-seeds", "20", "-c", "lighting"]
    done = CliRunner().invoke(main, ["compare", *models, *words, "--json", "--out", str(tmp_path)])
    result = json.loads(done.stdout)
    assert (done.exit_code, result["verdict"], result["cause"]) == (3, "inconclusive", None)
    assert {"name", "seeds", "regressions", "fixes", "low", "high", "worse"} <= set(
        result["slices"][0]
    )


@pytest.mark.parametrize("allow", ["2", "-1%", "0", "much"])
def test_an_allowance_must_be_a_share(allow, tmp_path):
    with pytest.raises(DeepXploreError, match="--allow"):
        compare(Net(), Net(), DATA, allow=allow, out=tmp_path)


def test_the_plugin_fails_with_the_summary(pytester):
    pytester.makepyfile(
        """
        from deepxplore_py import demo, load_data
        def test_it(deepxplore):
            seeds = load_data(demo.digits(), count=20)
            deepxplore.assert_no_worse(demo.lenet1(), demo.lenet4(), seeds, constraint="lighting")
        """
    )
    result = pytester.runpytest_inprocess("-p", "no:cacheprovider")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Inconclusive: on 20 seeds*", "*Give about*"])


def test_each_of_many_labels_counts(tmp_path):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(300, 6)), rng.normal(size=(6, 40))
    data = rows, rows @ weights + 1.5 * rng.normal(size=(300, 40)) > 0
    inverted = weights * np.where(np.arange(40) < 10, -1, 1)
    result = compare(
        lambda x: x @ weights, lambda x: x @ inverted, data, relation="version", out=tmp_path
    )
    assert result.slices[0].worse


def test_a_second_softmax_is_found(tmp_path):
    once, twice = (nn.Sequential(demo.lenet1(), *[nn.Softmax(1)] * times) for times in (1, 2))
    result = compare(once, twice, demo.digits(), num_seeds=40, constraints="lighting", out=tmp_path)
    assert (result.verdict, result.cause.kind) == ("faulty", "output")
