"""Factories get their own modules, leave the program's alone, and are known by their code."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from torch import nn

from deepxplore_py.models import load_models
from deepxplore_py.models.loading.factories import loaded_modules


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return f"{folder}/net.py:build"


@pytest.mark.parametrize("module", ["own_layers", "own_parts.layers"])
def test_each_factory_imports_its_own_neighbours(module, data, tmp_path):
    for width in (2, 3):
        layers = tmp_path / f"v{width}" / f"{module.replace('.', '/')}.py"
        layers.parent.mkdir(parents=True)
        layers.write_text(f"from torch import nn\nbuild = lambda: nn.Linear(144, {width})")
        (tmp_path / f"v{width}" / "net.py").write_text(f"from {module} import build")
    models = load_models([f"{tmp_path}/v{width}/net.py:build" for width in (2, 3, 2)], data)
    assert [model.outputs for model in models] == [2, 3, 2]
    files = {loaded.__file__ for name, loaded in loaded_modules() if name == module}
    assert len(files) == 2


@pytest.mark.parametrize("add", ["insert(0, root)", "append(root)"])
def test_each_factory_imports_what_it_puts_on_the_path(add, data, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for width in (2, 3):
        (root := tmp_path / f"v{width}" / "tools").mkdir(parents=True)
        layers = f"from torch import nn\nbuild = lambda: nn.Linear(144, {width})"
        (root.parent / "own_arch.py").write_text(layers)
        script = f"import sys\nroot = {str(root.parent)!r}\nsys.path.{add}\n"
        (root / "net.py").write_text(script + "from own_arch import build")
    models = load_models([f"{tmp_path}/v{width}/tools/net.py:build" for width in (2, 3) * 2], data)
    assert [model.outputs for model in models] == [2, 3, 2, 3]


def test_a_model_may_import_its_neighbours_as_it_runs(data, tmp_path):
    lazy = "def build(x):\n    from own_late import WIDTH\n    return x[:, 0, :WIDTH, 0]"
    specs = [write(tmp_path / f"v{n}", net=lazy, own_late=f"WIDTH = {n}") for n in (2, 3)]
    models = load_models(specs, data, task="regress")
    assert [model.predict(data.batch(slice(1))).shape[1] for model in models] == [2, 3]
    assert "own_late" not in sys.modules


def test_the_programs_module_of_the_same_name_is_neither_used_nor_lost(load, tmp_path, monkeypatch):
    write(tmp_path / "program", own_twin="WIDTH = 2")
    monkeypatch.syspath_prepend(tmp_path / "program")
    twin = __import__("own_twin")
    net = "import torch, own_twin\nbuild = lambda: torch.nn.Linear(144, own_twin.WIDTH)"
    assert load(write(tmp_path / "model", net=net, own_twin="WIDTH = 3")).outputs == 3
    assert sys.modules.pop("own_twin") is twin


@pytest.mark.parametrize("form", ["{}/net.py:build", "net:build"])
def test_the_hash_follows_the_code_but_not_the_folder(form, load, tmp_path, monkeypatch):
    def loaded(folder):
        monkeypatch.chdir(folder)
        return load(form.format(folder), task="regress")

    write(
        folder := tmp_path / "a",
        net="from own.head import build",
        own__head="from . import sizes\nbuild = lambda x: x[:, 0, : sizes.WIDTH, 0]",
        own__sizes="WIDTH = 2",
    )
    first = loaded(folder).info.sha256
    write(folder, unused="WIDTH = 9")
    assert loaded(shutil.copytree(folder, tmp_path / "b")).info.sha256 == first
    write(folder, own__sizes="WIDTH = 3")
    edited = loaded(folder)
    assert edited.outputs == 3
    assert edited.info.sha256 != first


LIVE = """
from torch import nn
def bend(x):
    return x.{}()
class Net(nn.Flatten):
    def forward(self, x):
        return bend(super().forward(x))
net, function = Net(), lambda x: net(x)
"""


@pytest.mark.parametrize("name", ["net", "function"])
def test_a_live_model_is_hashed_with_its_code(name, load):
    def made(activation, blank_lines=0):
        exec("\n" * blank_lines + LIVE.format(activation), scope := {"__name__": "own_cell"})
        return scope[name]

    models = [made("tanh"), made("tanh", 3), made("sin")]
    first, moved, other = (load(model, task="regress").info.sha256 for model in models)
    assert first == moved != other
    sent = pickle.loads(pytest.importorskip("cloudpickle").dumps(models[0]))
    assert load(sent, task="regress").info.sha256 == first


def test_files_and_stock_modules_are_hashed_by_their_bytes_alone(source, load):
    assert load(source("pt2")).info.sha256 == hashlib.sha256(source("pt2").read_bytes()).hexdigest()
    net = nn.Linear(144, 2)
    weights = b"".join(part.detach().numpy().tobytes() for part in net.parameters())
    assert load(net).info.sha256 == hashlib.sha256(weights).hexdigest()


MANNERS = """
import os, sys, tempfile, numpy, torch
import deepxplore_py as dx

def state():
    own = [name for name in sys.modules if name.startswith(("own_", "net_"))]
    files = [os.fstat(number)[:3] for number in (0, 1, 2)]
    ours = [os.environ.get(key) for key in ("TF_CPP_MIN_LOG_LEVEL", "TF_FORCE_GPU_ALLOW_GROWTH")]
    flags = torch.get_default_dtype(), torch.backends.cudnn.conv.fp32_precision
    return own, files, ours, flags, list(sys.path)

def use(models):
    seeds = numpy.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), dtype="uint8")
    with tempfile.TemporaryDirectory() as out:
        dx.generate(models, seeds, out=out, certify="none", check=False, constraints="lighting")

before = state()
use(sys.argv[1:])
assert state() == before, (state(), before)
environment = dict(os.environ)
use(sys.argv[1:])
assert dict(os.environ) == environment
if "tensorflow" in sys.modules:
    assert sys.modules["tensorflow"].config.experimental.tensor_float_32_execution_enabled()
"""


def test_the_api_leaves_the_process_as_it_was_and_shows_no_banner(source, tmp_path):
    net = f"""
import sys, torch
sys.path.append({str(tmp_path / "lib")!r})
import own_width
torch.set_default_dtype(torch.float64)
build = lambda: torch.nn.Linear(144, own_width.WIDTH)
"""
    extras = find_spec("tensorflow") and find_spec("ai_edge_litert")
    others = [source(form) for form in (["keras", "tflite"] if extras else ["script"])]
    models = [write(tmp_path, net=net, lib__own_width="WIDTH = 5"), *others]
    env = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, "-c", MANNERS, *models]
    result = subprocess.run(command, capture_output=True, text=True, env=env)
    said = [line for line in result.stderr.splitlines() if not line.startswith("Note:")]
    assert (result.returncode, said) == (0, []), result.stderr
