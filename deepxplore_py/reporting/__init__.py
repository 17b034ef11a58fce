"""The text and pages of every command."""

from deepxplore_py.messages import printable
from deepxplore_py.reporting.comparison import Comparison, is_comparison, no_verdict
from deepxplore_py.reporting.summary import incomplete, summarise
from deepxplore_py.runs import Run


def describe(run: Run) -> str:
    """What the command that made a run printed."""
    if run.manifest.comparison:
        return str(Comparison(run))
    if is_comparison(run.manifest):
        return f"{printable(no_verdict(run.manifest))}\n{incomplete(run.manifest)}"
    return summarise(run)
