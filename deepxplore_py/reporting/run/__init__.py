"""A run as one self-contained page."""

from pathlib import Path

from deepxplore_py.reporting.page import asset, page, write_page
from deepxplore_py.reporting.run import gallery, overview, plots, provenance
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.runs.run import FINDINGS, Run

REPORT = "report.html"


def write_report(run: Run) -> Path:
    """Write report.html into the run's folder, in place of the one that is there."""
    digest = Digest(run.read(FINDINGS), Wording.of(run))
    sections, data = gallery.sections(run, digest)
    document = page(
        f"{run.path.resolve().name} · deepxplore",
        overview.section(run),
        sections,
        plots.sections(run, digest),
        provenance.section(run),
        style=asset(__package__, "report.css"),
        script=asset(__package__, "gallery.js"),
        data=data,
    )
    return write_page(run.path / REPORT, document)
