"""What a run of `compare` holds beyond any other run."""

from dataclasses import dataclass, field
from typing import Literal

from deepxplore_py.diagnose.result import Cause, LayerError

Verdict = Literal["faulty", "worse", "faithful", "no-worse", "inconclusive"]
ALL_SEEDS = "all seeds"


@dataclass(frozen=True, kw_only=True)
class Counts:
    """How the candidate fared against the baseline on some seeds. Each seed counts once."""

    seeds: int = 0
    regressions: int = 0
    fixes: int = 0
    undecided: int = 0
    """Where the models disagree, and no label says which is right."""


@dataclass(frozen=True, kw_only=True)
class Slice(Counts):
    name: str
    low: float
    high: float
    """The loss, which is regressions less fixes as a share of seeds, lies between these."""
    worse: bool


@dataclass(frozen=True, kw_only=True)
class Point:
    """On how many seeds each model is right, at one strength of a change."""

    constraint: str
    strength: float
    """As a share of the budget: 0 for the seeds themselves, and negative for the other way."""
    seeds: int
    right: list[int]


@dataclass(frozen=True, kw_only=True)
class Tallies:
    """What the shards add up to."""

    slices: dict[str, Counts] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ComparisonRecord:
    verdict: Verdict
    relation: Literal["build", "version", "unknown"]
    evidence: str
    """Why the candidate was taken for that."""
    cause: Cause | None
    unchecked: str | None
    """Why not every layer of a build was checked."""
    layers: list[LayerError]
    slices: list[Slice]
    """All seeds first, and then the others from the worst."""
    points: list[Point]
    allow: float
    labelled: bool
    """Otherwise "right" means that a model keeps the answer that both gave on the seed."""
    finished: bool
    """Whether there was time for all seeds, and for the whole diagnosis."""
    needed: int | None
    """About how many seeds would settle an inconclusive verdict, if more seeds would."""
