"""The run folder: its records, writing and reading it, and showing it to a person."""

from deepxplore_py.runs.records import Finding, Manifest, Summary
from deepxplore_py.runs.run import Run, open_run

__all__ = ["Finding", "Manifest", "Run", "Summary", "open_run"]
