"""The findings that the page lists, as data for gallery.js to lay out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from deepxplore_py.constraints import kind_of
from deepxplore_py.data.text import count, listing
from deepxplore_py.reporting import wording as words
from deepxplore_py.reporting.page import Content, Html, markup, tag
from deepxplore_py.reporting.run.charts import key
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.run.pictures import Pictures
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.rounding import show_lower, show_upper
from deepxplore_py.runs.run import FINDINGS, NATURALS, Run

MAX_FINDINGS, MAX_NATURALS = 2000, 300
"""How many are listed. The worst of every group is listed in any case."""
MAX_FEATURES = 8


class Gallery:
    """Findings in groups, of which the worst few of each are kept."""

    def __init__(self, run: Run, file: str, digest: Digest, most: int) -> None:
        self.total, self.file = len(digest), file
        counts: Counter[int] = Counter()
        ranked = []
        for rank, line in enumerate(words.worst_order(digest.severities)):
            ranked.append((counts[digest.group_of[line]], rank, line))
            counts[digest.group_of[line]] += 1
        groups = list(digest.groups)
        self.groups = {groups[group]: number for group, number in counts.items()}
        numbers = {group: number for number, group in enumerate(counts)}
        kept = sorted(ranked)[: max(most, len(groups))]
        lines = sorted(line for *_, line in kept)
        read = dict(zip(lines, run.read(file, only=set(lines)), strict=True))
        self.findings = [read[line] for *_, line in kept]
        """Every group's worst, then every group's second worst, and so on."""
        self.items: list[dict[str, Any]] = [
            {"rank": rank, "group": numbers[digest.group_of[line]]} for _, rank, line in kept
        ]
        self.unpictured = 0

    def data(self) -> dict[str, Any]:
        groups = [
            {"constraint": constraint, "apart": apart, "title": title, "count": number}
            for (constraint, apart, title), number in self.groups.items()
        ]
        return {"groups": groups, "items": self.items}

    def left_out(self) -> Html | None:
        sentences = []
        if len(self.items) < self.total:
            sentences.append(
                f"To stay small, this page lists {len(self.items):,} of the {self.total:,}, "
                f"the worst of every group among them. It left out {self.total - len(self.items):,}"
                f", which are in {self.file}."
            )
        if self.unpictured:
            sentences.append(
                f"The pictures of {self.unpictured:,} were left out; each card names its file."
            )
        return tag("p", " ".join(sentences), class_="fine left-out") if sentences else None


def sections(run: Run, digest: Digest) -> tuple[Html, dict[str, Any]]:
    """The sections that gallery.js fills, and its data."""
    wording = digest.wording
    findings = Gallery(run, FINDINGS, digest, MAX_FINDINGS)
    naturals = Gallery(run, NATURALS, Digest(run.read(NATURALS), wording), MAX_NATURALS)
    for gallery in (findings, naturals):
        for item, finding in zip(gallery.items, gallery.findings, strict=True):
            item.update(_describe(finding, wording, step=run.space.step))
    pictures = Pictures.of(run)
    if pictures:
        _illustrate([findings, naturals], pictures)
    data = {
        "models": wording.models,
        "discrete": wording.task.discrete,
        "pictures": pictures and pictures.uris,
        "crisp": pictures and pictures.crisp,
        "findings": findings.data(),
        "naturals": naturals.data(),
    }
    problems = list(dict.fromkeys(pictures.problems if pictures else ()))
    return markup(
        tag("p", f"Some inputs cannot be read: {listing(problems)}", class_="note alarm")
        if problems
        else None,
        _section("findings", "Findings", _caption(findings, pictures is not None), findings),
        _section("naturals", "Natural disagreements", _NATURAL, naturals),
    ), data


_NATURAL = "The models disagree on these seeds as they are, so they were not searched."


def _caption(gallery: Gallery, pictured: bool) -> Content:
    groups = f"{count(gallery.total, 'disagreement')} in {count(len(gallery.groups), 'group')}. "
    colours = [
        " A difference is shown at full contrast: ",
        key("found", "brighter"),
        " or ",
        key("margin", "darker"),
        ".",
    ]
    return [
        groups,
        "The worst have a large gap from a small change.",
        colours if pictured else None,
    ]


def _section(name: str, title: str, caption: Content, gallery: Gallery) -> Html | None:
    if not gallery.total:
        return None
    return tag(
        "section",
        tag("h2", title),
        tag("p", caption, class_="muted"),
        tag("noscript", f"Allow this page's script to see them, or read {gallery.file}."),
        tag("div", class_="gallery"),
        gallery.left_out(),
        id=name,
    )


def _illustrate(galleries: Sequence[Gallery], pictures: Pictures) -> None:
    """The galleries take turns, so that each has pictures for its worst."""
    turns = [(turn, gallery) for gallery in galleries for turn in range(len(gallery.items))]
    for turn, gallery in sorted(turns, key=lambda pair: pair[0] / len(pair[1].items)):
        if pictures.full:
            gallery.unpictured += 1
        else:
            gallery.items[turn]["pictures"] = pictures.add(gallery.findings[turn])


def _describe(finding: Finding, wording: Wording, *, step: float | None) -> dict[str, Any]:
    certificates = finding.certificates or {}
    proofs = certificates.get("models") or [{}] * len(wording.models)
    failures = finding.failures or [None] * len(wording.models)
    truth, radius = finding.true_label, certificates.get("radius")
    item = {
        "file": finding.file,
        "origin": words.origin(finding),
        "seed": finding.seed_index,
        "gap": None if finding.failures else _short(finding.gap),
        "size": _short(words.size(finding)),
        "radius": _radius(radius),
        "tiny": bool(step and radius is not None and radius < step),
        "truth": None if truth is None else wording.answer(truth),
        "answers": [
            [
                wording.answer(finding.seed_labels[model]),
                failures[model] or wording.answer(finding.labels[model]),
                None
                if failures[model]
                else finding.confidences and _short(finding.confidences[model]),
                int(wording.is_wrong(finding, model)),
                _radius(proof.get("radius")),
                None if proof.get("margin") is None else show_upper(proof["margin"]),
            ]
            for model, proof in enumerate(proofs)
        ],
    }
    if not (changed := kind_of(finding.constraint).details(finding.change)):
        return item | {"change": words.change(finding)}
    shown = changed[:MAX_FEATURES]
    hidden = f", of which {MAX_FEATURES} are shown" if len(changed) > MAX_FEATURES else ""
    return item | {"change": f"{count(len(changed), 'feature')} changed{hidden}", "features": shown}


def _radius(value: float | None) -> str | None:
    """As text, so that the page's script has no rounding to do."""
    return None if value is None else show_lower(value, 2)


def _short(value: float) -> float:
    return float(f"{value:.4g}")
