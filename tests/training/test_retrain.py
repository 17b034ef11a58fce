import json
import shlex

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from deepxplore_py import generate, load_data, load_models
from deepxplore_py.cli import main
from deepxplore_py.errors import DeepXploreError
from deepxplore_py.models.training import Recipe, fit, trainee
from deepxplore_py.workflows.retrain import retrain
from deepxplore_py.workflows.retrain.rounds import learning_rate_for

PATCH, BALL = "occlusion:size=2x2", "linf:eps=12/255"
NETWORK = """
from torch import nn
def build():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)
    )
"""


@pytest.fixture(scope="module")
def files(blobs, tmp_path_factory):
    """Two MODELs that were trained apart, and their data."""
    folder, scope = tmp_path_factory.mktemp("models"), {}
    (folder / "net.py").write_text(NETWORK)
    np.savez(folder / "data.npz", x=blobs[0], y=blobs[1])
    exec(NETWORK, scope)
    for seed in (0, 1):
        torch.manual_seed(seed)
        network, data = scope["build"](), load_data(blobs)
        recipe = Recipe(epochs=4, batch_size=16, learning_rate=0.01)
        fit(network, data.batch(slice(None)), torch.tensor(data.y), recipe, seed=seed)
        torch.save(network.state_dict(), folder / f"net{seed}.pt")
    models = [f"{folder}/net.py:build,weights={folder}/net{seed}.pt" for seed in (0, 1)]
    return models, folder / "data.npz"


def test_retraining_cuts_findings_and_generate_takes_the_printed_models(files, blobs, tmp_path):
    (models, data), out = files, tmp_path / "new models"
    originals = {path: path.read_bytes() for path in data.parent.glob("*.*")}
    arguments = ["-m", models[0], "-m", models[1], "--data", data, "-c", PATCH, "--out", out]
    tuning = ["--rounds", 6, "--learning-rate", 0.02]
    result = CliRunner().invoke(main, ["retrain", *map(str, arguments + tuning)])
    assert result.exit_code == 0, result.output
    assert {path: path.read_bytes() for path in data.parent.glob("*.*")} == originals

    printed = shlex.split(result.stdout.partition("The new models:")[2])[1::2]
    assert printed == json.loads((out / "retrain.json").read_text())["models"]
    before, after = (
        generate(group, blobs, constraints=PATCH, certify="none", out=tmp_path / name).summary.found
        for name, group in (("before", models), ("after", printed))
    )
    assert after < before / 2


def test_held_out_samples_never_reach_training_even_as_copies(files, blobs, tmp_path):
    (x, y), seen = blobs, []
    result = retrain(
        files[0],
        (x, y),
        holdout=(x[:50], y[:50]),
        constraints=PATCH,
        rounds=2,
        train=lambda network, x, y: seen.append(x),
        out=tmp_path,
    )
    assert len(seen) == 4
    inputs = (torch.cat(seen) * 255).round().flatten(1).numpy()
    shared = (inputs[:, None] == x.reshape(300, -1)).sum(2)
    # An input has at least 60 of its 64 pixels from its seed.
    assert (shared[:, 50:].max(1) >= 60).all()
    assert (shared[:, :50] < 30).all()
    assert result.before == result.after


def test_models_that_are_alike_and_wrong_do_not_look_good(blobs, tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    options = {
        "constraints": PATCH,
        "rounds": 1,
        "check": False,
        "holdout": (blobs[0][:60], blobs[1][:60]),
    }
    result = retrain([network, network], blobs, out=tmp_path, **options)
    (model,) = load_models([network], load_data(blobs))
    right = (
        model.predict(load_data(blobs).batch(slice(60))).argmax(1).numpy() == blobs[1][:60]
    ).mean()
    assert list(result.after.yields.values()) == [0]
    assert list(result.after.accuracy.values()) == pytest.approx([right, right])
    assert all(error >= 1 - right for own in result.after.errors.values() for error in own.values())
    assert len(set(result.models)) == 2


def test_unlabelled_data_is_labelled_by_agreement(files, blobs, tmp_path):
    result = retrain(files[0], blobs[0], constraints=PATCH, rounds=1, out=tmp_path)
    assert set(result.before.accuracy.values()) == {1.0}
    assert "Agreement with the originals" in str(result)


@pytest.mark.parametrize(("method", "ending"), [("pgd", "net0.pt"), ("oats", "net0.oat,lam=0.3")])
def test_adversarial_methods_lower_the_error_under_search(method, ending, files, blobs, tmp_path):
    x, y = blobs
    options = {"method": method, "epochs": 15, "learning_rate": 0.01, "holdout": (x[:100], y[:100])}
    result = retrain(files[0][:1], blobs, constraints=BALL, out=tmp_path, **options)
    assert result.models[0].endswith(ending)
    (before,), (after,) = (each.errors["net0"].values() for each in (result.before, result.after))
    assert after < before


def test_oats_measures_and_prints_every_width(files, blobs, tmp_path):
    # Blends of two classes, on which the widths do not all answer alike.
    held = load_data((blobs[0][:100] // 2 + blobs[0][1:101] // 2, blobs[1][:100]))
    options = {"method": "oats", "epochs": 1, "learning_rate": 1e-4, "holdout": held}
    result = retrain(files[0][:1], blobs, constraints=BALL, out=tmp_path, **options)
    assert [form.width for form in result.slim] == [0.75, 0.5]
    printed = [shlex.split(line)[1] for line in str(result).splitlines() if "-m " in line]
    models = load_models(printed, held)
    assert [model.network.get_submodule("0").out_channels for model in models] == [4, 3, 2]

    answers = [model.predict(held.batch(slice(None))).argmax(1).numpy() for model in models]
    shares = [f"{(each == held.y).mean():.1%}" for each in answers]
    assert len(set(shares)) > 1
    header, _, row = str(result).splitlines()[2:5]
    assert header.split() == ["Before", "After", "Width", "0.75", "Width", "0.5"]
    assert row.split()[2:] == shares
    stored = json.loads((tmp_path / "retrain.json").read_text())
    assert [form["models"][0] for form in stored["slim"]] == printed[1:]


def test_once_for_all_training_leaves_frozen_layers_alone(blobs, tmp_path):
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(144, 3)
    network = nn.Sequential(*layers)
    network[0].requires_grad_(False)
    options = {"method": "oat", "epochs": 1, "learning_rate": 0.01, "check": False}
    result = retrain([network], blobs, constraints=BALL, out=tmp_path, **options)
    new = load_models(result.models, load_data(blobs))[0].network.state_dict()
    assert torch.equal(new["0.weight"], network[0].weight)
    assert not torch.equal(new["3.weight"], network[3].weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pgd"}, "-c linf"),
        ({"method": "pgd", "rounds": 2}, "findings only"),
        ({"rounds": 0}, "above 0"),
        ({"holdout": np.zeros((5, 9, 9, 1), np.uint8)}, "same size"),
        ({"holdout": "all"}, "no part of it"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(options, message, files, tmp_path):
    models, data = files
    options = {key: data if str(value) == "all" else value for key, value in options.items()}
    with pytest.raises(DeepXploreError, match=message):
        retrain(models, data, out=tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_the_originals_folder_is_never_written_to(files):
    models, data = files
    with pytest.raises(DeepXploreError, match="not an empty folder"):
        retrain(models, data, out=data.parent)


def test_a_delicate_network_gets_a_gentler_learning_rate():
    def rate(scale):
        """The same function with weights `scale` times smaller, on inputs as many times larger."""
        x = np.random.default_rng(0).normal(size=(600, 20))
        data, network = load_data((scale * x, (x[:, 0] > 0) * 1)), nn.Linear(20, 2, bias=False)
        network.weight.data = torch.tensor([[-1.0], [1]]) * torch.eye(20)[0] / scale
        return learning_rate_for(trainee(load_models([network], data)[0]), data)

    assert rate(1) >= 10 * rate(300)


def test_a_baseline_is_searched_beside_the_candidate_and_stays_as_it_is(files, blobs, tmp_path):
    (old, new), _ = files
    (baseline,) = load_models([old], load_data(blobs))

    def black_box(x):
        return baseline.predict(torch.tensor(x).movedim(3, 1)).numpy()

    options = {"constraints": PATCH, "rounds": 4, "learning_rate": 0.02}
    result = retrain([new], blobs, baseline=black_box, out=tmp_path, **options)
    before, after = (measures.errors for measures in (result.before, result.after))
    assert len(result.models) == 1
    assert after["black_box"] == before["black_box"]
    assert after["net1"][PATCH] < before["net1"][PATCH]
