"""The findings that the page lists, as data for gallery.js to lay out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from deepxplore_py.data.text import listing
from deepxplore_py.errors import DeepXploreError
from deepxplore_py.reporting.run.card import card
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.run.pictures import Pictures
from deepxplore_py.reporting.wording import worst_order
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.run import FINDINGS, NATURALS, Run

MAX_FINDINGS, MAX_NATURALS = 2000, 300
"""How many are listed. The worst of every group is listed in any case."""


class Gallery:
    """Findings in groups, of which the worst few of each are kept."""

    def __init__(
        self, run: Run, file: str, digest: Digest, most: int, order: Iterable[int] | None = None
    ) -> None:
        self.total, self.file = len(digest), file
        counts: Counter[int] = Counter()
        ranked = []
        for rank, line in enumerate(order or worst_order(digest.severities)):
            ranked.append((counts[digest.group_of[line]], rank, line))
            counts[digest.group_of[line]] += 1
        groups = list(digest.groups)
        self.groups = {groups[group]: number for group, number in counts.items()}
        numbers = {group: number for number, group in enumerate(counts)}
        kept = sorted(ranked)[: max(most, len(groups))]
        read = dict(enumerate(digest.first))
        if lines := sorted(line for *_, line in kept if line not in read):
            read.update(zip(lines, run.read(file, only=set(lines)), strict=True))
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


class Galleries:
    """All the cards of a page, which share its pictures."""

    def __init__(self, run: Run, digest: Digest, exhibits: Sequence[Finding]) -> None:
        self._run, self._wording = run, digest.wording
        chosen, naturals = (Digest(some, digest.wording) for some in (exhibits, run.read(NATURALS)))
        self.examples = Gallery(run, FINDINGS, chosen, len(chosen), range(len(chosen)))
        self.findings = Gallery(run, FINDINGS, digest, MAX_FINDINGS)
        self.naturals = Gallery(run, NATURALS, naturals, MAX_NATURALS)
        self.pictures = Pictures.of(run)
        self._problems: list[str] = []
        for turn in range(len(chosen)):
            self._fill(self.examples, turn)
        # The other two take turns, so that each has pictures for its worst.
        turns = [(g, turn) for g in (self.findings, self.naturals) for turn in range(len(g.items))]
        for gallery, turn in sorted(turns, key=lambda pair: pair[1] / len(pair[0].items)):
            self._fill(gallery, turn)

    def _fill(self, gallery: Gallery, turn: int) -> None:
        item, finding = gallery.items[turn], gallery.findings[turn]
        item |= card(finding, self._wording, self._run.space.step)
        try:
            if self.pictures and not self.pictures.full:
                item |= self.pictures.add(finding)
            else:
                gallery.unpictured += self.pictures is not None
                self._run.file(finding.file)
        except (DeepXploreError, OSError) as error:
            # Among other things, this keeps the card from linking to a place outside the run.
            item["lost"] = True
            self._problems.append(str(error))

    @property
    def problems(self) -> str:
        """Why some inputs cannot be read."""
        return listing(list(dict.fromkeys(self._problems)))

    def data(self) -> dict[str, Any]:
        return {
            "models": self._wording.models,
            "discrete": self._wording.task.discrete,
            "spatial": self._wording.task.spatial,
            "pictures": self.pictures and self.pictures.uris,
            "looks": self.pictures.looks if self.pictures else [],
            "examples": self.examples.data(),
            "findings": self.findings.data(),
            "naturals": self.naturals.data(),
        }
