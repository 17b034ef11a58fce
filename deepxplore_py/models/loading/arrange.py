"""Find the arrangement of the inputs that a network takes, by trying it on a few."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from deepxplore_py.errors import DeepXploreError, ModelError
from deepxplore_py.models.runtime import FAILURES, Runtime, first_row, padded, reason
from deepxplore_py.models.spec import ModelSpec, format_options
from deepxplore_py.spaces import SPACES, Preprocess, Space

_PATIENCE = 3
"""How many probes in a row a model may refuse before the arrangement is given up."""

Accepted = tuple[Preprocess, dict[str, Tensor]]
"""The preprocessing, and each output on each probe alone: NaN where the model raised."""


def arrange(runtime: Runtime, spec: ModelSpec, space: Space, x: Tensor) -> Accepted:
    """`x` holds the probes, in units."""
    special = {option for kind in SPACES.values() for option in kind.model_options}
    if wrong := special.intersection(spec.options) - space.model_options:
        raise ModelError(f"{min(wrong)}= does not apply to {space.plural}. Drop it.")
    names = runtime.class_names
    if spec.like:
        from deepxplore_py.models.backends.huggingface import imitate

        imitate(runtime, spec.like, space)
    wanted = runtime.preprocess.with_options(spec.options)
    try:
        accepted = _first_accepted(runtime, space, wanted, x, free_layout=spec.layout is None)
    except DeepXploreError:
        raise
    except SystemExit as error:
        raise ModelError("It calls sys.exit() when it is given an input.") from error
    except Exception as error:
        remedy = _remedy(runtime, space, wanted, x)
        raise ModelError(
            f"It does not take the inputs, {space}: {reason(error)}. {remedy}"
        ) from error
    # A model that was tuned on other classes shares only the preprocessing.
    if all(values[0].numel() != len(runtime.class_names) for values in accepted[1].values()):
        runtime.class_names = names
    return accepted


def _first_accepted(
    runtime: Runtime, space: Space, wanted: Preprocess, x: Tensor, *, free_layout: bool = True
) -> Accepted:
    errors: list[BaseException] = []
    plain = space.arrangements(wanted, free_layout=free_layout)
    for preprocess in _reshaped(plain, x, runtime.shape):
        if heads := _one_by_one(runtime, preprocess(x), errors):
            return preprocess, heads
    declared = ", ".join(str(n or "any") for n in runtime.shape or ())
    raise errors[0] if errors else ValueError(f"its input has shape (N, {declared})")


def _one_by_one(runtime: Runtime, x: Tensor, errors: list[BaseException]) -> dict[str, Tensor]:
    answered: dict[int, dict[str, Tensor]] = {}
    size = runtime.batch or 1
    for row in range(len(x)):
        try:
            outputs = runtime.outputs(padded(x[row : row + 1], size))
            rows = {name: first_row(part, size) for name, part in outputs.items()}
            # An output without a batch axis, such as a loss, is empty but keeps its place.
            if not any(part.numel() for part in rows.values()):
                shapes = [tuple(part.shape) for part in outputs.values()]
                raise ValueError(f"it returns {shapes} for {size} input(s), not a row for each")
            answered[row] = rows
        except DeepXploreError:
            raise
        except FAILURES as error:
            errors.append(error)
            if not answered and row + 1 >= _PATIENCE:
                break
    heads = {}
    for name, first in next(iter(answered.values()), {}).items():
        blank = torch.full_like(first, torch.nan if first.is_floating_point() else 0)
        parts = (answered.get(row, {}).get(name, blank) for row in range(len(x)))
        heads[name] = torch.stack([row if row.shape == first.shape else blank for row in parts])
    return heads


def _reshaped(
    plain: list[Preprocess], x: Tensor, declared: tuple[int | None, ...] | None
) -> Iterator[Preprocess]:
    """Those arrangements that fit what the network declares, and then flatter or deeper ones."""
    shapes = [tuple(preprocess(x[:1]).shape[1:]) for preprocess in plain]
    for preprocess, shape in zip(plain, shapes, strict=True):
        if declared is None or _matches(shape, declared):
            yield preprocess
    for preprocess, shape in zip(plain, shapes, strict=True):
        flat, squeezed = (math.prod(shape),), tuple(n for n in shape if n != 1)
        guesses = [flat, squeezed, (*squeezed, 1), (1, *squeezed), (*flat, 1), (1, *flat)]
        if declared is not None:
            known = tuple(n or 0 for n in declared)
            guesses = [known] if tuple(n for n in known if n != 1) in (flat, squeezed) else []
        yield from (replace(preprocess, shape=s) for s in dict.fromkeys(guesses) if s != shape)


def _matches(shape: tuple[int, ...], declared: tuple[int | None, ...]) -> bool:
    return len(shape) == len(declared) and all(
        wanted in (None, n) for n, wanted in zip(shape, declared, strict=True)
    )


def _remedy(runtime: Runtime, space: Space, wanted: Preprocess, x: Tensor) -> str:
    """Name the options under which the model does take the inputs."""
    for change in space.remedies(runtime.shape or ()):
        try:
            _first_accepted(runtime, space, replace(wanted, **change), x)
        except FAILURES:
            continue
        return f"It runs with ,{format_options(change)} after the model."
    options = sorted(space.model_options & {"size", "channels", "layout"})
    otherwise = f", or set {' or '.join(f'{name}=' for name in options)}" if options else ""
    return f"Check that they are what it was trained on{otherwise}."
