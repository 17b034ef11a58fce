"""The rule of `segment`, and the forms of a map."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from deepxplore_py import DeepXploreError, ModelSpec, generate, load_data, load_models
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.spaces import Preprocess
from deepxplore_py.tasks import Classify, Evidence, Segment, drawing
from tests.tasks.scenes import Colours, scenes

DATA = load_data(scenes(8))
TRUTH = torch.tensor(np.where(DATA.x.max(3) > 100, DATA.x.argmax(3) + 1, 0))


class Then(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.net, self.step = Colours(), step

    def forward(self, x):
        return self.step(self.net(x))


def labels(source, **options):
    (model,) = load_models([source], DATA, **options)
    return model, model.task.predictions(model.scores(model.predict(DATA.batch(slice(None)))))


def foreground(y):
    return y[:, 1:].amax(1, keepdim=True) - y[:, :1]


@pytest.mark.parametrize(
    ("step", "kind", "classes"),
    [
        (lambda y: y, "logits", 4),
        (lambda y: {"out": y, "aux": -y}, "logits", 4),
        (lambda y: y.softmax(1).permute(0, 2, 3, 1), "probabilities", 4),
        (lambda y: y.softmax(1).flatten(2).mT, "probabilities", 4),
        (lambda y: y.sigmoid(), "sigmoids", 4),
        (lambda y: y.argmax(1), "labels", 0),
        (lambda y: y.argmax(1)[:, ::4, ::4], "labels", 0),
        (lambda y: foreground(y).sigmoid(), "probabilities", 2),
        (lambda y: foreground(y).sigmoid().flatten(1), "probabilities", 2),
    ],
)
def test_each_form_of_map_is_told_and_read(step, kind, classes):
    model, said = labels(Then(step))
    assert (model.task.name, model.kind, model.outputs) == ("segment", kind, classes)
    assert (said == (TRUTH > 0 if classes == 2 else TRUTH)).all()


@pytest.mark.parametrize("step", [foreground, lambda y: y[:, 1:] / 10])
def test_a_map_that_may_be_depth_or_a_picture_is_asked_about(step, tmp_path):
    with pytest.raises(DeepXploreError, match="--task segment"):
        generate([Then(step)], DATA, out=tmp_path)


def test_masks_are_mapped_back_to_the_frame():
    said = labels(ModelSpec(Colours(), size="64x128", fit="letterbox"))[1]
    assert (said == TRUTH).float().mean() > 0.99
    said = labels(ModelSpec(Colours(), crop=16))[1]
    assert (said[:, 8:24, 8:24] == TRUTH[:, 8:24, 8:24]).all()
    assert (said >= 0).sum() == 8 * 16**2


@given(st.integers(0, 10**6), st.sampled_from([2, 3, 12]))
def test_each_pixel_is_judged_as_a_classifier_is(seed, classes):
    logits = 4 * torch.randn(2, classes, 8, 8, generator=torch.Generator().manual_seed(seed))
    logits[1, :, 0], logits[0, 0, 0] = 0, 30  # No preference at all, against a sure one.
    evidence = Evidence(
        model="m",
        outputs=logits.flatten(1),
        shape=logits.shape[1:],
        window=Preprocess().window(8, 8),
    )
    a, b = Segment().read(evidence).scores(logits.flatten(1)).split(1)
    expected = Classify().gap(*logits.log_softmax(1).flatten(2).mT) >= 0.01
    assert Segment().gap(a, b).item() == pytest.approx(expected.float().mean().item())


def test_a_finding_says_and_shows_what_happened(tmp_path):
    x = np.full((2, 32, 32, 3), 50, np.uint8)
    x[:, :16, 16:, 1] = 250
    options = {"constraints": "lighting", "classes": "ground,red,green,blue"}
    run = generate([Colours(), Colours(8)], x, out=tmp_path / "a", **options)
    finding, (old, new) = run.findings[0], (model.name for model in run.manifest.models)
    assert finding.gap == 0.25
    assert Wording.of(run).pattern(finding) == f"{new} says ground where {old} says green"
    marked = (run.task.overlay(run.input(finding), finding, 1) == drawing.DISPUTED).all(2)
    assert marked[:128, 128:].sum() == marked.sum() > 0
    assert not generate(
        [Colours(), Colours(8)], x, area=0.3, out=tmp_path / "b", **options
    ).findings
