"""Triggers that change a whole sample: blended and periodic patterns, warps, colour filters."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.poison.effect import Effect, belonging_of, keep_together, may_be_trigger
from deepxplore_py.poison.features import kernel_features
from deepxplore_py.poison.groups import Contrast, different, medians, whitened
from deepxplore_py.poison.ridge import Ridge
from deepxplore_py.poison.trigger import Pattern, Trigger, classes_of

_ROUNDS = 6
_FAR = 10
"""Standard deviations beyond which a view counts no more, so that it does not drown the others."""
_PROMISING = 0.75
"""The `belonging` by a rough judge, above which a group is dropped at once."""
_STRONG = 8
"""How far apart a group lies whose trigger may confuse the judge."""
_CHANCE = 1.7
"""The best m of n samples can lie 2 * sqrt(1 + log(n / m)) apart by chance. A search gets less."""


def find_patterns(
    described: Iterable[tuple[str, Tensor]],
    content: Tensor,
    y: np.ndarray,
    judge: Ridge,
    rng: np.random.Generator,
) -> Iterator[Trigger]:
    """`described` pairs what a view shows with all samples in it.

    `content` places samples by what a trigger leaves alone.
    """
    views = [(shows, whitened(x, rng)) for shows, x in described]

    @cache
    def coarse() -> Ridge:
        x = content.numpy()
        return Ridge(kernel_features(x, rng, torch.from_numpy), x, y, judge.classes)

    for label, rows, others in classes_of(y, rng):
        contrasts = [Contrast(z[rows], z[others]) for _, z in views]
        search = _Search(judge, coarse, label, rows, others, content, rng)
        foreign = -judge.scores(rows)[:, label]
        starts = torch.cat([each.groups(foreign, rng) for each in contrasts], 1)
        shows = [shows for shows, _ in views]
        found = [
            search.confirmed(g, shows) for g in _completed(contrasts, starts[:, different(starts)])
        ]
        taken = np.zeros(len(y), bool)
        for _, trigger in sorted(filter(None, found), key=lambda pair: -pair[0]):
            if taken[trigger.rows].mean() < 0.3:
                taken[trigger.rows] = True
                yield trigger


@dataclass(frozen=True, eq=False)
class _Group:
    members: np.ndarray
    """A mask of the class's rows."""
    along: np.ndarray
    """How far the class's rows, and then the others, lie toward it."""
    by_view: Tensor
    """How far it lies in each view."""


def _completed(views: Sequence[Contrast], members: Tensor) -> Iterator[_Group]:
    """Groups as all views see them together, since each may see only a part of one."""
    count = len(members)
    for _ in range(_ROUNDS):
        if not members.numel():
            return
        # Half set against the rest of the class, or a group drifts toward what is typical of it.
        weights = members - members.mean(0) / 2
        each = torch.stack([view.along(weights).T for view in views], 2).clamp(-_FAR, _FAR)
        inside = functional.pad(members.T, (0, each.shape[1] - count))[..., None]
        by_view = (each * inside).sum(1) / inside.sum(1)
        outside = each * (1 - inside)
        noise = outside.mT @ outside / each.shape[1] + 0.1 * torch.eye(len(views))
        along = (each @ torch.linalg.solve(noise, by_view[..., None]).clamp_min(0))[..., 0].T
        along = (along - along[count:].mean(0)) / along[count:].std(0).clamp_min(1e-6)
        centres = medians(along[:count], members).clamp_min(1)
        members = (centres * (along[:count] - centres / 2) + members.mean(0).logit() > 0).float()
        kept = different(members)
        members, along, by_view = members[:, kept], along[:, kept], by_view[kept]
    yield from map(_Group, members.T.numpy() > 0, along.T.numpy(), by_view)


@dataclass(frozen=True, eq=False)
class _Search:
    """Within one class."""

    judge: Ridge
    coarse: Callable[[], Ridge]
    """A judge of `content`, whom a strong trigger does not confuse as it may the other."""
    label: int
    rows: np.ndarray
    others: np.ndarray
    content: Tensor
    rng: np.random.Generator

    def confirmed(self, group: _Group, views: Sequence[str]) -> tuple[float, Trigger] | None:
        """The trigger, and about by how many its triggered rows outnumber its honest ones."""
        members, count = group.members, len(self.rows)
        along, centre = group.along[:count], float(np.median(group.along[:count][members]))
        elsewhere = (group.along[count:] > centre).mean() * (len(self.content) - count)
        if centre < _CHANCE * math.sqrt(1 - math.log(members.mean())):
            return None
        if elsewhere > members.sum() / 4 or not self._promising(members):
            return None
        # A few triggered samples that are left in would teach the judge the trigger.
        withheld = self.rows[members | (along > 2)]
        asked = np.concatenate([self.rows, self.others])
        together = partial(keep_together, self.content, self.rows[members], self.rng)
        for judge in [self.judge, *([self.coarse()] if centre > _STRONG else [])]:
            # Most groups fail on one output, and all of them cost as much as there are classes.
            one = judge.without(withheld, asked, outputs=slice(self.label, self.label + 1))[:, 0]
            own, others = one.split([count, len(self.others)])
            if not may_be_trigger(*belonging_of(own[members], own[~members], others)):
                continue
            own, others = judge.without(withheld, asked).split([count, len(self.others)])
            effect = Effect.of(self.label, own[members], own[~members], others)
            if effect.is_trigger(together):
                break
        else:
            return None
        # At the group's edge, what a sample looks like helps to decide.
        output = own[:, self.label].numpy()
        low, high = output[members].mean(), output[~members].mean()
        variance = (output[members].var() + output[~members].var()) / 2
        looks = ((high - low) * ((high + low) / 2 - output) / variance).clip(-6, 6)
        # A trigger is weaker on some samples, and a few that are left in keep the backdoor open.
        edge = min(centre / 2, float(np.quantile(group.along[count:], 0.995)))
        marked = min(centre, 4) * (along - edge)
        members = marked + looks + math.log(members.sum() / (~members).sum()) > 0
        mark = _pattern(views, group.by_view)
        trigger = Trigger.of(mark, self.label, self.rows[members], own[members])
        return members.sum() * (1 - 2 * max(effect.belonging, 0)), trigger

    def _promising(self, members: np.ndarray) -> bool:
        asked = np.concatenate([self.rows, self.others[:512]])
        outputs = self.judge.roughly_without(self.rows[members], asked, self.label).numpy()
        own = outputs[: len(members)] - outputs[len(members) :].mean()
        return bool(own[members].mean() < _PROMISING * own[~members].mean())


def _pattern(views: Sequence[str], far: Tensor) -> Pattern:
    """A pattern shows in most views, but only the first is blind to the other changes."""
    clear = [shows for shows, each in zip(views, far, strict=True) if each >= far.max() / 2]
    return Pattern(
        tuple(clear[:1] if clear[0] == "pattern" else [s for s in clear if s != "pattern"])
    )
