"""Each workflow on a GPU, checked on the CPU."""

import numpy as np
import pytest
import torch

import deepxplore_py as dx
from deepxplore_py import demo
from deepxplore_py.models import Whitebox
from tests.analytic import Threshold

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

KINDS = [
    "lighting",
    "occlusion",
    "blackout",
    "linf",
    "contrast",
    "blur",
    "rotation",
    "shift",
    "fog",
]


def lenets():
    return [demo.lenet1(), demo.lenet4(), demo.lenet5()]


@pytest.mark.parametrize("strategy", ["guided", "paper", "random"])
def test_findings_are_repeatable_and_replay_on_the_cpu(tmp_path, strategy):
    options = {"constraints": KINDS, "strategy": strategy, "coverage_target": 0.9, "num_seeds": 50}
    first, second = (
        dx.generate(lenets(), demo.digits(), out=tmp_path / name, device="cuda", **options)
        for name in "ab"
    )
    assert first.findings
    assert [f.change for f in first.findings] == [f.change for f in second.findings]
    for device in ("cpu", "cuda"):
        assert len(dx.replay(first, lenets(), device=device).failing) == first.summary.found


def test_tables_and_black_boxes(tmp_path):
    rows = np.array([[0.1, 0.15], [0.2, 0.1], [0.9, 0.95]])
    for name, second in [
        ("white", Threshold(0.6)),
        ("black", lambda x: Threshold(0.6)(torch.as_tensor(x))),
    ]:
        run = dx.generate([Threshold(0.4), second], rows, out=tmp_path / name, device="cuda")
        assert [0.4 < run.input(finding).mean() < 0.6 for finding in run.findings] == [True] * 3


def test_coverage_and_radii_equal_those_on_the_cpu():
    digits = demo.digits().take(slice(4))
    cpu, cuda = (dx.measure_coverage(lenets(), digits, device=d) for d in ("cpu", "cuda"))
    assert [m.covered for m in cpu.models] == [m.covered for m in cuda.models]
    for method in ("lipschitz", "bounds"):
        cpu, cuda = (
            [
                each.radius
                for each in dx.certify_inputs(lenets()[:1], digits, method=method, device=d)
                .models[0]
                .inputs
            ]
            for d in ("cpu", "cuda")
        )
        assert cuda == pytest.approx(cpu, rel=0.02)


class Recurrent(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.last = kind(3, 8, batch_first=True), torch.nn.Linear(8, 2)

    def forward(self, x):
        return self.last(self.cell(x.reshape(-1, 4, 3))[0][:, -1])


class Flagged(torch.nn.Linear):
    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=False):
            return super().forward(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "build",
    [
        lambda: Recurrent(torch.nn.LSTM),
        lambda: Recurrent(torch.nn.GRU),
        lambda: Recurrent(torch.nn.RNN),
        lambda: torch.jit.script(Recurrent(torch.nn.LSTM)),
        lambda: Flagged(12, 2),
    ],
    ids=["lstm", "gru", "rnn", "scripted lstm", "sets cudnn's flags"],
)
def test_gradients_equal_those_on_the_cpu(build):
    net, data = build(), dx.load_data(np.random.default_rng(0).normal(size=(16, 12)))
    gradients = []
    for device in ("cpu", "cuda"):
        (model,) = dx.load_models([net], data, device=device, task="classify")
        assert isinstance(model, Whitebox), model.notes
        x = data.batch(slice(None), device)
        gradients.append(model.gradient(x, lambda rows, logits, _: logits[:, 0])[1].cpu())
    assert gradients[0].any()
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    assert torch.backends.cudnn.enabled
    assert torch.backends.cudnn.allow_tf32
