"""A run as one self-contained page, and as a summary in Markdown."""

from pathlib import Path
from typing import Any

from deepxplore_py.reporting import summary
from deepxplore_py.reporting.comparison import Comparison, is_comparison, no_verdict
from deepxplore_py.reporting.page import asset, page, render, write_page
from deepxplore_py.reporting.run import advice, markdown, plots, provenance, verdict_plots
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.run.gallery import Galleries
from deepxplore_py.reporting.run.patterns import patterns
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.runs.run import FINDINGS, Run

REPORT, SUMMARY = "report.html", "summary.md"
_SCRIPTS = ("address.js", "card.js", "gallery.js")


def write_report(run: Run) -> Path:
    """Write report.html and summary.md into the run's folder, in place of those that are there."""
    manifest, folder = run.manifest, run.path.resolve().name
    digest = Digest(run.read(FINDINGS), Wording.of(run))
    found, exhibits = patterns(digest), []
    values: dict[str, Any]
    if manifest.comparison:
        result = Comparison(run)
        exhibits = result.exhibits
        template, text = "run/compare.html", markdown.of_comparison(result, exhibits, folder)
        values = {"result": result, "headline": result.headline, **verdict_plots.of(result)}
    elif is_comparison(manifest):
        template, text = "run/layout.html", markdown.of_unfinished(manifest)
        values = {"headline": no_verdict(manifest)}
    else:
        template, text = "run/generate.html", markdown.of_search(run, found, folder)
        values = {"headline": summary.verdict(manifest), "advice": advice, **plots.of(run, digest)}
    galleries = Galleries(run, digest, exhibits)
    body = render(
        template,
        run=run,
        manifest=manifest,
        folder=folder,
        words=summary,
        provenance=provenance,
        patterns=found,
        galleries=galleries,
        **values,
    )
    document = page(
        f"{folder} · deepxplore",
        body,
        style=asset(__package__, "report.css"),
        script="".join(asset(__package__, name) for name in _SCRIPTS),
        data=galleries.data(),
    )
    write_page(run.path / SUMMARY, text)
    return write_page(run.path / REPORT, document)
