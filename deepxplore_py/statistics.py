"""Exact binomial tails, which the checks and the comparison of two models rest on."""

import math


def at_most(hits: int, count: int, p: float) -> float:
    """The probability of no more than `hits` in `count` trials that each hit with chance `p`."""
    if hits >= count or (p <= 0 <= hits):
        return 1.0
    if p >= 1 or hits < 0:
        return 0.0
    ways, hit, miss = math.lgamma(count + 1), math.log(p), math.log1p(-p)
    return math.fsum(
        math.exp(
            ways - math.lgamma(k + 1) - math.lgamma(count - k + 1) + k * hit + (count - k) * miss
        )
        for k in range(hits + 1)
    )
