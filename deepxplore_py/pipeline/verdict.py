"""From the counts of a comparison, and the diagnosis of a build, to its verdict."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from typing import Literal

from deepxplore_py.diagnose.result import Cause, Diagnosis
from deepxplore_py.runs import Run
from deepxplore_py.runs.comparison import ALL_SEEDS, ComparisonRecord, Counts, Slice, Verdict
from deepxplore_py.statistics import paired_interval

RISK = 0.05
"""The chance that any slice is called worse when it is not."""
_SHARE_OF_ALL = 1 / 3
"""Of that risk, for all seeds together: most verdicts rest on that one slice."""
FEWEST = 10
"""A slice of fewer seeds could show next to nothing, and would only widen the others' intervals."""
_MOST_NEEDED = 10**7


def slices(counts: Mapping[str, Counts], allow: float) -> list[Slice]:
    """All seeds first, and then the others from the worst."""
    others = {name: n for name, n in counts.items() if name != ALL_SEEDS and n.seeds >= FEWEST}
    each = RISK * (1 - _SHARE_OF_ALL) / max(len(others), 1)
    rest = (_slice(name, n, each, allow) for name, n in others.items())
    whole = _slice(ALL_SEEDS, counts.get(ALL_SEEDS, Counts()), RISK * _SHARE_OF_ALL, allow)
    return [whole, *sorted(rest, key=lambda part: -part.low)]


def _slice(name: str, counts: Counts, risk: float, allow: float) -> Slice:
    low, high = _interval(counts, risk)
    return Slice(name=name, **asdict(counts), low=low, high=high, worse=low > allow)


def _interval(n: Counts, risk: float, times: float = 1) -> tuple[float, float]:
    """What is undecided may all be regressions, or all be fixes."""
    if not n.seeds:
        return -1, 1
    seeds, lost, won, unknown = (times * k for k in (n.seeds, n.regressions, n.fixes, n.undecided))
    low = paired_interval(lost, won + unknown, seeds, risk)[0]
    return low, paired_interval(lost + unknown, won, seeds, risk)[1]


def needed(whole: Counts, allow: float) -> int | None:
    """About how many seeds would decide, if they went on as these did."""
    count = float(whole.seeds)
    while (count := 1.1 * count) < _MOST_NEEDED:
        low, high = _interval(whole, RISK * _SHARE_OF_ALL, count / whole.seeds)
        if high <= allow or low > allow:
            return round(float(f"{count * 1.05:.2g}"))
    return None


def conclude(
    run: Run, diagnosis: Diagnosis, allow: float, *, labelled: bool, cut: bool
) -> ComparisonRecord:
    """`cut` says that the time was up before the diagnosis had ended."""
    assert run.manifest.progress is not None
    tallies = run.manifest.progress.tallies
    parts = slices(tallies.slices, allow)
    cause = diagnosis.cause or _breakage(run)
    finished = run.summary.seeds == run.manifest.data.count and not cut
    verdict: Verdict = "inconclusive"
    if cause:
        verdict = "faulty"
    elif any(part.worse for part in parts):
        verdict = "worse"
    # Doing as well as a broken baseline shows nothing.
    elif finished and not run.manifest.models[0].faults:
        if diagnosis.is_build and diagnosis.checked:
            verdict = "faithful"
        elif parts[0].high <= allow:
            verdict = "no-worse"
    relations: dict[bool | None, Literal["build", "version", "unknown"]]
    relations = {True: "build", False: "version", None: "unknown"}
    short = finished and verdict == "inconclusive" and parts[0].high > allow
    return ComparisonRecord(
        verdict=verdict,
        relation=relations[diagnosis.is_build],
        evidence=diagnosis.evidence,
        cause=cause,
        unchecked=diagnosis.unchecked,
        layers=diagnosis.layers,
        slices=parts,
        points=tallies.points,
        allow=allow,
        labelled=labelled,
        finished=finished,
        needed=needed(parts[0], allow) if short else None,
    )


def _breakage(run: Run) -> Cause | None:
    """What shows in the candidate's answers alone, and not in the baseline's."""
    baseline, candidate = run.manifest.models
    failures = (
        (f"{candidate.name} {f.failures[1]} on seed {f.seed_index}", f.constraint)
        for f in chain(run.naturals, run.findings)
        if f.failures and f.failures[1] and not f.failures[0]
    )
    inherited = {_sort_of(fault, baseline.name) for fault in baseline.faults}
    own = (f for f in candidate.faults if _sort_of(f, candidate.name) not in inherited)
    for what, constraint in chain(((f.rstrip("."), None) for f in own), failures):
        return Cause(
            layer="output",
            candidate_layer="output",
            kind="output",
            explanation=f"{what} under {constraint}." if constraint else f"{what}.",
            advice="Run the candidate on the inputs that the report shows, alone and in a batch.",
            asleep=constraint is not None,
        )
    return None


def _sort_of(fault: str, model: str) -> str:
    """A fault without the model's name, and without how often it showed."""
    return re.sub(r"\d+", "", fault.removeprefix(model))
