"""Which of a model's several outputs is tested. Files reorder them, so the first means nothing."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations

from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError
from deepxplore_py.models.runtime import ALL

Heads = Mapping[str, Tensor]
"""A model's outputs on the probes, by name, in the order that it declares them."""
_AUTOMATIC = re.compile(
    r"(out(put)?|identity|(stateful)?partitionedcall|result|functional|sequential|activation"
    r"|dense|linear|gemm|addmm|matmul|add|mul|conv(\dd)?|concat(enate)?|cat|view|reshape|flatten"
    r"|softmax|sigmoid|tanh|re_?lu)?[_:.\d]*",
    re.IGNORECASE,
)
"""Names that frameworks number as they go. The same one may be another head in another model."""


def choose_heads(
    names: Sequence[str], models: Sequence[Heads], asked: Sequence[str | None], data: Dataset
) -> list[tuple[str, str | None]]:
    """Each model's head, and the evidence for it if there was a choice to make."""
    filled = [{k: v for k, v in own.items() if v.numel()} for own in models]
    scores = [{k: v for k, v in own.items() if v.is_floating_point()} or own for own in filled]
    chosen: dict[int, tuple[str, str | None]] = {}
    for i, wanted in enumerate(asked):
        if wanted is not None:
            chosen[i] = (ALL if wanted == ALL else given_head(names[i], models[i], wanted)), None
        elif len(scores[i]) == 1:
            chosen[i] = next(iter(scores[i])), None
    for i in [*range(len(models))] * 2:  # A later model may settle an earlier one.
        known = ((j, head) for j, (head, _) in chosen.items() if head != ALL)
        matches = (_match(scores[i], names[j], head, models[j][head]) for j, head in known)
        if i not in chosen and (found := next(filter(None, matches), _evident(scores[i], data))):
            chosen[i] = found
    for i in sorted(set(range(len(models))) - chosen.keys()):
        raise ModelError(
            f"{names[i]} has several outputs, and it is not evident which to test: "
            f"{_listing(models[i])}. Choose one with head=NAME after the model."
        )
    for (i, (own, why)), (j, (other, _)) in permutations(chosen.items(), 2):
        if why and other != ALL and (head := _left_out_fault(scores[i], own, scores[j], other)):
            raise ModelError(
                f"{names[i]} and {names[j]} agree in {own}, but differ widely in {head}. "
                "Only one output is tested at a time. Choose it with head= after each model."
            )
    return [chosen[i] for i in range(len(models))]


def _left_out_fault(ours: Heads, own: str, theirs: Heads, other: str) -> str | None:
    """Another head in which two builds differ, so that testing the chosen one would mislead."""
    if other not in theirs or ours[own].shape != theirs[other].shape:
        return None
    if _error(ours[own], theirs[other]) > 0.1:  # Two versions differ everywhere.
        return None
    for head, values in ours.items():
        alike = [part for part in theirs.values() if part.shape == values.shape]
        if alike and min(_error(values, part) for part in alike) > 0.5:
            return head
    return None


def given_head(name: str, heads: Heads, asked: str) -> str:
    # Where outputs are called by their positions, a missing one was None, or not an array.
    numbered = {str(i): head for i, head in enumerate(heads) if not head.isdecimal()}
    head = asked if asked in heads else numbered.get(asked)
    if head is None or not heads[head].numel():
        raise ModelError(
            f"{name} has no output {asked} with numbers for each input. "
            f"Its outputs are: {_listing(heads)}."
        )
    return head


def _match(heads: Heads, model: str, head: str, values: Tensor) -> tuple[str, str] | None:
    """The counterpart of another model's head."""
    if head in heads and not _AUTOMATIC.fullmatch(head):
        return head, f"it is named as that of {model}"
    alike = {name: own for name, own in heads.items() if own[0].numel() == values[0].numel()}
    if len(alike) == 1:
        return next(iter(alike)), f"it alone has the shape of that of {model}"
    errors = sorted((_error(own, values), name) for name, own in alike.items())
    if errors and errors[0][0] < min(0.3, errors[1][0] / 3):
        return errors[0][1], f"its values are those of {model}"
    return None


def _error(a: Tensor, b: Tensor) -> float:
    """On the probes that both answered."""
    a, b = a.flatten(1).float().cpu(), b.flatten(1).float().cpu()
    both = (a + b).isfinite()
    return float((a - b)[both].norm() / b[both].norm().clamp_min(1e-30))


def _evident(heads: Heads, data: Dataset) -> tuple[str, str] | None:
    if "logits" in heads:
        return "logits", "it is named so"
    if heads.keys() == {"out", "aux"}:
        return "out", "the other only helps torchvision's segmenters to train"
    if heads.keys() == {"last_hidden_state", "pooler_output"}:
        return "pooler_output", "it is the embedding of the whole input"
    if data.y is None or data.y.ndim > 1 or data.y.dtype.kind == "f":
        return None
    classes = max(len(data.class_names), int(data.y.max()) + 1)
    fitting = [name for name, values in heads.items() if values[0].numel() == classes]
    return (fitting[0], "it alone has a score for each class") if len(fitting) == 1 else None


def _listing(heads: Heads) -> str:
    shapes = {k: "x".join(map(str, v.shape[1:])) or "1" for k, v in heads.items() if v.numel()}
    return ", ".join(f"{name} ({shape})" for name, shape in shapes.items())
