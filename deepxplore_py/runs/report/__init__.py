"""A run as one self-contained page."""

from pathlib import Path

from deepxplore_py.runs.page import asset, page, write_page
from deepxplore_py.runs.report import gallery, overview, plots, provenance
from deepxplore_py.runs.run import Run

REPORT = "report.html"


def write_report(run: Run) -> Path:
    """Write report.html into the run's folder, in place of the one that is there."""
    sections, data = gallery.sections(run)
    document = page(
        f"{run.path.resolve().name} · deepxplore",
        overview.section(run),
        sections,
        plots.sections(run),
        provenance.section(run),
        style=asset(__package__, "report.css"),
        script=asset(__package__, "gallery.js"),
        data=data,
    )
    return write_page(run.path / REPORT, document)
