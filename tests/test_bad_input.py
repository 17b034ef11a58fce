"""Every command answers bad input with status 2 and the cause, and changes no file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from deepxplore_py.cli import main

MODELS = """
import torch
from torch import nn

def good(level=0.4):
    layer = nn.Linear(64, 2)
    weight, bias = torch.tensor([[-1.0], [1.0]]), 64 * torch.tensor([level, -level])
    layer.load_state_dict({"weight": weight.expand(2, 64), "bias": bias})
    return nn.Sequential(nn.Flatten(), layer)

def other():
    return good(0.5)

def nan():
    return good(float("nan"))
"""

# Each is valid as it stands, and ends in the option that names its inputs.
COMMANDS = {
    "generate": "generate -m {model} -m nets.py:other --out out --seeds",
    "coverage": "coverage -m {model} --inputs",
    "certify": "certify -m {model} --inputs",
    "retrain": "retrain -m {model} -m nets.py:other --rounds 1 --out out --data",
    "audit": "audit -m {model} --out out --data",
}
BAD_MODELS = {
    "empty.pt2": "is empty",
    "text.pt2": "not a model",
    "nets.py:nan": "returns NaN",
}
BAD_DATA = {
    "cut.npz": "cut short",
    "empty.csv": "is empty",
    "nets.py": "not a kind of file",
    "nan.npz": "Input 3 has NaN",
    "pickled.npz": "pickled",
    "bomb": "128,000,000 pixels",
}
BAD_CONSTRAINTS = {
    "cut.toml": "TOML",
    "lighting:max": "key=value",
    "occlusion:size=9x9": "within the images' 8x8",
}


def line(command, more="", *, model="nets.py:good", data="good.npz"):
    return f"{COMMANDS[command].format(model=model)} {data} {more}"


def cases():
    for command in COMMANDS:
        yield from ((line(command, model=model), cause) for model, cause in BAD_MODELS.items())
        yield from ((line(command, data=data), cause) for data, cause in BAD_DATA.items())
        yield line(command, "--config cut.toml"), "not valid TOML"
    for command in ("generate", "retrain"):
        yield from ((line(command, f"-c {c}"), cause) for c, cause in BAD_CONSTRAINTS.items())
    for writer in ("demo", "augment run", line("generate"), line("retrain"), line("audit")):
        yield f"{writer} --out nets.py/out", "Cannot write"
    for model, cause in BAD_MODELS.items():
        yield f"replay run -m nets.py:other -m {model}", cause
    for reader in ("report", "replay -m nets.py:good -m nets.py:other", "augment --out out.npz"):
        yield f"{reader} bomb", "not a run folder"
        yield f"{reader} cut-run", "run.json is damaged"
    yield line("generate", "--out cut-run --resume"), "run.json is damaged"
    yield line("coverage", "--criterion kmnc --profile cut.npz"), "cut short"
    yield line("retrain", "--holdout cut.npz"), "cut short"
    yield line("audit", "--reference nets.py:nan"), "returns NaN"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("bad_input"))
        y = np.arange(64) % 2
        x = 60 + 100 * y[:, None, None] + np.random.default_rng(0).integers(9, size=(64, 8, 8))
        np.savez("good.npz", x=x, y=y)
        np.savez("nan.npz", x=np.where(np.arange(64)[:, None, None] == 3, np.nan, x), y=y)
        np.savez("pickled.npz", x=x.astype(object), y=y)
        Path("bomb").mkdir()
        for name, content in {
            "nets.py": MODELS.encode(),
            "empty.pt2": b"",
            "text.pt2": b"Not found",
            "empty.csv": b"",
            "cut.npz": Path("good.npz").read_bytes()[:1000],
            "cut.toml": b"[lighting]\nmax = ",
            "bomb/huge.pgm": b"P5 60000 60000 255\n",
        }.items():
            Path(name).write_bytes(content)
        result = CliRunner().invoke(main, line("generate", "-c lighting --num-seeds 2 --out run"))
        assert result.exit_code == 0, result.output
        manifest = shutil.copytree("run", Path("cut-run")) / "run.json"
        manifest.write_bytes(manifest.read_bytes()[:200])
        yield Path.cwd()


def contents(folder):
    paths = (path for path in folder.rglob("*") if not {"__pycache__", ".lock"} & set(path.parts))
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize(("arguments", "cause"), list(cases()))
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(folder, arguments, cause):
    before = contents(folder)
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert contents(folder) == before
