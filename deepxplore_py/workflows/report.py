"""`build_report`: write a run's page again."""

import os
from pathlib import Path

from deepxplore_py.reporting.run import write_report
from deepxplore_py.runs import Run, open_run


def build_report(folder: str | os.PathLike[str] | Run) -> Path:
    """Write report.html from what the run folder holds. No model is loaded."""
    return write_report(open_run(folder))
