"""Which labels were flipped, given the opinion of models that never saw them.

A sample has a true class, and a label that is drawn from that class's row of a flip matrix.
Classes that merely look alike leave the models unsure. Flipped labels contradict them where they
are sure, and that tells the two apart. Scores are (N, classes) log-probabilities throughout.
"""

import torch
from torch import Tensor
from torch.nn import functional

_ROUNDS = 40
_SHORTLIST = 10
"""The classes that a sample may be of. It keeps the work from growing with their number."""
_DOUBT = 0.005
"""How often a sure model is wrong all the same. Flows thinner than this are put down to it."""
_CONFUSION = 0.3
"""Likewise for flows thinner than this share of the models' own confusion of the two classes."""
_FEWEST, _THIN = 4, 30
"""The samples that it takes to make a flow, and to judge one without the others."""
_LEVEL, _USUAL = 0.42, 0.33
"""The mean sureness of flips is 1/2. That of one flow of errors stays below the first of these,
and that of all errors below the second."""
_MUTUAL = 0.15
"""The more two classes are confused both ways, the nearer to 1/2 their errors come."""
_APART = 0.35
"""How much commoner a label must be among samples that look like its class than like the other."""
_STIFFNESS = 10
"""What it costs, in log-likelihood, to move the scores from the calibration that they came with."""
_UNSURE = 0.25
"""The share of a class that holds most of a good model's errors."""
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


def real_flows(scores: Tensor, labels: Tensor, trusted: bool = False) -> tuple[Tensor, Tensor]:
    """Which flows, from a row's class to a column's label, are more than the models' own errors;
    and the least share of its class that each of those takes.

    A model errs less where it is surer. Flips are as common there as anywhere.
    """
    classes, (best, answers) = scores.shape[1], scores.max(1)
    # Among the samples with the same answer, each one's rank in that answer's lead over its label.
    sureness = torch.empty(len(labels))
    for rows in answers.argsort(stable=True).split(answers.bincount().tolist()):
        rivals, own = labels[rows].unique(return_inverse=True)
        leads = (best[rows, None] - scores[rows[:, None], rivals]).T.contiguous()
        ordered = leads.sort().values
        ranks = torch.searchsorted(ordered, leads) + torch.searchsorted(ordered, leads, right=True)
        sureness[rows] = ranks[own, torch.arange(len(rows))] / (2 * len(rows))
    flows = answers * classes + labels
    counts = flows.bincount(minlength=classes**2)
    sums, wrong = _sums(flows, sureness, classes**2), answers != labels
    usual = ((sureness[wrong].sum() - sums) / (wrong.sum() - counts + _FEWEST)).clamp(0, _USUAL)
    level, error = sums / counts, (12 * counts) ** -0.5
    square = counts.view(classes, classes)
    # For each flow, the share of the answers that name its label and go the other way.
    back = square.T / (square.T + square.diagonal() + 1)
    needed = _LEVEL + (0 if trusted else _MUTUAL) * back.flatten() - 0.7 * error
    real = (counts >= _FEWEST) & (level > needed) & (level > usual + 3 * error)
    # Flows that are too thin to be judged alone are judged together, away from the honest errors.
    thin = counts < max(_THIN, 2 * int(counts.median()))
    pool = (sureness[wrong & thin[flows] & (sureness > _UNSURE)] - _UNSURE) / (1 - _UNSURE)
    if len(pool) >= _THIN and pool.mean() > _LEVEL + (12 * len(pool)) ** -0.5:
        real |= thin
    if not trusted:
        real &= _told_apart(square).flatten()
    sure = (flows[sureness > 0.5].bincount(minlength=classes**2) * real).view(classes, classes)
    least = (sure - sure.sqrt()) / (answers.bincount(minlength=classes)[:, None] / 2).clamp_min(1)
    return real.view(classes, classes).fill_diagonal_(True), least.fill_diagonal_(0)


def _told_apart(counts: Tensor) -> Tensor:
    """Between classes that they cannot tell apart, models err as often where they are surest."""
    own = counts.diagonal()
    return own / (own + counts.T + 1) - counts / (counts + own[:, None] + 1) > _APART


def true_classes(scores: Tensor, labels: Tensor, trusted: bool = False) -> Tensor:
    """Each sample's chances of truly being of each class, by models that did not learn the flips.

    Expectation-maximisation fits the flip matrix together with the scores' temperature and bias.
    A `trusted` model learnt from other labels, so it may contradict a whole class.
    """
    classes = scores.shape[1]
    # Each sample's label, and then the likeliest other classes. The rest have no chance.
    listed = scores.scatter(1, labels[:, None], torch.inf).topk(min(classes, _SHORTLIST)).indices
    short = scores.gather(1, listed).clamp_min(-30)
    real, least = real_flows(scores, labels, trusted)
    most = functional.pad(1 - least.sum(1)[labels, None], (0, listed.shape[1] - 1), value=1)
    real, least = real[listed, labels[:, None]], least[listed, labels[:, None]]
    warmth, bias = torch.zeros((), requires_grad=True), torch.zeros(classes, requires_grad=True)
    descent = torch.optim.Rprop([warmth, bias], 0.05, step_sizes=(1e-3, 0.3))
    belief = short.softmax(1) * real
    belief[:, 0] += 1 - belief.sum(1)
    for done in range(_ROUNDS):
        with torch.enable_grad():
            opinion = (short / warmth.exp() + bias[listed]).softmax(1)
            if done % 5 == 0:
                alike = _alike(opinion.detach(), listed, classes)
            # Even a sure model errs, most often between the classes that it finds alike.
            opinion = opinion.lerp((opinion[:, :, None] * alike).sum(1), _CONFUSION)
            opinion = (1 - _DOUBT) * opinion + _DOUBT / classes
            # Unbounded, a flow can be explained away by making the models unsure of its class.
            chances = _label_chances(belief, listed, classes).clamp(least, most)
            joint = opinion * (chances * real + _SLIPS / classes)
            descent.zero_grad()
            stray = warmth.square() + bias.square().sum() / 4
            (_STIFFNESS * stray - joint.sum(1).log().sum()).backward()
        descent.step()
        belief = functional.normalize(joint.detach(), p=1)
    return torch.zeros_like(scores).scatter_(1, listed, belief)


def _alike(opinion: Tensor, listed: Tensor, classes: int) -> Tensor:
    """How much the models confuse each two of a sample's listed classes."""
    pairs = listed[:, :, None] * classes + listed[:, None]
    both = _sums(pairs, opinion[:, :, None] * opinion[:, None], classes**2)
    return functional.normalize(both.view(classes, classes), p=1).flatten()[pairs]


def _label_chances(belief: Tensor, listed: Tensor, classes: int) -> Tensor:
    """The chance of each sample's label under each true class, learnt from the other samples."""
    flipped = 1 - belief[:, 0].mean()
    prior = torch.where(torch.arange(listed.shape[1]) == 0, 1 - flipped, flipped / (classes - 1))
    flows = listed[:, :1] * classes + listed
    others = (_sums(flows, belief, classes**2)[flows] - belief).clamp_min(0)
    sizes = _sums(listed, belief, classes)[listed] - belief
    return (others + _PRIOR_SAMPLES * prior) / (sizes + _PRIOR_SAMPLES)


def _sums(keys: Tensor, values: Tensor, count: int) -> Tensor:
    return keys.flatten().bincount(values.flatten(), count)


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
    matrix = functional.normalize(
        (matrix + margin) * real_flows(scores, labels)[0] + torch.eye(classes), p=1
    )
    return functional.normalize(unflipped(scores.exp(), matrix) * matrix[:, labels].T, p=1)


def unflipped(chances: Tensor, matrix: Tensor) -> Tensor:
    """From the chances of labels to those of classes. Each class has a row of the flip matrix."""
    # Two classes that are labelled alike cannot be told apart, so the inverse is damped.
    inverse = torch.linalg.solve(matrix @ matrix.T + 1e-4 * torch.eye(len(matrix)), matrix).T
    return (chances @ inverse).clamp_min(_SLIPS / len(matrix))
