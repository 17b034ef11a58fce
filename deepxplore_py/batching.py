"""How many inputs to take at a time. Each caller brings a budget in values; the rule is here."""

from collections.abc import Iterator


def batch_size(values_each: int, budget: int, *, least: int = 1, most: int = 2**62) -> int:
    """The inputs of `values_each` values that fit within `budget` values, held to a range."""
    return min(max(budget // max(values_each, 1), least), most)


def batches(count: int, values_each: int, budget: int = 2**20) -> Iterator[slice]:
    """Runs of rows that fit a budget. The default is so small that copies do not matter."""
    size = batch_size(values_each, budget)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
