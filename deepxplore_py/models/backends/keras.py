"""What a Keras model declares, whichever framework runs it."""

from typing import Any

from deepxplore_py.errors import ModelError


def only_input(model: Any) -> Any:
    """Its symbolic input; None for a subclassed model, which declares none."""
    inputs = getattr(model, "inputs", None) or [None]
    if len(inputs) > 1:
        raise ModelError(f"It takes {len(inputs)} inputs. Wrap it in a model that takes one.")
    return inputs[0]


def output_names(model: Any, positions: list[str]) -> list[str]:
    """The names of the layers that give its outputs, unless those have keys of their own."""
    names = getattr(model, "output_names", None) or []
    unnamed = positions == [str(position) for position in range(len(set(names)))]
    return list(names) if unnamed and len(names) == len(positions) else positions
