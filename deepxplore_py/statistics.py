"""The statistics that the checks and the comparison of two models rest on."""

import math
from statistics import NormalDist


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


def paired_interval(lost: float, won: float, count: float, risk: float) -> tuple[float, float]:
    """Bounds on the true (lost - won) / count of paired trials. Each errs with chance `risk`.

    This is Tango's score interval (Statistics in Medicine, 1998). Unlike Wald's, it keeps its
    level when only a few pairs differ, which is the usual case for two good models.
    """
    z = NormalDist().inv_cdf(1 - risk)
    return _lower_end(lost, won, count, z), -_lower_end(won, lost, count, z)


def _lower_end(lost: float, won: float, count: float, z: float) -> float:
    def rejected(difference: float) -> bool:
        # The likeliest chance of a win, if the true difference were this one.
        b = (2 * count - lost + won) * difference - lost - won
        c = -won * difference * (1 - difference)
        wins = (math.sqrt(max(b * b - 8 * count * c, 0)) - b) / (4 * count)
        variance = count * (2 * wins + difference * (1 - difference))
        return lost - won - count * difference > z * math.sqrt(max(variance, 0))

    low, high = -1.0, (lost - won) / count
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if rejected(middle) else (low, middle)
    return low
