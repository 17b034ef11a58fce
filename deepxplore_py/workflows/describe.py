"""From the engine's tensors to the records of a run."""

from typing import Any

import torch
from torch import Tensor

from deepxplore_py.constraints import Constraint
from deepxplore_py.data import LEVELS, Dataset, to_stored
from deepxplore_py.oracles import Oracle
from deepxplore_py.runs import Finding
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import Hits, Seeds, Survey


def describe_hits(
    data: Dataset, seeds: Seeds, hits: Hits, constraint: Constraint, oracle: Oracle
) -> list[Entry]:
    """`data` holds the same seeds as `seeds`, row for row."""
    origins = seeds.x[hits.rows]
    accounts = constraint.describe(origins, hits.edits)
    changes = zip(sizes(origins, hits.edits.x), accounts, hits.edits.params.tolist(), strict=True)
    return _entries(
        data.take(hits.rows.cpu().numpy()),
        hits.edits.x,
        hits.scores,
        seeds.scores[hits.rows],
        oracle,
        constraint.spec,
        [{**size, **account, "params": params} for size, account, params in changes],
    )


def describe_naturals(data: Dataset, x: Tensor, survey: Survey, oracle: Oracle) -> list[Entry]:
    natural = ~oracle.agree(survey.scores)
    data, x, scores = data.take(natural.cpu().numpy()), x[natural], survey.scores[natural]
    return _entries(data, x, scores, scores, oracle, None, sizes(x, x))


def _entries(
    seeds: Dataset,
    x: Tensor,
    scores: Tensor,
    seed_scores: Tensor,
    oracle: Oracle,
    constraint: str | None,
    changes: list[dict[str, Any]],
) -> list[Entry]:
    judged = judgements(scores, seed_scores, oracle) if len(x) else []
    inputs = to_stored(x)
    return [
        Entry(
            Finding(
                id=f"{index:06}",
                seed_index=index,
                constraint=constraint,
                file="",
                seed_file="",
                **judged[row],
                true_label=None if seeds.y is None else seeds.y[row].tolist(),
                source=seeds.files[row] if seeds.files else None,
                change=changes[row],
                certificates=None,
            ),
            inputs[row],
            seeds.x[row].astype(inputs.dtype),
        )
        for row, index in enumerate(seeds.index.tolist())
    ]


def judgements(scores: Tensor, seed_scores: Tensor, oracle: Oracle) -> list[dict[str, Any]]:
    """The fields of each finding that say what the models answered."""
    odd = oracle.odd(scores).tolist() if scores.shape[1] > 2 else [-1] * len(scores)
    columns = {
        "labels": oracle.answers(scores),
        "confidences": oracle.confidences(scores),
        "gap": oracle.gap(scores, seed_scores).tolist(),
        "odd": [None if model < 0 else model for model in odd],
        "seed_labels": oracle.answers(seed_scores),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def sizes(seeds: Tensor, x: Tensor) -> list[dict[str, Any]]:
    """How large each change is."""
    change = x.double() - seeds
    changed = change != 0
    if x.dtype == torch.uint8:
        change, changed = change / LEVELS, changed.any(1)
    change = change.flatten(1)
    sizes = change.abs().amax(1), change.norm(dim=1), changed.flatten(1).sum(1)
    columns = zip(*(size.tolist() for size in sizes), strict=True)
    return [{"linf": linf, "l2": l2, "l0": l0} for linf, l2, l0 in columns]
