"""Some features of a row may change, each as its rule allows."""

import hashlib
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.constraints.base import Constraint, Edits, Measure, Rng, Step, unit_rms
from deepxplore_py.constraints.options import Options
from deepxplore_py.constraints.rules import resolve
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import listing
from deepxplore_py.spaces import Table

SHORTLIST = 4
"""A restart draws its choices from this many times as many of the best features."""
UNDO_TRIES = 3
RANDOM_CHANGES = 8
"""The most features that one random edit changes. Rows that differ in all are of no use."""


class Features(Constraint):
    spaces = (Table,)
    # Features have no common scale, so the largest column would decide a distance.
    measure = Measure("l0", 1, "features changed")

    def __init__(self, data: Dataset, options: Options) -> None:
        self.space = cast(Table, data.space)
        rules = options.take("rule", [])
        self.limits = resolve(rules, data)
        movable = int((self.limits.falls | self.limits.rises).sum())
        self.max_changes = min(options.integer("max_changes", movable, most=10**9), movable)
        self.gaps = data.x.dtype.kind == "f" and bool(np.isnan(data.x.min()))
        self.steps = min(self.max_changes + 2, 24)
        self.spec = options.spec()
        if rules:  # So that two files of rules have different names.
            self.spec += f",rules={hashlib.sha256(repr(rules).encode()).hexdigest()[:6]}"

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        """Take the feature that promises most all the way to its limit: few then need to change."""
        # Rows can be very wide, so the ranking is done in float32, in place.
        low, high, x = self._limit("low", seeds), self._limit("high", seeds), edits.x.float()
        down = (x - low.float()).mul_(self._limit("falls", x)).mul_(gradient)
        gain = down.clamp_min_((x - high.float()).mul_(self._limit("rises", x)).mul_(gradient))
        for group in self.limits.groups:  # Turning one column on also turns another off.
            slopes, on = gradient[:, group.columns], x[:, group.columns]
            gain[:, group.columns] = ((slopes * on).sum(1, keepdim=True) - slopes).where(
                on == 0, slopes * group.optional
            ) * (high > low)[group.columns]
        gain = gain.nan_to_num_(0) if self.gaps else gain
        # A long descent takes more features at a time, or it could not cross a wide input.
        stride = min(1 + step.index // 8 * 2, gain.shape[1])
        changed = self._changed(seeds, edits.x)
        free = self.max_changes - changed.count_nonzero(1)
        gain[free == 0] *= changed[free == 0]
        gains, columns = gain.topk(min(SHORTLIST * step.choices * stride, gain.shape[1]))
        if step.restart:
            gains = gains * step.rng.uniform(*gains.shape) ** 2
        choices = min(step.choices, gain.shape[1] // stride)
        gains, order = gains.topk(choices * stride)
        columns = columns.gather(1, order)

        falling = gradient.gather(1, columns) > 0
        if self.limits.groups:
            grouped = [column for group in self.limits.groups for column in group.columns]
            flips = torch.isin(columns, columns.new_tensor(grouped))
            falling = torch.where(flips, x.gather(1, columns) > 0, falling)
        limits = torch.where(falling, low[columns], high[columns])
        new = (~changed.gather(1, columns)).view(-1, choices, stride)
        taken = (gains > 0) & (new.cumsum(2) <= free[:, None, None]).flatten(1)
        values = torch.where(taken, limits, edits.x.gather(1, columns))
        candidates = edits.repeat(choices)
        candidates.x.scatter_(1, columns.view(-1, stride), values.view(-1, stride))
        if not self.limits.groups:
            return candidates
        seeds, before = (rows.repeat_interleave(choices, 0) for rows in (seeds, edits.x))
        return self._within(seeds, candidates.x, step.rng, before)

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        # The paper's models take standardised features, and its step is in those units.
        spread = self._limit("spread", seeds)
        x = edits.x + size * unit_rms(gradient * spread) * spread
        return self._within(seeds, x, rng, edits.x)

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        count = 1 + int(rng.integers(min(self.max_changes, RANDOM_CHANGES)))
        return self._redraw(seeds, seeds, count, rng)

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        return self._redraw(seeds, edits.x, 1, rng)

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits:
        x = torch.lerp(a.x, b.x, share[:, None].double())
        if self.limits.text.any():  # Nothing lies between two categories.
            either = torch.where(rng.uniform(*x.shape) < share[:, None], b.x, a.x)
            x = torch.where(self._limit("text", x), either, x)
        return self._within(seeds, x, rng, a.x)

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits]:
        """Halve the whole change, or undo one of a few features."""
        changed = self._changed(seeds, edits.x)
        drawn = (changed * rng.uniform(*seeds.shape)).topk(min(UNDO_TRIES, seeds.shape[1]))
        rows, picks = (drawn.values > 0).nonzero().T
        columns = drawn.indices[rows, picks, None]
        undone = edits.x[rows].scatter_(1, columns, seeds[rows].gather(1, columns))
        self._restore_broken(seeds[rows], undone)
        half = torch.where(self._limit("text", seeds), edits.x, (seeds + edits.x) / 2)
        halved = self._within(seeds, half, rng, seeds).x
        shrunk = self._changed(edits.x, halved).any(1).nonzero()[:, 0]
        return torch.cat([rows, shrunk]), self.start(torch.cat([undone, halved[shrunk]]))

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        x, changed = edits.x, (edits.x != seeds) & ~(edits.x.isnan() & seeds.isnan())
        allowed = (x >= self._limit("low", x)) & (x <= self._limit("high", x))
        allowed &= torch.where(x > seeds, self._limit("rises", x), self._limit("falls", x))
        allowed &= (x == x.round()) | ~self._limit("integer", x)
        held = (allowed & ~seeds.isnan() | ~changed).all(1) & (changed.sum(1) <= self.max_changes)
        for group in self.limits.groups:
            held &= group.holds(x) | ~changed[:, group.columns].any(1)
        return held & self.limits.levels.hold(x, changed)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        described: list[dict[str, Any]] = [{"features": []} for _ in range(len(seeds))]
        changed = self._changed(seeds, edits.x)
        for (row, column), old, new in zip(
            changed.nonzero().tolist(),
            seeds[changed].tolist(),
            edits.x[changed].tolist(),
            strict=True,
        ):
            values = {"from": self.space.value(column, old), "to": self.space.value(column, new)}
            described[row]["features"].append({"name": self.space.names[column], **values})
        return described

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return listing([" ".join(row) for row in cls.details(change)], 3)

    @classmethod
    def details(cls, change: dict[str, Any]) -> list[tuple[str, str]]:
        return [(str(e["name"]), _from_to(e["from"], e["to"])) for e in change["features"]]

    def box(self, seeds: Tensor) -> tuple[Tensor, Tensor] | None:
        """It holds values between the levels too, which only makes a proof harder."""
        return None if seeds.isnan().any() else self._bounds(seeds)

    def _bounds(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        return (
            torch.where(self._limit("falls", seeds), self._limit("low", seeds), seeds),
            torch.where(self._limit("rises", seeds), self._limit("high", seeds), seeds),
        )

    def _changed(self, before: Tensor, x: Tensor) -> Tensor:
        """A missing value stays missing, so it never differs."""
        return (x != before) & ~before.isnan() if self.gaps else x != before

    def _limit(self, name: str, like: Tensor) -> Tensor:
        return torch.as_tensor(getattr(self.limits, name), device=like.device)

    def _redraw(self, seeds: Tensor, x: Tensor, count: int, rng: Rng) -> Edits:
        low, high = self._bounds(seeds)
        movable = (low < high) & ~seeds.isnan() if self.gaps else low < high
        columns = (movable * rng.uniform(*x.shape)).topk(count).indices
        ends = low.gather(1, columns), high.gather(1, columns)
        values = torch.lerp(*ends, rng.uniform(*columns.shape).double())
        return self._within(seeds, x.scatter(1, columns, values), rng, x)

    def _within(self, seeds: Tensor, x: Tensor, rng: Rng, before: Tensor) -> Edits:
        """Allowed edits near `x`, which was made from the allowed edits `before`."""
        bounds = self._bounds(seeds)
        x = torch.where(self._limit("integer", x), rng.round(x), x).clamp(*bounds)
        x = x.where(~seeds.isnan(), seeds) if self.gaps else x
        x = self.limits.visited.snap(x, self._changed(seeds, x), rng)
        for group in self.limits.groups:
            group.switch(before, x)
        x = self._capped(seeds, x.clamp(*bounds) if self.limits.groups else x)
        self._restore_broken(seeds, x)
        return self.start(x)

    def _capped(self, seeds: Tensor, x: Tensor) -> Tensor:
        """Keep only the largest changes of rows that have too many."""
        if (self._changed(seeds, x).sum(1) > self.max_changes).any():
            size = (x - seeds).abs() / self._limit("spread", x).clamp_min(1e-300)
            for group in self.limits.groups:  # Its two changes are kept or dropped together.
                part = size[:, group.columns]
                size[:, group.columns] = part.sign() * part.amax(1, keepdim=True)
            kept = size.nan_to_num_(0).topk(self.max_changes).indices
            x = seeds.scatter(1, kept, x.gather(1, kept))
        return x

    def _restore_broken(self, seeds: Tensor, x: Tensor) -> None:
        """Give one-hot groups that are left half changed their seeds' values, in place."""
        for group in self.limits.groups:
            columns = group.columns
            x[:, columns] = x[:, columns].where(group.holds(x)[:, None], seeds[:, columns])


def _from_to(old: float | str, new: float | str) -> str:
    """With enough digits to tell the values apart."""
    if isinstance(old, str) or isinstance(new, str):
        return f"{old} -> {new}"
    pairs = ((f"{old:.{n}g}", f"{new:.{n}g}") for n in (6, 9, 17))
    return " -> ".join(next((pair for pair in pairs if pair[0] != pair[1]), ()))
