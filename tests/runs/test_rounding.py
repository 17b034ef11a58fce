from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py.runs.rounding import show_lower, show_upper


@given(st.floats(1e-300, 1e300), st.integers(1, 6))
def test_what_is_shown_is_a_close_bound(value, digits):
    lower, upper = float(show_lower(value, digits)), float(show_upper(value, digits))
    assert lower <= value <= upper
    assert upper - lower <= 1.000001 * lower * 10 ** (1 - digits)


def test_round_figures_stay_as_they_are():
    for text in ("0", "0.3", "0.1", "1e-05", "120", "inf"):
        assert show_lower(float(text)) == show_upper(float(text)) == text
