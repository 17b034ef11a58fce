"""What a constraint offers the search."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data.text import count
from deepxplore_py.spaces import LEVELS, Space


class Rng:
    """A random stream that depends on its key alone, never on global state."""

    def __init__(self, *key: int, device: torch.device | str = "cpu") -> None:
        self.device = device
        state = np.random.SeedSequence(key).generate_state(1, np.uint64)
        self._generator = torch.Generator(device).manual_seed(int(state[0]))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self.device)

    def integers(self, stop: int, *shape: int) -> Tensor:
        return torch.randint(stop, shape, generator=self._generator, device=self.device)

    def signs(self, *shape: int) -> Tensor:
        return torch.where(self.uniform(*shape) < 0.5, -1.0, 1.0)

    def round(self, x: Tensor) -> Tensor:
        """Round up or down at random, so that a move of less than one still counts on average."""
        low = x.floor()
        return low + (self.uniform(*x.shape) < x - low)


@dataclass
class Edits:
    """A raw batch of changed seeds."""

    x: Tensor
    params: Tensor
    """(N, P) integers by which the constraint made them: a level, or places of squares."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "Edits":
        return Edits(self.x[rows], self.params[rows])

    def __setitem__(self, rows: Tensor, edits: "Edits") -> None:
        self.x[rows], self.params[rows] = edits.x, edits.params

    def repeat(self, times: int) -> "Edits":
        """A copy with each row `times` times in a row."""
        return Edits(self.x.repeat_interleave(times, 0), self.params.repeat_interleave(times, 0))


@dataclass(frozen=True)
class Step:
    """Where a descent stands."""

    index: int
    restart: bool
    """An earlier descent on this model failed, so this one should go another way."""
    choices: int
    """How many candidates to offer, where the gradient alone is a poor guide."""
    rng: Rng


class Measure(NamedTuple):
    """How the size of a change is told: a key of its record, times a scale, in some unit."""

    key: str
    scale: int
    unit: str


DRAWS = 3
"""How many edits a `grid` has in each direction."""
GREY_LEVELS = Measure("linf", LEVELS, "grey levels")


class Constraint(ABC):
    """A set of allowed changes. A constraint of your own needs `sample` and `holds`.

    Every edit that a method returns is in the set, and on the value grid. Methods that offer a
    choice return the same number of candidates for each row, in a row.
    """

    spaces: ClassVar[tuple[type[Space], ...]] = (Space,)
    """The kinds of input that it applies to."""
    measure: ClassVar[Measure] = Measure("l2", 1, "L2")
    spec = ""
    """The CONSTRAINT argument with every default filled in. It names the constraint in a run."""
    steps = 6
    """The length of a descent."""
    slots = 0
    """How many params an edit has."""
    reproducible = False
    """Whether an edit follows from its params alone."""
    dense = False
    """Whether each step moves the same pixels again, so that momentum helps."""
    hides = False
    """Whether it covers the pixels that it changes, as a sticker does and lighting does not."""
    moves = False
    """Whether it carries what is in an input to another place."""

    def __init_subclass__(cls) -> None:
        cls.spec = vars(cls).get("spec", cls.__name__.lower())

    @property
    def name(self) -> str:
        return name_in(self.spec)

    @property
    def searcher(self) -> Literal["descend", "scan", "climb"]:
        """How `guided` searches it: down gradients, through its levels, or by mutation."""
        return "climb" if type(self).propose is Constraint.propose else "descend"

    def start(self, seeds: Tensor) -> Edits:
        return Edits(seeds.clone(), seeds.new_full((len(seeds), self.slots), -1, dtype=torch.long))

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        """Candidates that lower a function with this gradient."""
        return self.sample(seeds.repeat_interleave(step.choices, 0), step.rng)

    def ahead(self, index: int, left: int) -> float:
        """How many times the gain of step `index` may come from the `left` steps after it."""
        return left

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        """One step up the gradient by the DeepXplore paper's rule."""
        return self.sample(seeds, rng)

    @abstractmethod
    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        """A random edit of each seed."""

    def grid(self, seeds: Tensor, rng: Rng) -> Iterator[tuple[str | None, float, Edits]]:
        """Edits that depend on no model, each with its direction and its share of the budget."""
        return ((None, 1.0, self.sample(seeds, rng)) for _ in range(DRAWS))

    def redo(self, seeds: Tensor, params: Tensor) -> Edits:
        """The edits that these params stand for, if the constraint is `reproducible`."""
        raise NotImplementedError

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        """A random edit near each given one."""
        return self.sample(seeds, rng)

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits | None:
        """An edit `share` of the way from `a` to `b`; None if nothing lies between edits."""
        return None

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits] | None:
        """Smaller edits that are worth a try, with the row that each comes from."""
        return None

    @abstractmethod
    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        """Whether each edit is within budget. This trusts nothing that the search did."""

    def hidden(self, seeds: Tensor, edits: Edits) -> Tensor | None:
        """(N, H, W): the pixels that each edit covers, if edits of this kind cover any."""
        return (edits.x != seeds).any(1) if self.hides else None

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        """What changed, in this constraint's own terms."""
        return [{} for _ in range(len(edits))]

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        """A recorded change in a few words. It holds what `describe` gave, and the sizes."""
        if "amount" in change:
            return f"an amount of {change['amount']:.3g}"
        return str(change.get("text") or f"{count(change['l0'], 'value')} changed")

    @classmethod
    def details(cls, change: dict[str, Any]) -> list[tuple[str, str]]:
        """A recorded change as rows of a name and what became of it, if it has such."""
        return []

    def box(self, seeds: Tensor) -> tuple[Tensor, Tensor] | None:
        """Bounds in units on every allowed edit, if they are tight enough to try a proof on."""
        return None


def name_in(spec: str) -> str:
    return "+".join(part.partition(":")[0] for part in parts_of(spec))


def parts_of(spec: str) -> list[str]:
    """The constraints of a combination. The plus of 1e+3 joins none."""
    return re.split(r"\s*\+\s*(?=[^\d\s])", spec)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast over a batch."""
    return values.view(-1, *[1] * (like.ndim - 1))


def unit_rms(gradient: Tensor) -> Tensor:
    """Each row scaled to a root mean square of 1. A row of zeros stays so."""
    rms = gradient.flatten(1).square().mean(1).sqrt()
    return gradient / per_row(rms.clamp_min(1e-20), gradient)


def pixels(x: Tensor) -> Tensor:
    """Grey levels, as the nearest 8-bit pixels."""
    return (x.round() if x.is_floating_point() else x).clamp(0, LEVELS).to(torch.uint8)


def blend_pixels(a: Tensor, b: Tensor, share: Tensor, rng: Rng) -> Tensor:
    return pixels(rng.round(torch.lerp(a.float(), b.float(), per_row(share, a))))
