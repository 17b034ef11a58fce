"""Which labels were flipped, given the opinion of models that never saw them.

A sample has a true class, and a label that is drawn from that class's row of a flip matrix.
Classes that merely look alike leave the models unsure. Flipped labels contradict them where they
are sure, and that tells the two apart. Scores are (N, classes) log-probabilities throughout.
"""

import torch
from torch import Tensor
from torch.nn import functional

_ROUNDS = 40
_DOUBT = 0.005
"""How often a sure model is wrong all the same. Flows thinner than this are put down to it."""
_CONFUSION = 0.3
"""Likewise for flows thinner than this share of the models' own confusion of the two classes."""
_SLIPS = 0.001
"""How many labels are wrong by accident. It flags nothing, but ranks the samples of clean data."""
_PRIOR_SAMPLES = 20
"""A class's row is drawn toward evenly spread flips, as if by this many samples."""
_ANCHORS = 0.5
"""The share of a class that is taken for its surest samples."""


def can_judge(scores: Tensor, labels: Tensor) -> bool:
    """Whether the models are half way from guessing to perfect. Weaker ones see flips in all."""
    answers = scores.argmax(1)
    given, answered = (each.bincount(minlength=scores.shape[1]) for each in (labels, answers))
    chance = (given * answered).sum() / len(labels) ** 2
    return bool((answers == labels).float().mean() > (1 + chance) / 2)


def true_classes(scores: Tensor, labels: Tensor) -> Tensor:
    """Each sample's chances of truly being of each class, by models that did not learn the flips.

    Expectation-maximisation fits the flip matrix together with the temperature of the scores.
    """
    classes = scores.shape[1]
    given = functional.one_hot(labels, classes).float()
    scores = scores.clamp_min(-30)
    sharpness = torch.ones((), requires_grad=True)
    descent = torch.optim.Rprop([sharpness], 0.05, step_sizes=(1e-3, 0.3))
    belief = 0.9 * given + 0.1 * scores.softmax(1)
    for _ in range(_ROUNDS):
        with torch.enable_grad():
            opinion = _doubted((sharpness * scores).softmax(1))
            joint = opinion * _label_chances(belief, labels, given)
            descent.zero_grad()
            joint.sum(1).log().mean().neg().backward()
        descent.step()
        belief = functional.normalize(joint.detach(), p=1)
    return belief


def _doubted(opinion: Tensor) -> Tensor:
    """Allow that even a sure model errs, most often between the classes that it finds alike."""
    alike = functional.normalize(opinion.T @ opinion, p=1).detach()
    return (1 - _DOUBT) * opinion.lerp(opinion @ alike, _CONFUSION) + _DOUBT / opinion.shape[1]


def _label_chances(belief: Tensor, labels: Tensor, given: Tensor) -> Tensor:
    """The chance of each sample's label under each true class, learnt from the other samples."""
    classes = belief.shape[1]
    flipped = 1 - (belief * given).sum(1).mean()
    prior = given * (1 - flipped) + (1 - given) * flipped / (classes - 1)
    flows = torch.zeros(classes, classes).index_add_(0, labels, belief)
    others = (flows[labels] - belief).clamp_min(0)
    chances = (others + _PRIOR_SAMPLES * prior) / (belief.sum(0) - belief + _PRIOR_SAMPLES)
    return chances + _SLIPS / classes


def likely_classes(scores: Tensor, labels: Tensor) -> Tensor:
    """A rougher `true_classes`, by models that were trained on the flipped labels too.

    Such a model predicts labels, not classes: it gives every 9 a 30% chance of "1". The labels of
    the samples that are most surely of a class show its row of the matrix, which is then undone.
    """
    classes = scores.shape[1]
    sizes, matrix = torch.bincount(labels, minlength=classes), torch.zeros(classes, classes)
    for k in sizes.nonzero()[:, 0].tolist():
        anchors = scores[:, k].topk(int(_ANCHORS * sizes[k]) + 1).indices
        matrix[k] = torch.bincount(labels[anchors], minlength=classes)
    # Flips that are left in are learnt again and stay hidden, so err on the side of too many.
    margin = 2 * (matrix - 1).clamp_min(0).sqrt().fill_diagonal_(0)
    matrix = functional.normalize(matrix + margin + torch.eye(classes), p=1)
    opinion = (scores.exp() @ torch.linalg.pinv(matrix, rtol=0.01)).clamp_min(_SLIPS / classes)
    return functional.normalize(opinion * matrix[:, labels].T, p=1)
