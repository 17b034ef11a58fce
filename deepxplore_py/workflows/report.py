"""`build_report`: write a run's page again."""

import os
from pathlib import Path

from deepxplore_py.runs import Run, open_run
from deepxplore_py.runs.report import write_report
from deepxplore_py.runs.wording import reading_records


def build_report(folder: str | os.PathLike[str] | Run) -> Path:
    """Write report.html from what the run folder holds. No model is loaded."""
    run = open_run(folder)
    with reading_records(run.path):
        return write_report(run)
