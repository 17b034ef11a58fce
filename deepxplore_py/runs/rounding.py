"""Bounds for people to read, rounded so that what is shown is a bound too."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context


def show_lower(bound: float, digits: int = 3) -> str:
    """Never above the bound: for a proved radius."""
    return _show(bound, digits, ROUND_FLOOR)


def show_upper(bound: float, digits: int = 3) -> str:
    """Never below the bound: for a Lipschitz constant, or the distance to a counterexample."""
    return _show(bound, digits, ROUND_CEILING)


def _show(bound: float, digits: int, rounding: str) -> str:
    # From the shortest decimal that reads back as this float, so that 0.3 does not become 0.299.
    rounded = Context(prec=digits, rounding=rounding).create_decimal(repr(float(bound)))
    return f"{float(rounded):.{digits}g}"
