"""One finding, as data for card.js to lay out."""

from collections import defaultdict
from typing import Any

from deepxplore_py.constraints import kind_of
from deepxplore_py.data.text import count
from deepxplore_py.reporting import wording as words
from deepxplore_py.reporting.run.digest import meaningful, traits
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.rounding import show_lower, show_upper


def card(finding: Finding, wording: Wording, step: float | None) -> dict[str, Any]:
    """`step` is the spacing of the inputs' values."""
    proofs = (finding.certificates or {}).get("models") or [{}] * len(wording.models)
    radii = [meaningful(r, finding) for proof in proofs if (r := proof.get("radius")) is not None]
    facets = defaultdict(list, model=_singled_out(finding, wording))
    for facet, value in traits(finding, wording):
        facets[facet].append(value)
    changed, truth = kind_of(finding.constraint).details(finding.change), finding.true_label
    return _present(
        file=finding.file,
        origin=words.origin(finding),
        seed=finding.seed_index,
        change=f"{count(len(changed), 'feature')} changed" if changed else words.change(finding),
        features=changed or None,
        gap=None if finding.failures else _short(finding.gap),
        size=_short(words.size(finding)),
        radius=_short(min(radii)) if radii else None,
        proof=_proof(finding, step),
        truth=None if truth is None else wording.answer(truth),
        facets=facets,
        answers=[_answer(finding, wording, model, proof) for model, proof in enumerate(proofs)],
    )


def _singled_out(finding: Finding, wording: Wording) -> list[str]:
    """Of two models, each that changed its answer. Otherwise the one that stands apart."""
    if len(wording.models) == 2 and wording.task.discrete:
        answers = zip(wording.models, finding.labels, finding.seed_labels, strict=True)
        return [name for name, now, before in answers if now != before]
    apart = wording.apart(finding)
    return [] if apart is None else [wording.models[apart]]


def _answer(
    finding: Finding, wording: Wording, model: int, proof: dict[str, Any]
) -> dict[str, Any]:
    if failure := finding.failures and finding.failures[model]:
        return {"failure": failure}
    task, now, before = wording.task, finding.labels[model], finding.seed_labels[model]
    legible, mark = wording.is_legible(now), None
    if (right := task.is_right(now, finding.true_label)) is not None:
        already = finding.constraint and task.is_right(before, finding.true_label) is False
        mark = "right" if right else "wrong already" if already else "wrong"
    moved = None if legible else wording.movement(finding, model)
    radius, margin = proof.get("radius"), proof.get("margin")
    return _present(
        before=wording.answer(before) if legible and finding.constraint else None,
        says=wording.answer(now) if legible else None,
        moved=None if moved is None else f"{moved:.3g}",
        mark=mark,
        confidence=_short(finding.confidences[model]) if finding.confidences else None,
        # As text, so that the page's script has no bound to round.
        radius=None if radius is None else show_radius(meaningful(radius, finding), 2),
        margin=None if margin is None else show_upper(margin),
    )


def _proof(finding: Finding, step: float | None) -> str | None:
    if (radius := (finding.certificates or {}).get("radius")) is None:
        return None
    if not meaningful(radius, finding):
        return "proved only within a negligible radius"
    tiny = ", under one grey level" if step and radius < step else ""
    return f"holds within {show_lower(radius, 2)}{tiny}"


def show_radius(radius: float, digits: int = 3) -> str:
    return show_lower(radius, digits) if radius else "≈0"


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _short(value: float) -> float:
    return float(f"{value:.4g}")
