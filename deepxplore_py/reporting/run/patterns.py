"""What many findings have in common. It is about the inputs, and never about which model erred."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from urllib.parse import urlencode

from deepxplore_py.data.text import count
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.wording import directions

_FEWEST = 10
"""So few findings could have anything in common."""
_MOST_ROWS = 200
_CLAIMS = {
    "feature": "Of all features, {} is changed in the most findings",
    "answer": "Seeds with the answer {} have the most findings",
}
_AMOUNTS = ((1, "all"), (0.9, "nearly all"), (2 / 3, "most"))


@dataclass(frozen=True)
class Pattern:
    sentence: str
    facet: str
    counts: list[tuple[str, int]]
    """The commonest first."""
    total: int
    constraint: str | None = None

    def link(self, value: str) -> str:
        """To the findings that have this value, in the form that address.js reads."""
        view = {"constraint": self.constraint, self.facet: value, "all": "1"}
        pairs = {f"findings.{key}": text for key, text in view.items() if text is not None}
        return f"#findings?{urlencode(pairs, errors='replace')}"


def patterns(digest: Digest) -> list[Pattern]:
    ways: dict[str | None, Counter[str]] = defaultdict(Counter)
    overall: dict[str, Counter[str]] = defaultdict(Counter)
    for (spec, facet, value), number in digest.traits.items():
        (ways[spec] if facet == "direction" else overall[facet])[value] += number
    found = [_direction(spec, counts) for spec, counts in ways.items()]
    for facet, claim in _CLAIMS.items():
        if counts := overall[facet].most_common(_MOST_ROWS):
            name, most = counts[0]
            ties = sum(number == most for number in overall[facet].values()) - 1
            tied = f", tied with {count(ties, 'other')}" if ties else ""
            sentence = f"{claim.format(name)}{tied}: {most:,} of {len(digest):,}."
            found.append(Pattern(sentence, facet, counts, len(digest)))
    return [pattern for pattern in found if pattern.total >= _FEWEST and pattern.counts[0][1] > 1]


def _direction(spec: str | None, counts: Counter[str]) -> Pattern:
    counts.update(dict.fromkeys(directions(spec) or (), 0))
    (way, most), total = counts.most_common(1)[0], counts.total()
    amount = next((word for share, word in _AMOUNTS if most >= share * total), None)
    claim = f"{amount} findings go one way" if amount else "the findings go both ways"
    sentence = f"Under {spec}, {claim}: {way} in {most:,} of {total:,}."
    return Pattern(sentence, "direction", counts.most_common(), total, spec)
