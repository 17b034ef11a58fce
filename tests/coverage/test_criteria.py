"""Each criterion against its definition, written as plain loops over small whole numbers."""

from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py.coverage import (
    BoundaryCoverage,
    NeuronCoverage,
    Profile,
    SectionCoverage,
    StrongActivationCoverage,
    TopKCoverage,
)
from deepxplore_py.errors import UsageError
from deepxplore_py.models.base import Activations, Layer

LAYERS = (Layer("first", 3), Layer("second", 2))
PEERS = [range(3)] * 3 + [range(3, 5)] * 2
ROWS = st.lists(st.lists(st.integers(-2, 4), min_size=5, max_size=5), min_size=1, max_size=6)


def activations(rows):
    def of_layer(extreme):
        return [[extreme(row[j] for j in peers) for peers in PEERS] for row in rows]

    fields = (rows, of_layer(min), of_layer(max))
    return Activations(*(torch.tensor(field).float().reshape(-1, 5) for field in fields))


def nc(row, n, low, high):
    layer = [row[j] for j in PEERS[n]]
    return [2 * (row[n] - min(layer)) > max(layer) - min(layer)]


def kmnc(row, n, low, high):
    edges = [low + Fraction(i * (high - low), 3) for i in range(4)]
    return [edges[i] <= row[n] < edges[i + 1] or (i == 2 and row[n] == high) for i in range(3)]


def nbc(row, n, low, high):
    return [row[n] < low, row[n] > high]


def snac(row, n, low, high):
    return [row[n] > high]


def tknc(row, n, low, high):
    ahead = [j for j in PEERS[n] if (row[j], -j) > (row[n], -n)]
    return [len(ahead) < 2 and len({row[j] for j in PEERS[n]}) > 1]


CRITERIA = {
    nc: lambda profile: NeuronCoverage(LAYERS, 0.5),
    kmnc: lambda profile: SectionCoverage(LAYERS, profile, 3),
    nbc: lambda profile: BoundaryCoverage(LAYERS, profile),
    snac: lambda profile: StrongActivationCoverage(LAYERS, profile),
    tknc: lambda profile: TopKCoverage(LAYERS, 2),
}


@pytest.mark.parametrize("definition", CRITERIA)
@given(training=ROWS, rows=ROWS, split=st.integers(0, 6))
def test_a_criterion_equals_its_definition_in_any_order_and_batching(
    definition, training, rows, split
):
    expected = {}
    for n, column in enumerate(zip(*training, strict=True)):
        if definition in (nc, tknc) or min(column) < max(column):
            hits = [definition(row, n, min(column), max(column)) for row in rows]
            expected[n] = [any(goal) for goal in zip(*hits, strict=True)]

    profile = Profile.of(activations([row]) for row in training)
    whole, merged, part = (CRITERIA[definition](profile) for _ in range(3))
    whole.update(activations(rows))
    for row in reversed(rows[split:]):
        merged.update(activations([row]))
    part.update(activations(rows[:split]))
    merged.merge(part)

    for coverage in (whole, merged):
        assert coverage.covered.flatten().tolist() == [h for hs in expected.values() for h in hs]
        assert sorted(coverage.targets().tolist()) == [n for n in expected if not all(expected[n])]


def test_targets_come_nearest_to_the_threshold_first():
    coverage = NeuronCoverage(LAYERS, 0.5)
    coverage.update(activations([[0, 4, 1, 2, 2]]))
    assert coverage.best.tolist() == [0, 1, 0.25, 0, 0]
    assert coverage.targets().tolist() == [2, 0, 3, 4]


def test_a_constant_layer_covers_nothing_even_at_threshold_zero():
    coverage = NeuronCoverage(LAYERS, 0)
    coverage.update(activations([[3, 3, 3, 0, 0]]))
    assert not coverage.covered.any()


def test_settings_out_of_range_are_refused():
    with pytest.raises(UsageError, match="threshold"):
        NeuronCoverage(LAYERS, float("nan"))
    with pytest.raises(UsageError, match="sections"):
        SectionCoverage(LAYERS, Profile.of([activations([[0] * 5])]), 10**9)
    with pytest.raises(UsageError, match="top 0"):
        TopKCoverage(LAYERS, 0)
