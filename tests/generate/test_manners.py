"""The caller's modes make no difference, and a run folder does not name its user."""

import logging
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py import ModelSpec, demo, generate, load_data, replay
from deepxplore_py.errors import RunError
from deepxplore_py.models.backends.torch import kernels

SEEDS = load_data(demo.digits(), count=50)


def found(out, models=None, **options):
    models = models or [demo.lenet1(), demo.lenet4()]
    run = generate(models, SEEDS, constraints="blackout", certify="none", out=out, **options)
    return [(finding.id, finding.labels) for finding in run.findings]


@pytest.fixture
def float64():
    models = [demo.lenet1(), demo.lenet4()]
    torch.set_default_dtype(torch.float64)
    yield models
    assert torch.get_default_dtype() == torch.float64
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return found(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_makes_no_difference(mode, plain, tmp_path):
    with mode():
        assert found(tmp_path) == plain != []


def test_nor_does_the_default_type(plain, float64, tmp_path):
    assert found(tmp_path, float64) == plain


def test_findings_are_judged_without_the_regrouped_kernels(tmp_path, monkeypatch):
    models = [demo.lenet1(), demo.lenet1()]
    real, calls = kernels.KERNELS["conv2d"], []

    def astray(x, *rest):
        """Right on the few inputs that loading tries, and wrong by turns on a search's batches."""
        result = real(x, *rest)
        calls.append(len(x) > 16 and result is not None)
        return result.roll(len(calls) % 5, 3) if calls[-1] else result

    monkeypatch.setitem(kernels.KERNELS, "conv2d", astray)
    assert found(tmp_path, models) == []
    assert any(calls)


def test_notes_go_through_logging(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "deepxplore_py"):
        found(tmp_path, [lambda x: x[:, :10, 14, 0]], check=False)
    assert "No model gives gradients" in caplog.text


def test_no_file_of_a_run_names_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "alice"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "net.py").write_text("from deepxplore_py.demo import lenet1 as build\n")
    (home / "faults.toml").write_text("[blackout]\n")
    np.savez(home / "seeds.npz", x=SEEDS.x)
    for out, recorded in ((home / "runs" / "a", "../net.py"), (tmp_path / "b", "~/net.py")):
        model = f"{home}/net.py:build"
        run = generate(
            [model], home / "seeds.npz", constraints=home / "faults.toml", certify="none", out=out
        )
        assert run.manifest.models[0].spec == f"{recorded}:build"
        assert not any(b"alice" in file.read_bytes() for file in out.rglob("*.*"))
        assert not replay(run, [model]).notes


@pytest.mark.parametrize("change", ["activation", "preprocessing", "function"])
def test_resume_refuses_a_model_that_behaves_otherwise(change, tmp_path):
    weights = np.random.default_rng(0).normal(size=(784, 10))

    def model(changed):
        if change == "function":
            return lambda x: x.reshape(len(x), -1) @ (weights + 0.01 * changed * weights[::-1])
        if change == "preprocessing":
            return ModelSpec(demo.lenet1(), mean=0.01 * changed)
        return nn.Sequential(demo.lenet1(), nn.LeakyReLU(0.5 + 0.1 * changed))

    options = {"resume": True, "check": False}
    assert found(tmp_path, [model(0)], **options) == found(tmp_path, [model(0)], **options)
    with pytest.raises(RunError, match="the models"):
        found(tmp_path, [model(1)], **options)


def test_a_fault_of_ours_is_not_blamed_on_the_folder(tmp_path, monkeypatch):
    found(tmp_path)
    monkeypatch.setattr("deepxplore_py.reporting.wording.Wording.sentence", None)
    with pytest.raises(TypeError):
        str(replay(tmp_path, [demo.lenet1(), demo.lenet4()]))


def test_a_worker_keeps_a_windows_drive():
    pytest.importorskip("distributed")
    from deepxplore_py.pipeline.cluster.bundle import under

    places = [under(Path("scratch"), PureWindowsPath(f"{drive}:/a/net.onnx")) for drive in "CD"]
    assert places == [Path("scratch/C/a/net.onnx"), Path("scratch/D/a/net.onnx")]
