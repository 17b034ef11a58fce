"""python -m benchmarks.paper [NAME...]. docs/paper.md explains each table."""

import torch

from benchmarks.paper.coverage import diversity, full_coverage, overlap, ten_inputs, thresholds
from benchmarks.paper.search import differences, parameters, similarity
from benchmarks.paper.training import pollution, retraining
from benchmarks.scorecard import main

torch.set_num_threads(1)  # Results repeat only at the same thread count.
main(
    differences,
    ten_inputs,
    diversity,
    overlap,
    thresholds,
    full_coverage,
    parameters,
    similarity,
    retraining,
    pollution,
)
