import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from deepxplore_py import demo
from deepxplore_py.cli import main
from deepxplore_py.data import units

FACTORIES = (demo.lenet1, demo.lenet4, demo.lenet5)


def test_the_shipped_files_stay_under_two_megabytes():
    assert sum(file.stat().st_size for file in demo.FOLDER.glob("*.*")) < 2_000_000


@pytest.mark.parametrize("factory", FACTORIES)
def test_each_network_reads_the_digits(factory):
    digits = demo.digits()
    assert np.bincount(digits.y).tolist() == [50] * 10
    labels = factory()(units(digits.batch(slice(None)))).argmax(1).numpy()
    assert (labels == digits.y).mean() > 0.97


def test_the_demo_finds_real_disagreements_and_keeps_an_earlier_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = tmp_path / "deepxplore-demo" / "run.json"
    earlier.parent.mkdir()
    earlier.write_text("earlier")

    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)

    assert result.exit_code == 0, result.stderr
    assert "deepxplore-demo-2" in result.stdout
    assert earlier.read_text() == "earlier"
    folder = tmp_path / "deepxplore-demo-2"
    findings = list(map(json.loads, (folder / "findings.jsonl").read_text().splitlines()))
    assert len(findings) > 100
    pixels = np.stack([Image.open(folder / finding["file"]) for finding in findings])
    x = torch.tensor(pixels)[:, None] / 255
    labels = torch.stack([factory()(x).argmax(1) for factory in FACTORIES])
    assert (labels != labels[0]).any(0).all()
