"""Whether a run passes. The command and the pytest plugin count alike, since both count here."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from deepxplore_py.runs import Finding, Run


@dataclass(frozen=True, kw_only=True)
class Gate:
    """What counts against a run."""

    findings: list[Finding]
    """What the search found, and the natural disagreements that count."""
    failing: frozenset[int]
    """The seeds that have any."""
    seeds: int
    """How many seeds count."""
    objections: list[str]
    """What fails the gate whatever is allowed, each as a sentence."""
    left: int
    """Seeds that were not searched. With any, the gate may fail, but cannot pass."""

    @classmethod
    def of(cls, run: Run, *, allow_natural: bool, also_failing: Collection[int] = ()) -> "Gate":
        summary = run.summary
        findings = [*([] if allow_natural else run.clear_naturals), *run.findings]
        objections = list(run.manifest.faults)
        if summary.failures:
            objections.append(f"A model gives no answer on {summary.failures:,} of the inputs.")
        if run.complete and not summary.agreed:
            objections.append("The models agree on no seed, so nothing was searched.")
        return cls(
            findings=findings,
            failing=frozenset({*(finding.seed_index for finding in findings), *also_failing}),
            seeds=summary.agreed if allow_natural else summary.seeds,
            objections=objections,
            left=0 if run.complete else max(run.manifest.data.count - summary.seeds, 1),
        )

    @property
    def rate(self) -> float:
        return len(self.failing) / max(self.seeds, 1)

    def fails(self, *, count: float = math.inf, rate: float = math.inf) -> bool:
        """Whether it is lost, even if no seed that is left were to fail."""
        least = len(self.failing) / max(self.seeds + self.left, 1)
        return bool(self.objections) or len(self.findings) > count or least > rate

    def passes(self, *, count: float = math.inf, rate: float = math.inf) -> bool:
        return not (self.left or self.fails(count=count, rate=rate))
