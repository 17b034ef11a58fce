"""What a run folder holds. Each class is stored as the JSON object of its fields."""

from dataclasses import dataclass, field
from typing import Any

from deepxplore_py.runs.comparison import ComparisonRecord, Tallies
from deepxplore_py.tasks import Answer

FORMAT = 2


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A saved input. Natural disagreements and inputs saved for coverage have the same form."""

    id: str
    seed_index: int
    """The seed's position in the data that was given, also when only a sample was searched."""
    constraint: str | None
    """None for a natural disagreement."""
    file: str
    seed_file: str
    labels: list[Answer | None]
    """Each model's answer; None where it gave none."""
    confidences: list[float] | None
    """Each model's probability for its own label; None for tasks that have none."""
    gap: float
    odd: int | None
    """The model that stands apart from all the others, if there is one."""
    seed_labels: list[Answer | None]
    true_label: Answer | None
    source: str | None
    """The seed's path within its image folder."""
    change: dict[str, Any]
    """`linf` and `l2` in units, `l0` pixels or features, and the constraint's own account."""
    certificates: dict[str, Any] | None
    """`radius`, in which the disagreement is proved to hold, and an entry for each of `models`."""
    failures: list[str | None] | None = None
    """If a model gave no answer, what each did instead, such as "gives NaN"."""


@dataclass(frozen=True, kw_only=True)
class SeedVerdicts:
    seed_index: int
    verdicts: dict[str, str]
    """By constraint: "found", "proved" or "unknown"."""


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    """A count of seeds on which the models agree, by what became of them under a constraint."""

    found: int = 0
    proved: int = 0
    unknown: int = 0


@dataclass(frozen=True, kw_only=True)
class Summary:
    seeds: int = 0
    natural: int = 0
    found: int = 0
    proved: int = 0
    unknown: int = 0
    seeds_with_findings: int = 0
    coverage_inputs: int = 0
    constraints: dict[str, Verdicts] = field(default_factory=dict)
    odd: list[int] = field(default_factory=list)
    """For each model, on how many findings it is the odd one out."""
    right: list[int] = field(default_factory=list)
    """For each model, how many unchanged seeds it gets right. Empty if that cannot be said."""
    failures: int = 0
    """The findings and seeds on which a model gave no answer."""

    @property
    def agreed(self) -> int:
        return self.seeds - self.natural

    @property
    def rate(self) -> float:
        """The share of agreed seeds that have a finding under any constraint."""
        return self.seeds_with_findings / max(self.agreed, 1)


@dataclass(frozen=True, kw_only=True)
class Covered:
    """Neurons of a model, or of one of its layers."""

    name: str
    total: int
    seeds: int
    """Covered by the seeds."""
    covered: int
    """Covered by the seeds and all saved inputs."""
    layers: list["Covered"] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Seconds:
    search: float = 0.0
    """From loaded models and seeds to judged findings."""
    models: float = 0.0
    """The part of `search` that was spent inside model calls."""
    certify: float = 0.0
    write: float = 0.0
    total: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    name: str
    spec: str | None
    sha256: str | None
    runtime: str
    runs_code: bool
    gradients: bool
    certificate: dict[str, Any] | None
    """Its Lipschitz constant, or why it has none. None if certificates were off."""
    outputs: int | None = None
    reading: str | None = None
    """What its outputs were read as, such as "logits"."""
    behaviour: list[float] = field(default_factory=list)
    """A number for its outputs on each input of the run's sample."""
    faults: list[str] = field(default_factory=list)
    """Signs that it is broken, whatever the findings."""


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    name: str
    options: dict[str, float | bool]
    reason: str | None = None
    """The evidence that it was told from, unless it was given."""


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    source: str | None
    sha256: str
    count: int
    shape: list[int]
    """[channels, height, width], [features] or [channels, steps]"""
    space: str
    """The kind of input. space.json has the rest."""
    class_names: list[str]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What `--resume` needs."""

    shards: int
    rounds: int
    """Toward the coverage target."""
    seed_coverage: list[list[float]]
    """The highest value so far of each model's neurons."""
    coverage: list[list[float]]
    tallies: Tallies = field(default_factory=Tallies)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """run.json"""

    format: int = FORMAT
    version: str
    settings: dict[str, Any]
    """The keyword arguments of `generate` that decide the result."""
    constraint_files: dict[str, str]
    """The SHA-256 of each."""
    models: list[ModelRecord]
    task: TaskRecord
    data: DataRecord
    summary: Summary
    coverage: list[Covered]
    seconds: Seconds = Seconds()
    calls: int = 0
    """Inputs that the search put through one model."""
    notes: list[str]
    comparison: ComparisonRecord | None = None
    """The verdict, once a run of `compare` is complete."""
    progress: Progress | None
    """None once the run is complete."""

    @property
    def faults(self) -> list[str]:
        return [fault for model in self.models for fault in model.faults]
