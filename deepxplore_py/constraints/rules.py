"""Rules on the columns of a table, resolved to a limit on each."""

import fnmatch
import re
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from deepxplore_py.batching import batches
from deepxplore_py.constraints.categories import Group, Levels, as_group, find_groups
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError, UsageError
from deepxplore_py.spaces import Table

CHANGES = {
    "any": (True, True),
    "increase": (False, True),
    "decrease": (True, False),
    "fixed": (False, False),
    "add": (False, True),
}
"""Whether a feature may fall, and whether it may rise."""
_TYPES: dict[str, tuple[type, ...]] = {"match": (str, list), "change": (str,), "values": (list,)}
_TYPES |= dict.fromkeys(("integer", "one_hot"), (bool,)) | dict.fromkeys(
    ("min", "max"), (int, float)
)
_NUMERIC = {"min", "max", "integer", "values", "one_hot"}
FEW = 20
"""Up to this many different whole numbers in a column may well be the codes of categories."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One entry for each feature, in raw units."""

    low: np.ndarray
    high: np.ndarray
    falls: np.ndarray
    rises: np.ndarray
    integer: np.ndarray
    text: np.ndarray
    spread: np.ndarray
    """The standard deviation among the seeds, or the range if they are all alike."""
    levels: Levels
    """The only values that columns of codes may take."""
    visited: Levels
    """What the search keeps to: those, and the seen values of whole numbers that may be codes."""
    groups: list[Group]


def resolve(rules: Any, data: Dataset) -> Limits:
    """Apply rules in order. What none of them settles follows the seeds: their range and type."""
    if not (isinstance(rules, list) and all(isinstance(rule, dict) for rule in rules)):
        raise UsageError("features: write each rule as a [[features.rule]] table in a TOML file.")
    space, names = cast(Table, data.space), data.features
    least, most = (np.nan_to_num(f.reduce(data.x).astype(float)) for f in (np.fmin, np.fmax))
    whole, spread = _survey(data.x)
    low, high, integer = least.copy(), most.copy(), whole.copy()
    falls, rises, seen, groupable = np.ones((4, len(whole)), bool)
    text = np.isin(np.arange(len(whole)), space.text)
    for column in space.text:
        # A declared category may be one that no row has, and that no model has met.
        if space.columns[column].dtype != "category":
            low[column], high[column] = 0, len(space.columns[column].categories) - 1
            seen[column] = False
    listed: dict[int, np.ndarray] = {}
    groups: list[Group] = []
    for rule in rules:
        columns = _columns(_checked(rule), space)
        if "change" in rule:
            falls[columns], rises[columns] = CHANGES[rule["change"]]
        if (_NUMERIC & rule.keys()) or rule.get("change") not in (None, "any", "fixed"):
            for column in np.array(columns, int)[text[columns]]:
                raise UsageError(
                    f"features: {names[column]} holds text, so its rule can only be "
                    'change = "any" or "fixed".'
                )
        implied = {"min": 0, "max": 1, "integer": True} if rule.get("change") == "add" else {}
        if values := rule.get("values"):
            implied = {"min": min(values), "max": max(values), "integer": False}
            listed |= dict.fromkeys(columns, np.unique(np.array(values, float)))
        for key, limit in (("min", low), ("max", high), ("integer", integer)):
            if (value := (implied | rule).get(key)) is not None:
                limit[columns], seen[columns] = value, False
        if "one_hot" in rule or rule.get("change") == "add":
            groupable[columns] = False
            groups = [group for group in groups if not set(group.columns) & set(columns)]
        if rule.get("one_hot"):
            groups.append(_declared_group(data, columns))
            low[columns], high[columns], integer[columns] = 0, 1, True

    moves = falls | rises
    for column in np.flatnonzero(moves & ((least < low) | (most > high))).tolist():
        raise DataError(
            f"The seeds' {names[column]} runs from {least[column]:g} to {most[column]:g}, "
            f"outside its rule's {low[column]:g} to {high[column]:g}. Widen the rule."
        )
    for column in np.flatnonzero(moves & integer & ~whole).tolist():
        raise DataError(
            f"A rule makes {names[column]} an integer, but the seeds hold fractions there. "
            "Rules apply to raw values: pass unscaled seeds, and scale with the model's scaler=."
        )
    listed = {column: values for column, values in listed.items() if moves[column]}
    for column, values in listed.items():
        for value in np.setdiff1d(_seen(data.x, column), values):
            raise DataError(f"The seeds' {names[column]} holds {value:g}. Add it to its values.")
        low[column], high[column] = values[(low[column] <= values) & (values <= high[column])][
            [0, -1]
        ]
    low, high = np.where(integer, np.ceil(low), low), np.where(integer, np.floor(high), high)
    if not (moves & (low < high)).any():
        raise UsageError(
            "features: no feature can change. Without min and max, a feature stays within the "
            "range seen in the seeds: give more seeds, or a range in a rule."
        )
    binary = integer & ~text & (low >= 0) & (high <= 1)
    levels, visited = _levels(data, moves & seen & ~binary, whole)
    return Limits(
        low=low,
        high=high,
        falls=falls,
        rises=rises,
        integer=integer,
        text=text,
        spread=np.where(spread > 0, spread, high - low),
        levels=Levels(levels | listed, len(low)),
        visited=Levels(visited | listed, len(low)),
        groups=groups + find_groups(data.x, names, binary & groupable),
    )


def _survey(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns hold only integers, and each one's standard deviation."""
    whole, spread = [], []
    # In blocks of columns, as a wide table of bytes would grow eightfold as floats.
    for columns in batches(x.shape[1], len(x)):
        block = x[:, columns].astype(float)
        if (gaps := np.isnan(block)).any():
            block = np.where(gaps, np.nan_to_num(np.fmin.reduce(block)), block)
        whole.append((block == block.round()).all(0))
        spread.append(block.std(0))
    return np.concatenate(whole), np.concatenate(spread)


def _seen(x: np.ndarray, column: int) -> np.ndarray:
    values = np.unique(x[:, column]).astype(float)
    return values[~np.isnan(values)]


def _levels(
    data: Dataset, columns: np.ndarray, whole: np.ndarray
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """The values of those columns that look like codes, and of all that may be codes."""
    space, levels, visited = cast(Table, data.space), {}, {}
    for column in np.flatnonzero(columns).tolist():
        values = _seen(data.x, column)
        if not len(values) or (whole[column] and len(values) > np.ptp(values)):
            continue  # They fill their range.
        declared = space.column(column).dtype == "category"
        if declared or 2 * len(values) <= len(data) or (whole[column] and len(values) <= FEW):
            levels[column] = values
        if column in levels or whole[column]:
            visited[column] = values
    return levels, visited


def _declared_group(data: Dataset, columns: list[int]) -> Group:
    if not (np.isin(data.x[:, columns], (0, 1)).all() and (group := as_group(data.x, columns))):
        raise DataError(
            f"A rule makes {listing([data.features[column] for column in columns])} one-hot, but "
            "the seeds do not hold a single 1 among zeros there. Give each group its own rule."
        )
    return group


def _checked(rule: dict[str, Any]) -> dict[str, Any]:
    for key, value in rule.items():
        if key not in _TYPES:
            raise UsageError(f"features: a rule has no {key!r}. It takes: {', '.join(_TYPES)}.")
        if type(value) not in _TYPES[key] or (key in ("min", "max") and not abs(value) < 1e30):
            expected = " or ".join(kind.__name__ for kind in _TYPES[key])
            raise UsageError(f"features: a rule's {key} must be a {expected}, not {value!r}.")
    values = rule.get("values", [0])
    if not (values and all(type(value) in (int, float) and abs(value) < 1e30 for value in values)):
        raise UsageError(f"features: a rule's values must be a list of numbers, not {values!r}.")
    if not rule.get("match"):
        raise UsageError('features: each rule needs a match, such as match = "count_*".')
    if rule.get("change", "any") not in CHANGES:
        raise UsageError(f"features: change must be one of {', '.join(CHANGES)}.")
    return rule


def _columns(rule: dict[str, Any], space: Table) -> list[int]:
    """The columns that a rule matches, in any letter case. A typo must not leave one unruled."""
    patterns = [rule["match"]] if isinstance(rule["match"], str) else rule["match"]
    names = [feature.casefold() for feature in (*space.names, *space.ids)]
    known = set(names)
    exact = {str(pattern).casefold() for pattern in patterns} & known
    wild = {str(pattern).casefold() for pattern in patterns} - known
    matcher = re.compile("|".join(map(fnmatch.translate, wild)) or "(?!)")
    columns = [i for i, name in enumerate(names) if name in exact or matcher.match(name)]
    misspelt = sorted(pattern for pattern in wild if not set(pattern) & set("*?["))
    if misspelt or not columns:
        raise UsageError(
            f"features: no column matches {(misspelt or patterns)[0]!r}. "
            f"The columns begin: {', '.join(space.names[:8])}."
        )
    return [column for column in columns if column < space.size]
