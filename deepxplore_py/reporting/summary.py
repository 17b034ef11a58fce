"""A run in a few lines of text."""

import shlex
from collections.abc import Sequence

from deepxplore_py.coverage import reaches
from deepxplore_py.data.text import count
from deepxplore_py.messages import printable
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.records import Manifest

Table = tuple[Sequence[str], Sequence[Sequence[str]]]
"""A header and its rows."""


def verdict(manifest: Manifest) -> str:
    """The result in a sentence."""
    summary = manifest.summary
    alone = len(manifest.models) == 1
    if manifest.faults:
        return f"A model is broken: {manifest.faults[0]}"
    if summary.seeds and not summary.agreed:
        return f"The models disagree on all {summary.seeds:,} seeds as they are."
    seeds = f"{summary.agreed:,} seeds" + ("" if alone else " that they agree on")
    if summary.found:
        subject = "The model's answer changes" if alone else "The models can be made to disagree"
        return (
            f"{subject} on {summary.seeds_with_findings:,} of the {seeds} ({summary.rate:.1%}): "
            f"{count(summary.found, 'finding')}."
        )
    if summary.agreed and not summary.unknown:
        return f"No disagreement exists within these budgets on any of the {seeds}."
    return f"No disagreement was found on the {seeds.replace('they', 'the models')}."


def reading(manifest: Manifest) -> str:
    """What the outputs were taken for, and why."""
    task, kinds = manifest.task, {model.reading: None for model in manifest.models if model.reading}
    text = f"The task is {task.name}" + (f", since {task.reason}." if task.reason else ".")
    return text + (f" Outputs are read as {' and '.join(kinds)}." if kinds else "")


def remarks(manifest: Manifest) -> list[str]:
    """What qualifies the verdict."""
    summary, lines = manifest.summary, manifest.faults[1:]
    if summary.natural and summary.agreed and len(manifest.models) > 1:
        lines.append(f"They already disagree on {summary.natural:,} more, kept apart as natural.")
    elif summary.natural and not summary.agreed:
        lines.append("Check each model's range, mean and std, and the order of its outputs.")
    if summary.failures:
        lines.append(f"On {count(summary.failures, 'input')} a model gives no answer at all.")
    return lines


def incomplete(manifest: Manifest) -> str:
    done, total = manifest.summary.seeds, manifest.data.count
    if done == total:
        return "This run is incomplete, although all seeds are searched. --resume goes on."
    return (
        f"This run is incomplete: {done:,} of {total:,} seeds are searched, and {total - done:,} "
        "are left. --resume goes on."
    )


def agreement(manifest: Manifest) -> str | None:
    """On the seeds themselves, where there are several models to agree."""
    summary = manifest.summary
    if len(manifest.models) < 2 or not summary.seeds:
        return None
    return (
        f"The models agree on {summary.agreed:,} of the {count(summary.seeds, 'unchanged seed')} "
        f"({summary.agreed / summary.seeds:.1%})."
    )


def summarise(run: Run) -> str:
    manifest, folder, summary = run.manifest, run.path, run.summary
    lines = [verdict(manifest), *remarks(manifest)]
    if not run.complete:
        lines.append(incomplete(manifest))
    lines += ["", *table(*constraint_table(manifest))]
    lines += ["", *table(*model_table(manifest)), "", reading(manifest)]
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
    return "\n".join(map(printable, lines))


def gate_failure(objections: Sequence[str], findings: Sequence[Finding]) -> str:
    if objections:
        return printable(f"Failed: {objections[0]}")
    text = "Failed: there are more findings than --max-findings allows."
    if naturals := sum(finding.constraint is None for finding in findings):
        text += f" {naturals:,} of them are natural; --allow-natural leaves those out."
    return text


def accuracies(manifest: Manifest) -> list[str]:
    """Of each model on the unchanged seeds, which treats all alike. Empty without labels."""
    return [f"{right / manifest.summary.seeds:.1%}" for right in manifest.summary.right]


def constraint_table(manifest: Manifest) -> Table:
    agreed = max(manifest.summary.agreed, 1)
    return ["Constraint", "Found", "Yield", "Proved", "Unknown"], [
        [spec, f"{n.found:,}", f"{n.found / agreed:.1%}", f"{n.proved:,}", f"{n.unknown:,}"]
        for spec, n in manifest.summary.constraints.items()
    ]


def model_table(manifest: Manifest) -> Table:
    columns = {"Model": [model.name for model in manifest.models]}
    if right := accuracies(manifest):
        columns["Right on the seeds"] = right
    if len(covered := manifest.coverage) == len(manifest.models):
        columns["Neurons"] = [f"{n.total:,}" if n.total else "-" for n in covered]
        for title, field in (("Covered by seeds", "seeds"), ("With findings", "covered")):
            columns[title] = [
                f"{getattr(n, field) / n.total:.1%}" if n.total else "-" for n in covered
            ]
    return list(columns), list(zip(*columns.values(), strict=True))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of aligned columns: names on the left, figures on the right."""
    header, *rows = [list(map(printable, row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in [header, *rows]
    ]
