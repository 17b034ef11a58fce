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

    @classmethod
    def of(cls, run: Run, *, allow_natural: bool, also_failing: Collection[int] = ()) -> "Gate":
        summary, task = run.summary, run.task
        # A tie is no more a failure on a seed than it is on a changed one.
        clear = [f for f in run.naturals if f.failures or f.gap >= task.threshold + task.rounding]
        findings = [*([] if allow_natural else clear), *run.findings]
        objections = list(run.manifest.faults)
        if summary.failures:
            objections.append(f"A model gives no answer on {summary.failures:,} of the inputs.")
        if not run.complete:
            objections.append("Some seeds were not searched.")
        if not summary.agreed:
            objections.append("The models agree on no seed, so nothing was searched.")
        return cls(
            findings=findings,
            failing=frozenset({*(finding.seed_index for finding in findings), *also_failing}),
            seeds=summary.agreed if allow_natural else summary.seeds,
            objections=objections,
        )

    @property
    def rate(self) -> float:
        return len(self.failing) / max(self.seeds, 1)

    def passes(self, *, count: float = math.inf, rate: float = math.inf) -> bool:
        return not self.objections and len(self.findings) <= count and self.rate <= rate
