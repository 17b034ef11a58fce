"""Numbers as spreadsheets write them. A file has one decimal mark; it is never guessed."""

import math
import re
from collections.abc import Sequence

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_GROUP_MARKS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_SPELLING = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{_GROUP_MARKS}]\d{{3}})+|\d+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+){_EXPONENT}",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans(mark, ".", other + _GROUP_MARKS) for mark, other in _OTHER_MARK.items()
}
_NOT_PLAIN = {mark: re.compile(rf"[^0-9eE+\- {mark}]") for mark in _OTHER_MARK}
_TRUTH = {"true": 1.0, "false": 0.0}


def parse(cell: str, mark: str) -> float | None:
    """The finite number that a cell spells with this decimal mark, if any."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if not _SPELLING[mark].fullmatch(text):
        return _TRUTH.get(text.lower())
    value = float(text.translate(_TO_PYTHON[mark]))
    return value if math.isfinite(value) else None


def parse_row(cells: Sequence[str], mark: str) -> list[float | None]:
    """`parse` for each cell, several times faster on plain numbers."""
    if not _NOT_PLAIN[mark].search("".join(cells)):
        try:
            plain = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
            values = list(map(float, plain))
            if math.isfinite(sum(values)):
                return [*values]
        except ValueError:
            pass
    return [parse(cell, mark) for cell in cells]


def marks_that_fit(cell: str) -> str:
    """The decimal marks under which a cell is a number: both for 7 and for 1,234."""
    return "".join(mark for mark in _SPELLING if parse(cell, mark) is not None)


def is_ambiguous(cell: str) -> bool:
    return len(marks_that_fit(cell)) == 2 and parse(cell, ".") != parse(cell, ",")
