"""The run folder: its records, and writing and reading it."""

from deepxplore_py.runs.records import Finding, Manifest, Summary
from deepxplore_py.runs.run import Run, open_run

__all__ = ["Finding", "Manifest", "Run", "Summary", "open_run"]
