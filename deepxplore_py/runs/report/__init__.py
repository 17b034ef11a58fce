"""A run as one self-contained page."""

from pathlib import Path

from deepxplore_py.runs.page import page, tag, write_page
from deepxplore_py.runs.run import Run
from deepxplore_py.runs.summary import verdict

REPORT = "report.html"


def write_report(run: Run) -> Path:
    """Write report.html into the run's folder, in place of the one that is there."""
    return write_page(run.path / REPORT, page("deepxplore", tag("h1", verdict(run.manifest))))
