"""What the answers alone tell of two models whose layers cannot be read."""

import torch
from torch import Tensor

from deepxplore_py.diagnose.pairs import row_errors
from deepxplore_py.diagnose.result import Cause, Diagnosis
from deepxplore_py.diagnose.wording import ADVICE
from deepxplore_py.models import Model

SAME = 1e-8
"""The share of their power by which two float32 builds' answers may differ."""


def by_answers(baseline: Model, candidate: Model, x: Tensor, unchecked: str) -> Diagnosis:
    expected, got = baseline.attempt(x), candidate.attempt(x)
    if expected.shape != got.shape:
        evidence = "It has another number of outputs than the baseline."
        return Diagnosis(is_build=None, evidence=evidence, unchecked=unchecked)
    if _same(expected, got) or _same(baseline.scores(expected), candidate.scores(got)):
        evidence = "Its answers are the baseline's, but for rounding."
        return Diagnosis(is_build=True, evidence=evidence, unchecked=unchecked)
    guesses = {
        "It applies a softmax once too often.": [expected.softmax(1).softmax(1)]
        + [expected.softmax(1)] * (baseline.kind == "probabilities"),
        "It gives the same outputs in another order.": [
            expected[:, torch.cdist(got.T[None], expected.T[None])[0].argmin(1)]
        ]
        if got.shape[1] <= 4096 and _same(expected.sort(1).values, got.sort(1).values)
        else [],
    }
    for explanation, tried in guesses.items():
        if any(_same(guess, got) for guess in tried):
            cause = Cause(
                layer="output",
                candidate_layer="output",
                kind="output",
                explanation=explanation,
                advice=ADVICE["output"],
                asleep=False,
            )
            evidence = "Its answers follow exactly from the baseline's."
            return Diagnosis(is_build=True, evidence=evidence, unchecked=unchecked, cause=cause)
    evidence = "Its answers differ from the baseline's, and its layers cannot be compared."
    return Diagnosis(is_build=None, evidence=evidence, unchecked=unchecked)


def _same(expected: Tensor, got: Tensor) -> bool:
    """The power is that about the mean, since a softmax of many probabilities is nearly even."""
    spread = row_errors(expected, expected.mean()).sum()
    return bool(row_errors(expected, got).sum() <= SAME * spread + 1e-14 * expected.square().mean())
