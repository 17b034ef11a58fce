"""Cutting the seeds into shards that fit the time that is left."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from deepxplore_py.errors import UsageError

_RESERVE = 0.05
"""The share of a time limit that is kept for writing the report."""
_FIRST_SHARE, _GROWTH, _CAUTION = 128, 4, 0.7
"""The first shard is this much smaller than usual, and each may be so much larger than all before
it. It is planned to take at most this share of the time left, since some seeds cost more."""
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_duration(limit: float | str | None) -> float:
    """Seconds, from a number of them or from text such as "90s" or "5m". None is no limit."""
    if limit is None:
        return math.inf
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) *(s|m|min|h|)", str(limit).strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"--time-limit is {limit}. Give a time such as 90s, 5m or 1h.")
    return float(match[1]) * _SECONDS[match[2]]


def deadline_of(started: float, limit: float) -> float:
    return started + (1 - _RESERVE) * limit


@dataclass
class Pace:
    """Hands out runs of seeds, and is told how many are done."""

    start: int
    """The first seed that is not handed out yet."""
    total: int
    usual: int
    """The size of a shard when time is no object."""
    deadline: float

    def __post_init__(self) -> None:
        self._first, self._began, self.done = self.start, time.perf_counter(), 0

    def shards(self) -> Iterator[slice]:
        """Until the seeds run out, or those that are handed out will take the time that is left."""
        while self.start < self.total and (size := self._size()) > 0:
            rows = slice(self.start, min(self.start + size, self.total))
            self.start = rows.stop
            yield rows

    def _size(self) -> int:
        now = time.perf_counter()
        if self.deadline == math.inf:
            return self.usual
        if not self.done:
            return max(self.usual // _FIRST_SHARE, 1) if now < self.deadline else 0
        pending = self.start - self._first - self.done
        room = (self.deadline - now) * self.done / (now - self._began) - pending
        return min(self.usual, _GROWTH * self.done, max(int(_CAUTION * room), room >= 1))
