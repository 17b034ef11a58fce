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


def test_a_flow_is_found_among_more_classes_than_the_shortlist_holds():
    generator, classes = torch.Generator().manual_seed(0), torch.arange(4000) % 40
    scores = 6 * (6 * torch.eye(40)[classes] + torch.randn(4000, 40, generator=generator))
    labels = torch.where((classes == 7) & (torch.arange(4000) < 1200), 31, classes)
    assert (true_classes(scores.log_softmax(1), labels).argmax(1) == classes).all()


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_two_classes_that_nothing_tells_apart_are_not_taken_for_flips(share):
    scores, labels, _ = gaussians(4, torch.eye(3))
    generator = torch.Generator().manual_seed(1)
    twins = (labels == 0) & (torch.rand(3000, generator=generator) < share)
    split = (torch.tensor(share).logit() + 0.2 * torch.randn(3000, generator=generator)).sigmoid()
    scores = torch.cat([scores, scores[:, :1] + split[:, None].log()], 1)
    scores[:, 0] += (1 - split).log()
    labels[twins] = 3
    assert (true_classes(scores, labels).argmax(1) == labels).all()


def test_only_a_trusted_model_may_contradict_a_whole_class():
    scores, labels, _ = gaussians(4, torch.eye(3)[[1, 0, 2]])
    assert (true_classes(scores, labels, trusted=True).argmax(1) != labels).sum() > 1950
