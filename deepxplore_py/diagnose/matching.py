"""Find, by shape and value alone, which tensor of the baseline each of the candidate's stands for.

The candidate's tensors are taken in order. The baseline runs on from the last linked tensors, with
the candidate's values in them, and the nearest of its results is linked next.

A link may be false: a product before its bias is added is much like the baseline's whole layer.
So an error counts only if it is still there when the links before it are ignored, and if the next
layers fit the candidate's value better than the baseline's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from deepxplore_py.diagnose.pairs import (
    FLOAT32_ERROR,
    Error,
    Link,
    Pair,
    Segment,
    layouts,
    row_errors,
    squeezed,
)
from deepxplore_py.diagnose.program import Values, depth

SAMPLE = 1024
"""How many values of each row are compared to rank the choices."""
REACH = 3
"""Within how many weighted layers a converter may move a scale or a shift."""
ENOUGH_FAILURES = 8
"""After this many weighted layers have failed, further ones would tell nothing new."""


@dataclass(eq=False)
class Match:
    segment: Segment
    error: Error
    doubted: bool = False
    """Whether it fails, and a later tensor may yet show that its link is false."""


@dataclass(frozen=True)
class Matching:
    matches: list[Match]
    """In the candidate's order."""
    values: Values
    """All the candidate's tensors."""
    complete: bool


def match(pair: Pair, x: Tensor, on_time: Callable[[], bool]) -> Matching:
    """Link the two models' tensors on a few inputs in units."""
    matcher = _Matcher(pair, x)
    complete = True
    steps = pair.candidate.between([0], pair.candidate.outputs)
    used = {*pair.candidate.outputs, *(i for step in steps for i in step.inputs)}
    for step in steps:
        if not on_time() or matcher.failures() >= ENOUGH_FAILURES:
            complete = False
            break
        for tensor in step.outputs:
            if tensor in used and pair.candidate.sites[tensor].is_number:
                matcher.add(tensor)
    return Matching([m for _, m in sorted(matcher.matches.items())], matcher.values, complete)


class _Matcher:
    def __init__(self, pair: Pair, x: Tensor) -> None:
        self.pair, self.ours, self.theirs = pair, pair.candidate, pair.baseline
        self.values = self.ours.run({0: x[:, None]}, self.ours.outputs)
        self.matches: dict[int, Match] = {}
        self.links = {0: Link(0, 0)}
        self._steps = self.theirs.between([0], self.theirs.outputs)

    def failures(self) -> int:
        failed = (i for i, own in self.matches.items() if not own.error.passes)
        return sum(self.ours.step(i).weighted for i in failed)

    def add(self, tensor: int) -> None:
        is_output, step = tensor in self.ours.outputs, self.ours.step(tensor)
        found = self._nearest(tensor, self._starts(tensor, tensor))
        if not (found and found.error.passes) and step.role == "move" and not is_output:
            return  # The layout may differ for a while, and moving values cannot make them wrong.
        if found is None and not is_output:
            return
        recent = self._recent(tensor)
        layer = next((i for i in recent if self.ours.step(i).weighted), None)
        for cut in recent:
            is_doubted = cut in self.matches and self.matches[cut].doubted
            # A false link can even pass, if its format is coarse.
            if not is_doubted and (cut != layer or (found and found.error.passes)):
                continue
            if found and found.error.passes and self._hides(cut, tensor):
                continue
            other = self._nearest(tensor, self._starts(tensor, cut))
            if other and _explains(other, found):
                found = other
                self._forget(other.segment, cut)
        if found is None:
            return
        if not found.error.passes:
            # A product is only right once its bias has been added.
            cuts = [tensor, layer] if layer and not step.weighted else [tensor]
            found = next(filter(None, (self._relinked(tensor, found, c) for c in cuts)), found)
        found.doubted = not found.error.passes
        self.matches[tensor], self.links[tensor] = found, found.segment.link
        if found.error.passes and depth(self.pair.steps(found.segment)[1]):
            for earlier in self._recent(tensor):  # A whole layer has fitted their values.
                if earlier in self.matches:
                    self.matches[earlier].doubted = False

    def _starts(self, tensor: int, cut: int) -> list[Link]:
        """The nearest linked tensors that a tensor is computed from, of those before `cut`."""
        known = {i for i in self.links if i < cut}
        while True:
            steps = self.ours.between(known, [tensor])
            found = sorted({i for step in steps for i in step.inputs} & known)
            ends = [self.links[i].theirs for i in found]
            twice = [i for n, i in enumerate(found) if ends[n] in ends[:n]]
            if not twice:
                return [self.links[i] for i in found]
            known.remove(twice[-1])

    def _recent(self, tensor: int) -> list[int]:
        """The tensors within reach that a tensor is computed from, the latest first."""
        layers, weighted, found = 0, self.ours.step(tensor).weighted, list[int]()
        for step in reversed(self.ours.between([0], self.ours.step(tensor).inputs)):
            if layers + weighted >= REACH:
                break
            layers += step.weighted
            found += step.outputs
        return found

    def _hides(self, cut: int, tensor: int) -> bool:
        """Whether a tensor comes out of a function that would flatten a weighted layer's error."""
        tensor = self.ours.origin(tensor)
        is_flat = tensor > cut and self.ours.step(tensor).role in ("softmax", "activation")
        return is_flat and self.ours.step(cut).weighted

    def _forget(self, segment: Segment, cut: int) -> None:
        """Drop the false links that a segment passes over."""
        over = [i for step in self.pair.steps(segment)[1] for i in step.outputs]
        over = [i for i in over if i >= cut and i in self.matches]
        false = {self.links[i].theirs for i in over if self.matches[i].doubted or i == over[-1]}
        for tensor in over:
            if self.links[tensor].theirs in false:
                del self.matches[tensor], self.links[tensor]

    def _relinked(self, tensor: int, found: Match, cut: int) -> Match | None:
        """A match that passes if the last start stands for a neighbour of its present link.

        So an activation that was left out is blamed, and not the layer after it.
        """
        starts = self._starts(tensor, cut)
        last, before = starts[-1], self.matches.get(starts[-1].ours)
        if before is None:
            return None
        segment = before.segment
        own = self._starts(last.ours, min(s.outputs[0] for s in self.pair.steps(segment)[1]))
        layers = depth(self.pair.steps(segment)[0])
        for end, others, _ in self._window(last.ours, own, layers):
            link = last._replace(theirs=end)
            fits = layouts(self.ours.sites[last.ours].shape, self.theirs.sites[end].shape)
            is_back = before.error.passes and end < last.theirs
            if is_back or last.axes not in fits or end in [start.theirs for start in starts]:
                continue
            other = self._nearest(tensor, [*starts[:-1], link], only_near=found.error.raw / 4)
            if other and other.error.passes:
                moved = Segment(link, others)
                error = self.pair.measure(moved, self.values)
                self.matches[last.ours] = Match(moved, error, not error.passes)
                self.links[last.ours] = link
                self._forget(other.segment, cut)
                return other
        return None

    def _window(
        self, tensor: int, starts: list[Link], layers: int
    ) -> Iterator[tuple[int, tuple[Link, ...], int]]:
        """The baseline's tensors of the right size that follow from the starts within some layers.

        Each comes with all the links that it needs, and how many weighted layers lead to it.
        """
        own = {start.theirs: start for start in starts}
        later, from_any = {max(own)}, set(own)
        for step in self._steps:
            later.update(step.outputs if later.intersection(step.inputs) else ())
            from_any.update(step.outputs if from_any.intersection(step.inputs) else ())
        # A branch that the candidate lacks here is still fed with its values.
        known = {
            link.theirs: link
            for link in self.links.values()
            if link.ours < tensor and link.theirs not in from_any
        } | own
        depths = dict.fromkeys(known, 0)
        for step in self._steps:
            reached = step.weighted + max(depths.get(i, 0) for i in step.inputs)
            depths |= {i: reached for i in step.outputs if i not in known}
        size, is_output = self.ours.sites[tensor].size, tensor in self.ours.outputs
        ends = [i for i in self.theirs.outputs if is_output and self.theirs.sites[i].size == size]
        for end in ends or sorted(i for i in later if depths[i] <= layers):
            if self.theirs.sites[end].size == size and self.theirs.sites[end].is_number:
                used = {i for step in self.theirs.between(known, [end]) for i in step.inputs}
                extra = [known[i] for i in sorted(used & known.keys() - own.keys())]
                yield end, (*starts, *extra), depths[end]

    def _nearest(self, tensor: int, starts: list[Link], only_near: float = 0.0) -> Match | None:
        """The best link for a tensor, if the baseline runs on from these starts."""
        layers = depth(self.ours.between({start.ours for start in starts}, [tensor]))
        theirs: Values = {}
        choices = self._choices(tensor, starts, layers, theirs)
        if not choices and self.ours.step(tensor).role != "move":
            # The baseline may need a layer here that the candidate has merged with another.
            choices = self._choices(tensor, starts, layers + 1, theirs)
            choices = [choice for choice in choices if choice.likeness > 0.99]
        if not choices:
            return None
        nearest = min(choice.distance for choice in choices)
        if only_near and nearest > only_near:
            return None
        # A sample cannot tell tensors apart that differ in a few places.
        close = [choice.segment for choice in choices if choice.distance <= 2 * nearest][:6]
        best = close[0]
        if len(close) > 1:
            errors = [row_errors(*self.pair.sides(s, self.values, theirs)).sum() for s in close]
            best = next(s for s, e in zip(close, errors, strict=True) if not e > 1.01 * min(errors))
        error = self.pair.measure(best, self.values, theirs)
        if error.passes:
            return Match(best, error)
        taken = {link.theirs for link in self.links.values()}
        whole = [choice for choice in choices if choice.layers == layers] or choices
        likest = max(whole, key=lambda choice: choice.likeness)
        if likest.likeness < 0.5:  # The values say nothing, so the structure must.
            fresh = [c for c in whole if c.segment.link.theirs not in taken] or whole
            likest = next((c for c in fresh if c.segment.link.axes == starts[-1].axes), fresh[0])
        if likest.segment != best and not (likest.likeness >= 0.5 and nearest < error.signal / 10):
            best, error = likest.segment, self.pair.measure(likest.segment, self.values, theirs)
        return Match(best, error)

    def _choices(
        self, tensor: int, starts: list[Link], layers: int, theirs: Values
    ) -> list["_Choice"]:
        site, choices = self.ours.sites[tensor], []
        got = self.ours.real(tensor, self.values[tensor]).flatten(1)
        for end, needed, reached in self._window(tensor, starts, layers):
            theirs |= {
                link.theirs: self.pair.given(link, self.values)
                for link in needed
                if link.theirs not in theirs
            }
            expected = self.theirs.real(end, self.theirs.run(theirs, [end])[end])
            expected = expected.flatten(1)[:, _places(site.shape, None)]
            for axes in layouts(site.shape, self.theirs.sites[end].shape):
                some = got[:, _places(site.shape, axes)].nan_to_num(0, 0, 0)
                segment = Segment(Link(tensor, end, axes), needed)
                distance = float(row_errors(expected, some).mean())
                choices.append(_Choice(segment, reached, distance, correlation(expected, some)))
                if distance <= FLOAT32_ERROR * float(some.square().mean()):
                    whole = row_errors(*self.pair.sides(segment, self.values, theirs)).mean()
                    if whole <= FLOAT32_ERROR * got.square().mean():
                        return choices[-1:]
        return choices


@dataclass(frozen=True)
class _Choice:
    segment: Segment
    layers: int
    distance: float
    likeness: float


def _explains(longer: Match, shorter: Match | None) -> bool:
    """Whether a segment that ignores some links shows them to be false."""
    if shorter is None:
        return True
    own, least = longer.error, shorter.error.within_range
    # If the shorter one fails, an error that is merely the same shows nothing.
    closer = own.within_range <= (1.5 if shorter.error.passes else 0.5) * least
    return own.is_usual or (own.passes and closer)


def correlation(a: Tensor, b: Tensor) -> float:
    a, b = (x.flatten().nan_to_num(0, 0, 0).double() for x in (a, b))
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / (a.norm() * b.norm()).clamp_min(1e-300))


@lru_cache(maxsize=512)
def _places(shape: tuple[int, ...], axes: tuple[int, ...] | None) -> Tensor:
    """Where some fixed values of a rearranged tensor lie in the tensor itself."""
    size = torch.Size(shape).numel()
    places = torch.arange(size)
    if size > SAMPLE:
        places = torch.randint(size, (SAMPLE,), generator=torch.Generator().manual_seed(0))
    if axes is None:
        return places
    return torch.arange(size).view(squeezed(shape)).permute(axes).flatten()[places]
