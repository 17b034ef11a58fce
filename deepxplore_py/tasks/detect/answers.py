"""A detector's answer as a run records it: its objects, and what it alone did to some."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Literal, NotRequired, TypedDict

import torch
from torch import Tensor

from deepxplore_py.tasks.detect.boxes import (
    BOX,
    CLASS,
    MATCH,
    SCORE,
    overlaps,
    reported,
    same_class_overlaps,
)
from deepxplore_py.tasks.detect.rule import ROUNDING, Rule
from deepxplore_py.tasks.photos import named

NEARBY = 0.1
"""The overlap from which a box may be the same object, moved."""


class Object(TypedDict):
    label: int
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the frame."""


class Event(Object):
    """A disputed object, with the score that this model gives it."""

    kind: Literal["missed", "invented", "relabelled", "moved"]
    other: float
    """The other side's score for it."""
    instead: NotRequired[Object]
    """What the side that lacks it has in its place."""


class Detections(TypedDict):
    objects: list[Object]
    events: NotRequired[list[Event]]


def as_objects(rows: Tensor) -> list[Object]:
    return [
        Object(label=int(row[CLASS]), score=row[SCORE], box=row[BOX])
        for row in rows[rows[:, CLASS] >= 0].double().round(decimals=5).tolist()
    ]


def as_rows(objects: Sequence[Object]) -> Tensor:
    rows = [[*each["box"], each["score"], each["label"]] for each in objects]
    return torch.tensor(rows, dtype=torch.float).reshape(-1, 6)


def events(
    rule: Rule, voices: Sequence[Tensor], seeds: Sequence[Tensor], hidden: Tensor | None
) -> list[list[Event]]:
    """For each voice, what it did on one input, the widest gap first.

    A dispute is put down to the side whose score moved more from the seed, or else to the later.
    """
    found: list[list[Event]] = [[] for _ in voices]
    for has, lacks in permutations(range(len(voices)), 2):
        objects, leads = rule.leads(voices[has], voices[lacks], hidden, -ROUNDING)
        if not (chosen := leads[0] >= rule.min_gap).any():
            continue
        objects = objects[:, chosen]
        high, low, high_before, low_before = (
            rule.held(objects, scores)[0].tolist()
            for scores in (voices[has], voices[lacks], seeds[has], seeds[lacks])
        )
        others = list(_stand_ins(rule, objects[0], voices[has], voices[lacks]))
        for i, (own, lead) in enumerate(zip(as_objects(objects[0]), leads[0, chosen], strict=True)):
            rose = (high[i] - high_before[i], has) > (low_before[i] - low[i], lacks)
            scores = own["score"], round(own["score"] - float(lead), 5)
            event = Event(
                kind="invented" if rose else "missed",
                label=own["label"],
                box=own["box"],
                score=scores[not rose],
                other=scores[rose],
            )
            if instead := others[i]:
                event["kind"] = "moved" if instead["label"] == own["label"] else "relabelled"
                event["instead"] = instead
            found[has if rose else lacks].append(event)
    return [_distinct(own) for own in found]


def _stand_ins(rule: Rule, objects: Tensor, has: Tensor, lacks: Tensor) -> Iterator[Object | None]:
    """For each object, one that only the other side reports, in its place or of its class."""
    theirs = reported(lacks, rule.confidence)
    alone = rule.held(theirs, has)[0] < rule.confidence
    near = overlaps(objects, theirs[0]) * alone
    same = objects[:, None, CLASS] == theirs[0, :, CLASS]
    for fit, place in zip(*(near * (near >= torch.where(same, NEARBY, MATCH))).max(1), strict=True):
        yield as_objects(theirs[0, place, None])[0] if fit > 0 else None


def _distinct(found: list[Event]) -> list[Event]:
    """A relabelling or a move is seen from both sides, and a third model sees any event again."""
    kept: list[Event] = []
    for event in sorted(found, key=lambda event: -abs(event["score"] - event["other"])):
        told = [*kept, *(each["instead"] for each in kept if "instead" in each)]
        if not (same_class_overlaps(as_rows([event]), as_rows(told)) >= MATCH).any():
            kept.append(event)
    return kept


def words(event: Event, names: Sequence[str]) -> str:
    """What a model did, to follow its name."""
    name = named(event["label"], names)
    if event["kind"] == "relabelled" and "instead" in event:
        both = [name, named(event["instead"]["label"], names)]
        return "relabels {} as {}".format(*both[:: 1 if event["score"] < event["other"] else -1])
    verb = {"missed": "misses", "invented": "invents"}.get(event["kind"], "moves")
    return f"{verb} an object ({name})"
