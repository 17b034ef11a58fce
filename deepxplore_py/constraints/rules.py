"""Rules on the columns of a table, resolved to a limit on each."""

import fnmatch
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepxplore_py.data import Dataset
from deepxplore_py.errors import DataError, UsageError

CHANGES = {
    "any": (True, True),
    "increase": (False, True),
    "decrease": (True, False),
    "fixed": (False, False),
    "add": (False, True),
}
"""Whether a feature may fall, and whether it may rise."""
_TYPES: dict[str, tuple[type, ...]] = {"match": (str, list), "change": (str,), "integer": (bool,)}
_TYPES |= dict.fromkeys(("min", "max"), (int, float))


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One entry for each feature, in raw units."""

    low: np.ndarray
    high: np.ndarray
    falls: np.ndarray
    rises: np.ndarray
    integer: np.ndarray
    spread: np.ndarray
    """The standard deviation among the seeds, or the range if they are all alike."""


def resolve(rules: Any, data: Dataset) -> Limits:
    """Apply rules in order. What none of them settles follows the seeds: their range and type."""
    if not (isinstance(rules, list) and all(isinstance(rule, dict) for rule in rules)):
        raise UsageError("features: write each rule as a [[features.rule]] table in a TOML file.")
    least, most = data.x.min(0).astype(float), data.x.max(0).astype(float)
    whole, spread = _survey(data.x)
    low, high, integer = least.copy(), most.copy(), whole.copy()
    falls, rises = np.ones_like(whole), np.ones_like(whole)
    for rule in rules:
        columns = _columns(_checked(rule), data.features)
        if "change" in rule:
            falls[columns], rises[columns] = CHANGES[rule["change"]]
        implied = {"min": 0, "max": 1, "integer": True} if rule.get("change") == "add" else {}
        for key, limit in (("min", low), ("max", high), ("integer", integer)):
            if (value := (implied | rule).get(key)) is not None:
                limit[columns] = value

    moves = falls | rises
    for column in np.flatnonzero(moves & ((least < low) | (most > high))):
        raise DataError(
            f"The seeds' {data.features[column]} runs from {least[column]:g} to {most[column]:g}, "
            f"outside its rule's {low[column]:g} to {high[column]:g}. Widen the rule."
        )
    for column in np.flatnonzero(moves & integer & ~whole):
        raise DataError(
            f"A rule makes {data.features[column]} an integer, but the seeds hold fractions there. "
            "Rules apply to raw values: pass unscaled seeds, and scale with the model's scaler=."
        )
    low, high = np.where(integer, np.ceil(low), low), np.where(integer, np.floor(high), high)
    if not (moves & (low < high)).any():
        raise UsageError(
            "features: no feature can change. Without min and max, a feature stays within the "
            "range seen in the seeds: give more seeds, or a range in a rule."
        )
    spread = np.where(spread > 0, spread, high - low)
    return Limits(low=low, high=high, falls=falls, rises=rises, integer=integer, spread=spread)


def _survey(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns hold only integers, and each one's standard deviation."""
    # In blocks of columns, as a wide table of bytes would grow eightfold as floats.
    blocks = np.array_split(x, min(1 + x.size // 2**22, x.shape[1]), axis=1)
    whole = [(block == block.round()).all(0) for block in (b.astype(float) for b in blocks)]
    return np.concatenate(whole), np.concatenate([block.std(0, dtype=float) for block in blocks])


def _checked(rule: dict[str, Any]) -> dict[str, Any]:
    for key, value in rule.items():
        if key not in _TYPES:
            raise UsageError(f"features: a rule has no {key!r}. It takes: {', '.join(_TYPES)}.")
        if type(value) not in _TYPES[key] or (key in ("min", "max") and not abs(value) < 1e30):
            expected = " or ".join(kind.__name__ for kind in _TYPES[key])
            raise UsageError(f"features: a rule's {key} must be a {expected}, not {value!r}.")
    if not rule.get("match"):
        raise UsageError('features: each rule needs a match, such as match = "count_*".')
    if rule.get("change", "any") not in CHANGES:
        raise UsageError(f"features: change must be one of {', '.join(CHANGES)}.")
    return rule


def _columns(rule: dict[str, Any], features: tuple[str, ...]) -> list[int]:
    """The columns that a rule matches, in any letter case. A typo must not leave one unruled."""
    patterns = [rule["match"]] if isinstance(rule["match"], str) else rule["match"]
    names = [feature.casefold() for feature in features]
    known = set(names)
    exact = {str(pattern).casefold() for pattern in patterns} & known
    wild = {str(pattern).casefold() for pattern in patterns} - known
    matcher = re.compile("|".join(map(fnmatch.translate, wild)) or "(?!)")
    columns = [i for i, name in enumerate(names) if name in exact or matcher.match(name)]
    misspelt = sorted(pattern for pattern in wild if not set(pattern) & set("*?["))
    if misspelt or not columns:
        raise UsageError(
            f"features: no column matches {(misspelt or patterns)[0]!r}. "
            f"The columns begin: {', '.join(features[:8])}."
        )
    return columns
