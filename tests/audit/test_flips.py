"""On Gaussian classes, whose exact posteriors are known."""

import pytest
import torch

from deepxplore_py.poison.flips import likely_classes, true_classes

FLIPS = torch.tensor([[0.7, 0.3, 0], [0, 1, 0], [0, 0, 1]])


def gaussians(apart, matrix):
    """The exact log-posterior of the class, labels drawn by the matrix, and Bayes's verdict."""
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(3000) % 3
    scores = (
        apart * (apart * torch.eye(3)[classes] + torch.randn(3000, 3, generator=generator))
    ).log_softmax(1)
    labels = matrix[classes].multinomial(1, generator=generator)[:, 0]
    joint = scores.exp() * matrix[:, labels].T
    return scores, labels, joint / joint.sum(1, keepdim=True)


@pytest.mark.parametrize("sharpness", [0.5, 1, 2])
def test_flips_are_judged_as_bayes_would_however_the_models_are_calibrated(sharpness):
    scores, labels, bayes = gaussians(3, FLIPS)
    chances = true_classes((sharpness * scores).log_softmax(1), labels)
    assert (bayes.argmax(1) != labels).sum() > 250
    assert (chances.argmax(1) != bayes.argmax(1)).sum() < 15


@pytest.mark.parametrize("apart", [0.5, 1.5, 3])
def test_classes_that_overlap_are_not_taken_for_flips(apart):
    scores, labels, _ = gaussians(apart, torch.eye(3))
    assert (scores.argmax(1) != labels).sum() > 50
    assert (true_classes(scores, labels).argmax(1) == labels).all()


def test_flips_that_the_models_learnt_are_undone():
    scores, labels, bayes = gaussians(3, FLIPS)
    chances = likely_classes((scores.exp() @ FLIPS).log(), labels)
    assert (chances.argmax(1) != bayes.argmax(1)).sum() < 15
