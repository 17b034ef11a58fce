"""From two models and some seeds to a diagnosis."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from deepxplore_py.constraints import Constraint, Rng
from deepxplore_py.data import Dataset
from deepxplore_py.diagnose import heads, screening, versions, waking
from deepxplore_py.diagnose.answers import by_answers
from deepxplore_py.diagnose.departures import Departure, failing, layer_errors, names
from deepxplore_py.diagnose.effects import undone
from deepxplore_py.diagnose.kinds import classify
from deepxplore_py.diagnose.matching import match
from deepxplore_py.diagnose.opening import Unreadable, open_program, unlike_runtime
from deepxplore_py.diagnose.pairs import Pair
from deepxplore_py.diagnose.program import Values, rows_of
from deepxplore_py.diagnose.ranges import bad_range
from deepxplore_py.diagnose.result import Cause, Diagnosis
from deepxplore_py.diagnose.wording import cause_of
from deepxplore_py.models import Model
from deepxplore_py.models.runtime import reason
from deepxplore_py.modes import exact_cuda, standard_modes
from deepxplore_py.spaces import units

CALL = 20_000
"""Work is counted in values computed, so that runs repeat. A call of a kernel costs this many."""
SCREENING, CLIMBING = 3e8, 1.5e9
"""The work spent on the seeds, on searched inputs, and on all suspect layers together."""
HELD = 4e7
"""How many values are held at a time."""
REMATCHES = 4


def diagnose(
    baseline: Model,
    candidate: Model,
    seeds: Dataset,
    constraints: Sequence[Constraint],
    *,
    seed: int = 0,
    device: str = "cpu",
    assume_build: bool = False,
    deadline: float | None = None,
) -> Diagnosis:
    """Tell whether `candidate` is a build of `baseline`, and which of its layers is at fault.

    Args:
        constraints: Within which inputs are searched that wake faults.
        assume_build: Blame a layer even if it looks as if it had been trained further.
        deadline: The `time.perf_counter()` by which to stop, and say what is left unchecked.
    """
    x = seeds.spread(min(len(seeds), 1000)).batch(slice(None), device)
    with standard_modes(), torch.no_grad(), exact_cuda() if x.is_cuda else nullcontext():
        try:
            examination = _Examination(baseline, candidate, x, deadline)
            return examination.run(constraints, Rng(seed, device=device), assume_build)
        except Unreadable as error:
            unchecked = str(error)
        except MemoryError:
            raise
        except Exception as error:  # Each runtime raises its own, on values that it cannot take.
            unchecked = f"The layers could not be run one by one: {reason(error)}."
        result = by_answers(baseline, candidate, x[:64], unchecked)
    return replace(result, is_build=True) if assume_build else result


class _Examination:
    def __init__(
        self, baseline: Model, candidate: Model, x: Tensor, deadline: float | None
    ) -> None:
        self.models, self.seeds = (baseline, candidate), x
        self.deadline = math.inf if deadline is None else deadline
        self.pair = Pair(*(open_program(model, x[:1]) for model in self.models))
        programs = self.pair.baseline, self.pair.candidate
        self.answers = [program.outputs for program in programs]
        self.end_alike = heads.align(self.pair, self.models, self._spread(2))
        sizes = [site.size for program in programs for site in program.sites]
        self.work = sum(sizes) + CALL * len(sizes)
        self.chunk = max(min(int(HELD // sum(sizes)), 32), 1)
        self.unchecked: list[str] = []
        self.rematches = 0

    def on_time(self) -> bool:
        return time.perf_counter() < self.deadline

    def run(self, constraints: Sequence[Constraint], rng: Rng, assume_build: bool) -> Diagnosis:
        pair, some = self.pair, self._spread(max(self.chunk, 2))
        self.matching = matching = match(pair, some[:4], self.on_time)
        if not matching.complete and not self.on_time():
            raise Unreadable("The time ran out before the layers were matched.")
        values = pair.candidate.run({0: some[:, None]}, pair.candidate.outputs)
        found = self._departures(values)
        is_build, evidence = versions.judge(pair, matching.matches, found)
        if assume_build and not is_build:
            is_build, evidence = True, f"It was declared to be a build. {evidence}"
        cause = None
        if is_build:
            first = found[0].segment.link.ours if found else math.inf
            before = [own for own in matching.matches if own.segment.link.ours < first]
            if narrow := bad_range(pair, before, values):
                cause = cause_of(pair, narrow)
                self._show(narrow)
            elif found:
                cause = self._blame(found[0], some)
            elif not self.unchecked:
                self._check_coverage(some)
                del values
                cause = self._search(constraints, rng)
        return Diagnosis(
            is_build=is_build,
            evidence=evidence,
            checked=is_build and not cause and not self.unchecked,
            unchecked=" ".join(dict.fromkeys(self.unchecked if is_build else ())) or None,
            cause=cause,
            layers=layer_errors(pair, self.matching.matches),
        )

    def _departures(self, values: Values) -> list[Departure]:
        """Those of the present matching, classified on some of the candidate's values."""
        failures = failing(self.pair, self.matching)
        false = undone(self.pair, self.matching, failures)
        for own in false[:1]:
            name = names(self.pair, own.segment)[0]
            self.unchecked.append(f"It differs at {name}, but makes up for that later on.")
        found = [classify(self.pair, own.segment, values) for own in failures if own not in false]
        if any(own.is_rounding for own in found):
            self.unchecked.append("Its weights were rounded to a format that it no longer shows.")
        return [own for own in found if not own.is_rounding]

    def _spread(self, count: int) -> Tensor:
        rows = torch.linspace(0, len(self.seeds) - 1, min(count, len(self.seeds))).long()
        return units(self.seeds[rows]).cpu()

    def _show(self, departure: Departure) -> None:
        """Let a layer's row show the error that its range causes."""
        for own in self.matching.matches:
            if own.segment == departure.segment:
                own.error = replace(departure.error, within_range=departure.error.raw, saturation=0)

    def _blame(self, first: Departure, x: Tensor, constraint: str | None = None) -> Cause | None:
        """A departure as the cause, unless it may be innocent."""
        name = names(self.pair, first.segment)[0]
        if versions.is_wide(self.pair, first):
            doubt = f"The layers before {name} could not be matched one by one."
        elif not self.end_alike and versions.is_last(self.pair, first):
            doubt = "One model gives logits and the other probabilities, so they end differently."
        elif not math.isfinite(first.error.raw) and self._is_finite(x):
            doubt = f"{name} overflows its number format, but this runtime computes in a wider one."
        else:
            return cause_of(self.pair, first, constraint)
        self.unchecked.append(doubt)
        return None

    def _is_finite(self, x: Tensor) -> bool:
        """Whether the candidate's real runtime answers about as the baseline does."""
        expected, got = (model.attempt(x.to(self.seeds.device)) for model in self.models)
        if expected.shape != got.shape or self.models[0].kind != self.models[1].kind:
            return bool(got.isfinite().all())
        return bool((got.sort().values - expected.sort().values).norm() < 0.1 * expected.norm())

    def _check_coverage(self, x: Tensor) -> None:
        """Note what the matched segments leave out."""
        pair, linked = self.pair, {own.segment.link.theirs for own in self.matching.matches}
        if not linked.issuperset(pair.baseline.outputs):
            self.unchecked.append("It has no output that matches the baseline's.")
        for own in self.matching.matches:
            if versions.is_wide(pair, own):
                name = names(pair, own.segment)[0]
                self.unchecked.append(f"The layers before {name} were only checked together.")
        self.unchecked += unlike_runtime(pair, self.models, self.answers, x[:4])

    def _search(self, constraints: Sequence[Constraint], rng: Rng) -> Cause | None:
        if not constraints:
            self.unchecked.append("No inputs were searched, since no constraint was given.")
        for witness, constraint in self._witnesses(constraints, rng):
            if not self.on_time():
                self.unchecked.append("The time ran out before the search was done.")
                break
            if witness is None:
                continue
            # Two tensors that were equal on the first inputs may have been confused.
            self.matching = matching = match(self.pair, witness, self.on_time)
            if found := self._departures(matching.values):
                return self._blame(found[0], witness, constraint)
            self.rematches += 1
            if self.rematches > REMATCHES or not matching.complete:
                self.unchecked.append("Its layers match differently from one input to the next.")
                break
        return None

    def _witnesses(
        self, constraints: Sequence[Constraint], rng: Rng
    ) -> Iterator[tuple[Tensor | None, str | None]]:
        """Inputs on which a layer fails, with their constraint; or None, after some more work."""
        rows = max(min(int(SCREENING // self.work), 300), 8)
        self.seeds = self.seeds[:: max(len(self.seeds) // (8 * rows), 1)]
        peaks = waking.peaks(self.models, self.seeds)
        # The seeds that hold a peak come first, and then a random choice.
        order = rng.uniform(len(self.seeds)).cpu()
        order[[int(peak.on_seeds.argmax()) for peak in peaks]] -= 1
        order = order.argsort()
        for part in self.seeds[order[:rows]].split(self.chunk):
            yield self._screen(part)[1], None
        values = rows_of(self.matching.values, slice(2))
        suspects = screening.suspects(self.pair, self.matching.matches, values)
        for suspect, sign in suspects[:3]:
            climb = waking.Climb(self.pair, suspect, sign, self.chunk)
            budget = max(CLIMBING / min(len(suspects), 3) / self.work * 2, 100)
            yield from self._climb(climb, constraints, peaks, order, budget, rng)
            if climb.witness is None:
                self.unchecked.append(
                    f"{names(self.pair, suspect.segment)[0]} departs from the baseline on large "
                    f"values, but no input was found that takes it past {sign * climb.highest:.4g}."
                )
        for constraint in constraints:
            share = max(rows // len(constraints), 4)
            starts, edits = waking.explore(self.seeds, constraint, peaks, share * 3 // 4, rng)
            excess = []
            for part in edits.x.split(self.chunk):
                found, witness = self._screen(part)
                excess.append(found)
                yield witness, constraint.spec
            # Those that came nearest to failing are tried again with small changes.
            nearest = torch.cat(excess).argsort(descending=True)[: share // 4].to(starts.device)
            for part in constraint.mutate(starts[nearest], edits[nearest], rng).x.split(self.chunk):
                yield self._screen(part)[1], constraint.spec

    def _screen(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return screening.screen(self.pair, self.matching.matches, units(x).cpu())

    def _climb(
        self,
        climb: waking.Climb,
        constraints: Sequence[Constraint],
        peaks: Sequence[waking.Peak],
        order: Tensor,
        budget: float,
        rng: Rng,
    ) -> Iterator[tuple[Tensor | None, str | None]]:
        rows = order[: int(budget // 2)]
        heights = climb.heights(self.seeds[rows])
        slope, budget = climb.slope(peaks, rows, self.seeds, heights), budget - len(rows)
        best = self.seeds[rows][heights.argsort(descending=True)[: waking.STARTS]]
        yield climb.witness, None
        for attempt in count():
            for constraint in constraints:
                if climb.witness is not None:
                    return
                for used in climb.steps(best, constraint, slope, attempt > 0, rng):
                    budget -= used
                    yield climb.witness, constraint.spec
            if budget <= 0 or attempt >= 20 or not constraints:
                return
