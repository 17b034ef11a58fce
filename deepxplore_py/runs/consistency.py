"""Whether records fit each other, so that what reads them later need not ask."""

from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict

from deepxplore_py.constraints import kind_of
from deepxplore_py.runs.codec import damaged, decode
from deepxplore_py.runs.records import Finding, Manifest
from deepxplore_py.tasks import Task


class _Sizes(TypedDict):
    linf: float
    l2: float
    l0: int


class _Proof(TypedDict):
    radius: float | None
    margin: float | None
    reason: NotRequired[str | None]


class _Certificates(TypedDict):
    radius: float | None
    models: list[_Proof]


class _Constant(TypedDict, total=False):
    lipschitz: float | None
    reason: str | None


class _Settings(TypedDict):
    constraints: list[str]
    coverage_target: NotRequired[float | None]


def check_manifest(manifest: Manifest, origin: str) -> None:
    decode(_Settings, manifest.settings, origin)
    for model in manifest.models:
        decode(_Constant, model.certificate or {}, origin)
    if not manifest.models or len(manifest.summary.right) not in (0, len(manifest.models)):
        raise damaged(origin, "its totals do not fit its models")


def check_finding(finding: Finding, models: int, task: Task, origin: str) -> None:
    decode(_Sizes, finding.change, origin)
    if finding.certificates:
        decode(_Certificates, finding.certificates, origin)
    for cause in _misfits(finding, models, task):
        raise damaged(origin, cause)


def _misfits(finding: Finding, models: int, task: Task) -> Iterator[str]:
    proofs = finding.certificates and finding.certificates["models"]
    optional: list[Any] = [finding.confidences, finding.failures, proofs]
    columns = [finding.labels, finding.seed_labels, *(c for c in optional if c is not None)]
    if any(len(column) != models for column in columns) or not 0 <= (finding.odd or 0) < models:
        yield "it does not have one answer for each model"
    answers = (*finding.labels, *finding.seed_labels, finding.true_label)
    if not all(answer is None or task.is_answer(answer) for answer in answers):
        yield f"its answers are not those of the task {task.name}"
    if None in finding.labels and not finding.failures:
        yield "an answer is missing"
    try:
        kind_of(finding.constraint).words(finding.change)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        yield f"its change is not one that {finding.constraint} makes"
