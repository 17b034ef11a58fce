"""Search a one-parameter family for its smallest finding, by subdividing intervals of levels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.constraints import Family
from deepxplore_py.search.state import Search, where
from deepxplore_py.tasks import Scores

SAG = 0.5
"""How far a margin may sag between two levels a whole budget apart, as a share of the median."""


@dataclass(frozen=True)
class _Intervals:
    """Runs of untried levels, between a tried one nearer the seed and a tried one further out."""

    rows: Tensor
    levels: Tensor
    """(N, 2): the near end, then the far end."""
    near: Scores
    far: Scores

    def __getitem__(self, chosen: Tensor) -> "_Intervals":
        ends = self.near.rows(chosen), self.far.rows(chosen)
        return _Intervals(self.rows[chosen], self.levels[chosen], *ends)


def scan(search: Search, family: Family) -> None:
    """Try the extremes, then halve each interval that may hide a smaller finding than the best."""
    rows = search.open_rows()
    seed_scores = search.seeds.scores
    typical = search.task.clearance(seed_scores, seed_scores).median()
    ends = [family.levels, family.lowest] if family.signed else [family.levels]
    far = rows.new_tensor(ends).repeat_interleave(len(rows))
    rows = rows.repeat(len(ends))
    intervals = _Intervals(
        rows,
        torch.stack([torch.zeros_like(far), far], 1),
        seed_scores.rows(rows),
        _try(search, family, rows, far)[0],
    )
    while True:
        near, far = intervals.levels.abs().T
        smallest = torch.where(search.found, search.best.params[:, 0].abs(), family.levels + 1)
        at_near, at_far = intervals.near, intervals.far
        anchor = at_near if len(search.ensemble.models) > 1 else seed_scores.rows(intervals.rows)
        clearance = torch.minimum(
            *(search.task.clearance(end, anchor) for end in (at_near, at_far))
        )
        sag = SAG * typical * (far - near) / family.levels
        worthwhile = (far - near > 1) & (near + 1 < smallest[intervals.rows]) & ~(clearance > sag)
        intervals = intervals[where(worthwhile)]
        if not len(intervals.rows):
            return
        middle = intervals.levels.sum(1) // 2
        scores = _try(search, family, intervals.rows, middle)[0]
        intervals = _Intervals(
            intervals.rows.repeat(2),
            _halves(intervals.levels, middle),
            Scores.joined([intervals.near, scores]),
            Scores.joined([scores, intervals.far]),
        )


def enumerate_levels(search: Search, family: Family) -> None:
    """Try every level on the open seeds, smallest first."""
    rows = search.open_rows()
    clear = ~search.found
    levels = sorted((n for n in range(family.lowest, family.levels + 1) if n), key=abs)
    # Several levels at once keep batches large when few seeds are left.
    while levels and len(rows):
        count = batch_size(len(rows), 256)
        chosen, levels = rows.new_tensor(levels[:count]), levels[count:]
        tried = rows.repeat(len(chosen))
        gap = _try(search, family, tried, chosen.repeat_interleave(len(rows)))[1]
        clear[tried[~search.task.clears(gap)]] = False
        rows = search.open_rows()
    if family.discrete:
        search.exhausted |= clear


def _try(search: Search, family: Family, rows: Tensor, levels: Tensor) -> tuple[Scores, Tensor]:
    """Judge seeds at levels, and keep each finding that is its seed's smallest so far."""
    results = []
    size = batch_size(search.seeds.x[0].numel(), 2**22)
    for part, part_levels in zip(rows.split(size), levels.split(size), strict=True):
        edits = family.at(search.seeds.x[part], part_levels)
        scores, gap = search.judge(part, edits)
        smaller = ~search.found[part] | (part_levels.abs() < search.best.params[part, 0].abs())
        kept = where(search.task.splits(gap) & smaller)
        search.keep(part[kept], edits[kept], cost=part_levels[kept].abs())
        results.append((scores, gap))
    return Scores.joined(scores for scores, _ in results), torch.cat([gap for _, gap in results])


def _halves(ends: Tensor, middle: Tensor) -> Tensor:
    return torch.cat([torch.stack([ends[:, 0], middle], 1), torch.stack([middle, ends[:, 1]], 1)])
