"""Search a one-parameter family for its smallest finding, by subdividing intervals of levels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.constraints import Family
from deepxplore_py.search.hunt import Hunt, where

SAG = 0.5
"""How far a margin may sag between two levels a whole budget apart, as a share of the median."""


@dataclass(frozen=True)
class _Intervals:
    """Runs of untried levels, between a tried one nearer the seed and a tried one further out."""

    rows: Tensor
    levels: Tensor
    """(N, 2): the near end, then the far end."""
    scores: Tensor
    """(N, 2, models, outputs)"""

    def __getitem__(self, chosen: Tensor) -> "_Intervals":
        return _Intervals(self.rows[chosen], self.levels[chosen], self.scores[chosen])


def scan(hunt: Hunt, family: Family) -> None:
    """Try the extremes, then halve each interval that may hide a smaller finding than the best."""
    rows = hunt.open_rows()
    seed_scores = hunt.seeds.scores
    typical = hunt.oracle.clearance(seed_scores, seed_scores).median()
    ends = [family.levels, family.lowest] if family.signed else [family.levels]
    far = rows.new_tensor(ends).repeat_interleave(len(rows))
    rows = rows.repeat(len(ends))
    intervals = _Intervals(
        rows,
        torch.stack([torch.zeros_like(far), far], 1),
        torch.stack([seed_scores[rows], _try(hunt, family, rows, far)[0]], 1),
    )
    while True:
        near, far = intervals.levels.abs().T
        smallest = torch.where(hunt.found, hunt.best.params[:, 0].abs(), family.levels + 1)
        at_near, at_far = intervals.scores.unbind(1)
        anchor = at_near if len(hunt.panel.models) > 1 else seed_scores[intervals.rows]
        clearance = torch.minimum(
            *(hunt.oracle.clearance(end, anchor) for end in (at_near, at_far))
        )
        sag = SAG * typical * (far - near) / family.levels
        worthwhile = (far - near > 1) & (near + 1 < smallest[intervals.rows]) & (clearance <= sag)
        intervals = intervals[where(worthwhile)]
        if not len(intervals.rows):
            return
        middle = intervals.levels.sum(1) // 2
        scores = _try(hunt, family, intervals.rows, middle)[0]
        intervals = _Intervals(
            intervals.rows.repeat(2),
            _halves(intervals.levels, middle),
            _halves(intervals.scores, scores),
        )


def enumerate_levels(hunt: Hunt, family: Family) -> None:
    """Try every level on the open seeds, smallest first."""
    rows = hunt.open_rows()
    clear = ~hunt.found
    levels = sorted((n for n in range(family.lowest, family.levels + 1) if n), key=abs)
    # Several levels at once keep batches large when few seeds are left.
    while levels and len(rows):
        count = max(256 // len(rows), 1)
        chosen, levels = rows.new_tensor(levels[:count]), levels[count:]
        tried = rows.repeat(len(chosen))
        gap = _try(hunt, family, tried, chosen.repeat_interleave(len(rows)))[1]
        clear[tried[~hunt.oracle.clears(gap)]] = False
        rows = hunt.open_rows()
    if family.discrete:
        hunt.exhausted |= clear


def _try(hunt: Hunt, family: Family, rows: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """Judge seeds at levels, and keep each finding that is its seed's smallest so far."""
    results = []
    size = max(2**22 // hunt.seeds.x[0].numel(), 1)
    for part, part_levels in zip(rows.split(size), levels.split(size), strict=True):
        edits = family.at(hunt.seeds.x[part], part_levels)
        scores, gap = hunt.judge(part, edits.x)
        smaller = ~hunt.found[part] | (part_levels.abs() < hunt.best.params[part, 0].abs())
        kept = where(hunt.oracle.splits(gap) & smaller)
        hunt.keep(part[kept], edits[kept], cost=part_levels[kept].abs())
        results.append((scores, gap))
    return torch.cat([scores for scores, _ in results]), torch.cat([gap for _, gap in results])


def _halves(ends: Tensor, middle: Tensor) -> Tensor:
    return torch.cat([torch.stack([ends[:, 0], middle], 1), torch.stack([middle, ends[:, 1]], 1)])
