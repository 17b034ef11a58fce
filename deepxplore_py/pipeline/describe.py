"""From the engine's tensors to the records of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from deepxplore_py.constraints import Constraint
from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.pipeline.paths import without_home
from deepxplore_py.runs import Finding
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import Hits, Seeds, Survey
from deepxplore_py.spaces import Space
from deepxplore_py.tasks import Scores, Task


@dataclass(frozen=True)
class Describer:
    models: Sequence[Model]
    task: Task

    def hits(self, data: Dataset, seeds: Seeds, hits: Hits, constraint: Constraint) -> list[Entry]:
        """`data` holds the same seeds as `seeds`, row for row."""
        origins, edits = seeds.x[hits.rows], hits.edits
        accounts = constraint.describe(origins, edits)
        parts = zip(
            sizes(data.space, origins, edits.x), accounts, edits.params.tolist(), strict=True
        )
        changes = [{**size, **account, "params": params} for size, account, params in parts]
        hidden = constraint.hidden(origins, edits) if self.task.spatial and len(edits) else None
        judged = self.judgements(edits.x, hits.scores, seeds.scores.rows(hits.rows), hidden)
        return _entries(
            self.task, data.take(hits.rows.cpu().numpy()), edits.x, judged, constraint.spec, changes
        )

    def naturals(self, data: Dataset, x: Tensor, survey: Survey) -> list[Entry]:
        natural = ~self.task.agree(survey.scores)
        data, x, scores = data.take(natural.cpu().numpy()), x[natural], survey.scores.rows(natural)
        return _entries(
            self.task, data, x, self.judgements(x, scores, scores), None, sizes(data.space, x, x)
        )

    def judgements(
        self, x: Tensor, scores: Scores, seed_scores: Scores, hidden: Tensor | None = None
    ) -> list[dict[str, Any]]:
        """The fields of each finding that say what the models answered."""
        if not len(x):
            return []
        task, failed = self.task, scores.failed()
        odd = task.odd(scores).tolist() if len(scores) > 2 else [-1] * len(x)
        shares = [task.confidences(each.nan_to_num(-1e30)) for each in scores]
        gap = task.widest(scores, seed_scores, hidden)
        columns = {
            "labels": _by_input(task.accounts(scores, seed_scores, hidden), scores),
            "confidences": list(map(list, zip(*shares, strict=True)))
            if shares[0]
            else [None] * len(x),
            "gap": gap.nan_to_num(0, 1e30).masked_fill(failed.any(1), task.threshold).tolist(),
            "odd": [None if model < 0 else model for model in odd],
            "seed_labels": _by_input(
                [task.answers(s.nan_to_num()) for s in seed_scores], seed_scores
            ),
        }
        judged = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        for row in failed.any(1).nonzero()[:, 0].tolist():
            pairs = zip(self.models, failed[row].tolist(), strict=True)
            said = [without_home(m.failure(x[row : row + 1])) if bad else None for m, bad in pairs]
            judged[row] |= {"failures": said, "odd": None}
        return judged


def _by_input(answers: list[list[Any]], scores: Scores) -> list[list[Any]]:
    return [
        [None if bad else answer for answer, bad in zip(row, failed, strict=True)]
        for row, failed in zip(zip(*answers, strict=True), scores.failed().tolist(), strict=True)
    ]


def _entries(
    task: Task,
    seeds: Dataset,
    x: Tensor,
    judged: list[dict[str, Any]],
    constraint: str | None,
    changes: list[dict[str, Any]],
) -> list[Entry]:
    inputs = seeds.space.stored(x)
    truths = [None] * len(x) if seeds.y is None else task.truths(seeds.y)
    return [
        Entry(
            Finding(
                id=f"{index:06}",
                seed_index=index,
                constraint=constraint,
                file="",
                seed_file="",
                **judged[row],
                true_label=truths[row],
                source=seeds.files[row] if seeds.files else None,
                change=changes[row],
                certificates=None,
            ),
            inputs[row],
            seeds.x[row].astype(inputs.dtype),
        )
        for row, index in enumerate(seeds.index.tolist())
    ]


def sizes(space: Space, seeds: Tensor, x: Tensor) -> list[dict[str, Any]]:
    """How large each change is."""
    columns = {name: size.tolist() for name, size in space.sizes(seeds, x).items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
