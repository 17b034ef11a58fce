"""summary.md, for a pull request or a CI job's page. Users' names stay text in it."""

import re
from collections.abc import Iterable, Sequence

from deepxplore_py.messages import printable
from deepxplore_py.reporting import summary
from deepxplore_py.reporting.comparison import SLICE_COLUMNS, Comparison, no_verdict
from deepxplore_py.reporting.run import advice
from deepxplore_py.reporting.run.patterns import Pattern
from deepxplore_py.reporting.wording import Step, Wording
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.records import Manifest

_MARKS = re.compile(
    r"""[\\`*\[\]<>|&~$#]
    | (?<![^\W_])_ | _(?![^\W_])    # Within a word, an underscore is no emphasis.
    | :(?=//|[\w+-]+:) | (?<=www)\.  # Addresses, and the names of emoji.
    | ^[-+](?!\d) | (?<=\d)[.)](?=\ ) # What could start a list.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def of_search(run: Run, patterns: Sequence[Pattern], folder: str) -> str:
    manifest = run.manifest
    return _document(
        manifest,
        summary.verdict(manifest),
        *map(_text, [advice.meaning(manifest), *summary.remarks(manifest)]),
        _table(*summary.constraint_table(manifest)),
        _text(summary.agreement(manifest) or ""),
        _table(*summary.model_table(manifest)),
        _list("Patterns", [_text(pattern.sentence) for pattern in patterns]),
        _steps(advice.next_steps(manifest, folder)),
    )


def of_comparison(result: Comparison, exhibits: Iterable[Finding], folder: str) -> str:
    wording = Wording.of(result.run)
    return _document(
        result.run.manifest,
        result.headline,
        *map(_text, result.grounds),
        _table(SLICE_COLUMNS, result.slice_rows),
        result.other_slices and f"And {result.other_slices}.",
        _list(result.exhibits_title, [_text(wording.sentence(finding)) for finding in exhibits]),
        _steps(result.next_steps(folder)),
    )


def of_unfinished(manifest: Manifest) -> str:
    return _document(manifest, no_verdict(manifest))


def _document(manifest: Manifest, headline: str, *blocks: str | None) -> str:
    warning = _text(summary.incomplete(manifest)) if manifest.progress else None
    notes = _list("Notes", list(map(_text, manifest.notes)))
    end = f"{_text(summary.reading(manifest))} The run's `report.html` has the rest."
    return (
        "\n\n".join(filter(None, [f"### {_text(headline)}", warning, *blocks, notes, end])) + "\n"
    )


def _steps(steps: Iterable[Step]) -> str | None:
    lines = [_text(text) + (f": {_code(command)}" if command else "") for text, command in steps]
    return _list("What to do next", lines)


def _list(title: str, lines: Sequence[str]) -> str | None:
    return f"**{title}**\n\n" + "\n".join(f"- {line}" for line in lines) if lines else None


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    sides = [":--", *["--:"] * (len(header) - 1)]
    lines = [map(_text, header), sides, *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    # A forge would take "@name" for a call to that person, escaped or not.
    return _MARKS.sub(r"\\\g<0>", printable(text).strip()).replace("@", "@&#8203;")


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}" if len(fence) > 1 else f"`{printable(text)}`"
