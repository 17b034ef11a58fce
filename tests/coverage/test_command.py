import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from deepxplore_py import demo
from deepxplore_py.cli import main
from deepxplore_py.data import load_data
from deepxplore_py.errors import DataError, ModelError, UsageError
from deepxplore_py.models import load_models
from deepxplore_py.workflows.coverage import measure_coverage

LENET = ["-m", "deepxplore_py.demo:lenet1"]
DIGITS = "deepxplore_py.demo:digits"

# What DeepXplore's own code computes for its three LeNets on the first MNIST test images.
PUBLISHED = {
    (0.25, 10): [18, 95, 184],
    (0.25, 100): [25, 105, 208],
    (0.5, 10): [17, 77, 139],
    (0.5, 100): [20, 97, 177],
    (0.75, 10): [16, 50, 66],
    (0.75, 100): [20, 79, 122],
}


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_coverage_equals_the_original_codes(data_dir, framework):
    pytest.importorskip(framework)
    pytest.importorskip("h5py")
    from benchmarks.published import lenets

    data = load_data(data_dir / "mnist" / "test.npz").take(slice(100))
    models = load_models(lenets(framework), data)
    for (threshold, count), expected in PUBLISHED.items():
        result = measure_coverage(models, data.take(slice(count)), threshold=threshold)
        assert [model.covered for model in result.models] == expected
        assert [model.total for model in result.models] == [52, 148, 268]


@pytest.mark.parametrize(
    ("criterion", "covered", "total"),
    [("nc", 2, 6), ("kmnc", 5, 20), ("nbc", 3, 10), ("snac", 2, 5), ("tknc", 2, 6)],
)
def test_each_criterion_on_a_model_worked_by_hand(criterion, covered, total):
    """The neurons are relu(a), relu(b), 0, and the logits relu(a), relu(b), -relu(a)."""
    network = torch.nn.Sequential(
        torch.nn.Linear(2, 3, bias=False), torch.nn.ReLU(), torch.nn.Linear(3, 3, bias=False)
    )
    network[0].weight.data = torch.tensor([[1.0, 0], [0, 1], [0, 0]])
    network[2].weight.data = torch.tensor([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0]])
    profile, inputs = np.array([[0, 0], [4, 4]]), np.array([[9, 1], [2, 1]])
    options = {"criterion": criterion, "profile": profile, "sections": 4, "threshold": 0.8}
    (model,) = measure_coverage([network], inputs, **options).models
    assert (model.covered, model.total) == (covered, total)


def test_json_is_all_that_goes_to_stdout():
    arguments = ["coverage", *LENET, "--inputs", DIGITS, "--threshold", "0.75", "--json"]
    result = CliRunner().invoke(main, arguments)
    (model,) = measure_coverage([demo.lenet1()], demo.digits(), threshold=0.75).models
    assert 0 < model.covered == model.total - len(model.uncovered) < model.total
    record = {"name": "lenet1", "covered": model.covered, "total": model.total}
    assert json.loads(result.stdout) == {"models": [record]}


def test_a_profile_does_not_leave_its_own_ranges():
    arguments = ["coverage", *LENET, "--inputs", DIGITS, "--profile", DIGITS, "--criterion", "NBC"]
    assert "lenet1    0.0%  0 of " in CliRunner().invoke(main, arguments).stdout


def test_what_cannot_be_measured_is_refused():
    net, x = demo.lenet1(), demo.digits().x[:20]
    with pytest.raises(UsageError, match="--profile"):
        measure_coverage([net], x, criterion="kmnc")
    with pytest.raises(UsageError, match="no criterion"):
        measure_coverage([net], x, criterion="mcdc")
    with pytest.raises(DataError, match="no ranges"):
        measure_coverage([net], x, criterion="snac", profile=x[:1])
    with pytest.raises(DataError, match="of one kind"):
        measure_coverage([net], x, criterion="snac", profile=x.repeat(3, 3))
    with pytest.raises(ModelError, match="does not show its neurons"):
        measure_coverage([lambda x: np.asarray(x).reshape(len(x), -1)[:, 400:410]], x)


def test_a_profile_is_the_training_part_of_an_archive(tmp_path):
    path, x = tmp_path / "both.npz", demo.digits().x
    np.savez(path, x_train=x[:20], x_test=x[20:60])
    (together,), (apart,) = (
        measure_coverage([demo.lenet1()], inputs, criterion="nbc", profile=profile).models
        for inputs, profile in [(path, path), (x[20:60], x[:20])]
    )
    assert together.covered == apart.covered > 0


def test_what_a_factory_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "net.py").write_text("from deepxplore_py.demo import lenet1\nprint('Loading')")
    arguments = ["coverage", "-m", f"{tmp_path}/net.py:lenet1", "--inputs", DIGITS, "--json"]
    result = CliRunner().invoke(main, arguments)
    assert "Loading" in result.stderr
    assert json.loads(result.stdout)["models"][0]["name"] == "lenet1"
