"""A run in a few lines of text."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from deepxplore_py.coverage import reaches
from deepxplore_py.runs.records import Manifest


def verdict(manifest: Manifest) -> str:
    """The result in a sentence."""
    summary = manifest.summary
    alone = len(manifest.models) == 1
    seeds = f"{summary.agreed:,} seeds" + ("" if alone else " that they agree on")
    if not summary.found:
        if summary.agreed and not summary.unknown:
            return f"No disagreement exists within these budgets on any of the {seeds}."
        return f"No disagreement was found on the {seeds.replace('they', 'the models')}."
    subject = "The model's answer changes" if alone else "The models can be made to disagree"
    return (
        f"{subject} on {summary.seeds_with_findings:,} of the {seeds} ({summary.rate:.1%}): "
        f"{summary.found:,} finding{'s' * (summary.found != 1)}."
    )


def summarise(manifest: Manifest, folder: Path) -> str:
    summary = manifest.summary
    lines = [verdict(manifest)]
    if summary.natural:
        lines.append(f"They already disagree on {summary.natural:,} more, kept apart as natural.")
    if manifest.progress is not None:
        lines.append(f"This run is incomplete: {summary.seeds:,} of {manifest.data.count:,} seeds.")
    constraints = [
        [
            spec,
            f"{n.found:,}",
            f"{n.found / max(summary.agreed, 1):.1%}",
            f"{n.proved:,}",
            f"{n.unknown:,}",
        ]
        for spec, n in summary.constraints.items()
    ]
    lines += ["", *table(["Constraint", "Found", "Yield", "Proved", "Unknown"], constraints)]
    lines += ["", *_models(manifest), ""]
    if (target := manifest.settings.get("coverage_target")) and manifest.progress is None:
        reached = all(reaches(model.covered, model.total, target) for model in manifest.coverage)
        lines.append(
            f"The coverage target of {target * 100:g}% was {'' if reached else 'not '}reached; "
            f"{summary.coverage_inputs:,} inputs were saved for covering new neurons."
        )
    seconds = manifest.seconds
    lines.append(
        f"Took {seconds.total:.1f} s: {seconds.search:.1f} s to search, "
        f"{seconds.certify:.1f} s to certify."
    )
    lines.append(f"Next: open {folder / 'report.html'}")
    if summary.found:
        lines.append(f"After a fix: deepxplore replay {shlex.quote(str(folder))} -m MODEL ...")
    elif summary.unknown and manifest.settings.get("effort") != "thorough":
        lines.append("Unknown is no proof. To search harder, add --effort thorough.")
    return "\n".join(lines)


def _models(manifest: Manifest) -> list[str]:
    header = ["Model", "Odd one out", "Neurons", "Covered by seeds", "With findings"]
    rows = [
        [
            model.name,
            f"{odd:,}",
            *(
                [f"{n.total:,}", f"{n.seeds / n.total:.1%}", f"{n.covered / n.total:.1%}"]
                if n.total
                else ["-"] * 3
            ),
        ]
        for model, odd, n in zip(
            manifest.models, manifest.summary.odd, manifest.coverage, strict=False
        )
    ]
    if len(manifest.models) < 3:  # It takes two others to make one the odd one out.
        header, *rows = [[row[0], *row[2:]] for row in [header, *rows]]
    return table(header, rows)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of aligned columns: names on the left, figures on the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in [header, *rows]
    ]
