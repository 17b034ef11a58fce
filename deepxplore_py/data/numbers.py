"""Numbers as spreadsheets write them. A file has one decimal mark; it is never guessed."""

from collections.abc import Sequence

import numpy as np
import pyarrow
from pyarrow import compute

MARKS = ".,"
MISSING = ("", "?", "na", "n/a", "nan", "null", "none", "#n/a", "<na>")
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPING = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_SPELLING = {
    mark: rf"^[+-]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$"
    for mark, group in _GROUPING.items()
}


class Cells:
    """What each cell of some rows spells. Equal cells are read once."""

    def __init__(self, rows: Sequence[Sequence[str]]) -> None:
        flat = pyarrow.array(rows, pyarrow.list_(pyarrow.string())).flatten().dictionary_encode()
        self._places = flat.indices.to_numpy().reshape(len(rows), -1)
        words = compute.utf8_lower(compute.utf8_trim_whitespace(flat.dictionary))
        self._words = compute.replace_substring(words, "\N{MINUS SIGN}", "-")

    def _spread(self, values: pyarrow.Array) -> np.ndarray:
        return values.to_numpy(zero_copy_only=False)[self._places]

    def matching(self, pattern: str) -> np.ndarray:
        return self._spread(compute.match_substring_regex(self._words, pattern))

    def missing(self) -> np.ndarray:
        return self._spread(compute.is_in(self._words, pyarrow.array(MISSING)))

    def truths(self) -> np.ndarray:
        return self.matching("^(true|false)$")

    def fit(self, mark: str) -> np.ndarray:
        """Which are numbers under this decimal mark. Both marks fit 7 and 1,234."""
        return self.matching(f"{_SPELLING[mark]}|^(true|false|[+-]?inf(inity)?)$")

    def numbers(self, mark: str) -> np.ndarray:
        """The values under this decimal mark, and NaN for the cells that have none."""
        words = compute.if_else(
            compute.match_substring_regex(self._words, _SPELLING[mark]), self._words, None
        )
        plain = compute.replace_substring_regex(words, _GROUPING[mark], "")
        values = compute.replace_substring(plain, mark, ".").cast(pyarrow.float64())
        for word, value in (("true", 1.0), ("false", 0.0)):
            values = compute.if_else(compute.equal(self._words, word), value, values)
        return self._spread(values)


def are_numbers(cells: Sequence[str]) -> np.ndarray:
    """Under either decimal mark."""
    spelt = Cells([cells])
    return (spelt.fit(".") | spelt.fit(","))[0]
