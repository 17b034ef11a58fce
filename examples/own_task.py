"""A task of your own: two recommenders disagree if their top three have too little in common."""

import tempfile

import torch

from deepxplore_py import Task, demo, generate


class TopThree(Task):
    threshold = 0.5

    def gap(self, a, b):
        """The share of one model's top three that the other lacks, softened to have a slope."""
        return (self._chosen(a) - self._chosen(b)).abs().sum(1) / 6

    def answers(self, scores):
        return scores.topk(3).indices.tolist()

    def _chosen(self, scores):
        boundary = scores.topk(4).values[:, 2:].mean(1, keepdim=True)
        return torch.sigmoid(4 * (scores - boundary))


run = generate(
    [demo.lenet4(), demo.lenet5()],
    demo.digits(),
    task=TopThree(),
    constraints="linf:eps=0.05",
    num_seeds=50,
    out=tempfile.mkdtemp(),
)
print(run)
print("For example:", run.findings[0].labels)
