"""The rule of `detect`, and what a finding says."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.object_judge import objects_differ
from deepxplore_py import (
    DeepXploreError,
    audit,
    certify_inputs,
    generate,
    load_data,
    load_models,
    retrain,
)
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.tasks import Detect, Scores, drawing
from deepxplore_py.tasks.detect.boxes import best_pairs
from tests.tasks.scenes import Blocks, Colours, scenes

TASK = Detect()
HERE, BESIDE, AWAY = (0.1, 0.1, 0.5, 0.5), (0.3, 0.1, 0.7, 0.5), (0.6, 0.6, 0.9, 0.9)
NEAR = (0.245, 0.1, 0.645, 0.5)
"""It overlaps HERE by 0.47: enough to suppress it, and too little to match it."""


def says(*rows, listed=False):
    """Each row is a box, and its scores for two classes."""
    boxes, scores = (torch.tensor([[row[part] for row in rows]]) for part in (0, slice(1, None)))
    return best_pairs(boxes, scores, listed=listed)


def happened(before, after):
    (own,) = TASK.accounts(Scores([after]), Scores([before]), None)
    return [(event["kind"], event["label"]) for event in own[0]["events"]]


@pytest.mark.parametrize(
    ("before", "after", "gap", "events"),
    [
        ([(HERE, 0.9, 0.0)], [(HERE, 0.1, 0.0)], 0.8, [("missed", 0)]),
        ([(HERE, 0.0, 0.1)], [(HERE, 0.0, 0.6)], 0.5, [("invented", 1)]),
        ([(HERE, 0.9, 0.0)], [(HERE, 0.0, 0.7)], 0.9, [("relabelled", 0)]),
        ([(HERE, 0.9, 0.0)], [(BESIDE, 0.8, 0.0)], 0.9, [("moved", 0)]),
        ([(HERE, 0.9, 0.0)], [(AWAY, 0.8, 0.0)], 0.9, [("missed", 0), ("invented", 0)]),
        # Much less sure, but still reported.
        ([(HERE, 0.9, 0.0)], [(HERE, 0.31, 0.0)], 0, []),
        # It merely crosses the threshold.
        ([(HERE, 0.35, 0.0)], [(HERE, 0.25, 0.0)], 0.1, []),
        # It loses a tie in suppression, or a tie between classes.
        ([(HERE, 0.81, 0.0), (NEAR, 0.8, 0.0)], [(HERE, 0.8, 0.0), (NEAR, 0.81, 0.0)], 0, []),
        ([(HERE, 0.61, 0.6)], [(HERE, 0.6, 0.61)], 0, []),
    ],
)
def test_what_happened(before, after, gap, events):
    assert TASK.gap(says(*before), says(*after)).item() == pytest.approx(gap)
    assert happened(says(*before), says(*after)) == events


def test_a_score_within_rounding_of_the_threshold_decides_nothing():
    gap = TASK.gap(says((HERE, 0.9, 0.0)), says((HERE, 0.29999, 0.0)))
    assert not TASK.splits(gap)
    assert not TASK.clears(gap)


def test_a_box_that_a_model_drops_itself_may_have_merely_crossed_its_threshold():
    gone = says((HERE, 0.0, 0.0), listed=True)
    assert TASK.clears(TASK.gap(says((HERE, 0.35, 0.0), listed=True), gone))
    assert TASK.splits(TASK.gap(says((HERE, 0.55, 0.0), listed=True), gone))
    assert TASK.clears(TASK.gap(*(says((box, 0.9, 0.0), listed=True) for box in (HERE, NEAR))))


@given(st.integers(0, 10**6))
def test_the_rule_is_that_of_a_plain_implementation(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (400, 2))
    boxes = np.c_[corners, corners + rng.uniform(15, 40, (400, 2))]
    logits = rng.normal(-7, 2.2, (400, 4))
    sides = [
        (boxes + rng.normal(0, 0.5, boxes.shape), 1 / (1 + np.exp(-rng.normal(logits, 0.4))))
        for _ in range(2)
    ]
    clear = np.zeros((110, 110), bool)
    expected = objects_differ(*sides, clear) or objects_differ(*sides[::-1], clear)
    scores = [best_pairs(*(torch.tensor(t)[None] for t in side), listed=False) for side in sides]
    gap = TASK.gap(*scores)
    assert not (TASK.clears(gap) if expected else TASK.splits(gap))


@pytest.mark.parametrize(("constraint", "found"), [("size=16x16", False), ("size=6x16", True)])
@pytest.mark.parametrize("strategy", ["guided", "random"])
def test_an_object_under_a_patch_is_no_finding(constraint, found, strategy, tmp_path):
    x = np.full((2, 32, 32, 3), 50, np.uint8)
    x[:, :16, :16, 0] = 150
    constraint = f"occlusion:{constraint},at=0x0"
    run = generate([Blocks()], x, constraints=constraint, strategy=strategy, out=tmp_path)
    assert bool(run.findings) == found


def test_a_finding_says_and_shows_what_happened(tmp_path):
    x = np.full((2, 32, 32, 3), 50, np.uint8)
    x[:, :16, 16:, 1] = 250
    models = [Blocks(), Blocks(8)]
    run = generate(models, x, constraints="lighting", classes="red,green,blue", out=tmp_path)
    finding, name = run.findings[0], run.manifest.models[1].name
    assert Wording.of(run).pattern(finding) == f"{name} misses an object (green)"
    pictures = [run.task.overlay(run.input(finding), finding, model) for model in (0, 1)]
    has, lacks = ((picture == drawing.DISPUTED).all(2) for picture in pictures)
    assert has[40:120, 126:130].any(1).all()
    assert 0 < lacks[40:120, 126:130].any(1).mean() < 1
    assert not has[140:].any()


def test_the_options_are_the_tasks_own(tmp_path):
    options = {"constraints": "lighting", "min_gap": 0.01, "confidence": 0.6}
    assert generate([Blocks()], scenes(2), out=tmp_path / "a", **options).task == Detect(0.6, 0.01)
    with pytest.raises(DeepXploreError, match="--area does not apply to the task detect"):
        generate([Blocks()], scenes(2), area=0.1, out=tmp_path / "b")
    with pytest.raises(DeepXploreError, match="moves what is in a photo"):
        generate([Blocks()], scenes(2), constraints="lighting+rotation", out=tmp_path / "c")


def test_a_detector_that_is_fed_wrongly_is_stopped(tmp_path):
    net = Blocks()
    with pytest.raises(DeepXploreError, match="finds nothing in any seed, but does with range=255"):
        generate(
            [lambda x: net(torch.tensor(x).permute(0, 3, 1, 2) / 255)], scenes(8), out=tmp_path
        )


@pytest.mark.parametrize("net", [Blocks, Colours])
def test_outputs_are_no_neurons(net):
    (model,) = load_models([net(1)], load_data(scenes(8)))
    outputs, neurons = model.observe(load_data(scenes(2)).batch(slice(None)))
    assert neurons.mean.shape[1] == sum(layer.size for layer in model.layers) < outputs.shape[1]


@pytest.mark.parametrize(("net", "task"), [(Blocks, "detect"), (Colours, "segment")])
def test_commands_for_classifiers_say_that_they_do_not_apply(net, task, tmp_path):
    data = scenes(20), np.arange(20) % 2
    for command, call in {
        "certify": lambda: certify_inputs([net()], data),
        "retrain": lambda: retrain([net(), net()], data, out=tmp_path / "a"),
        "audit": lambda: audit(net(), data, out=tmp_path / "b"),
    }.items():
        with pytest.raises(DeepXploreError, match=f"{command} is for .* have the task {task}"):
            call()
