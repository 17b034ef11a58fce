"""The text and pages of every command."""

from deepxplore_py.reporting.comparison import Comparison
from deepxplore_py.reporting.summary import summarise
from deepxplore_py.runs import Run


def describe(run: Run) -> str:
    """What the command that made a run printed."""
    return str(Comparison(run)) if run.manifest.comparison else summarise(run)
