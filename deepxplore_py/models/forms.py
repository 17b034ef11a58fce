"""The forms in which a model can come, and how each is told from the others."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch

from deepxplore_py.errors import ModelError
from deepxplore_py.models.runtime import Runtime
from deepxplore_py.models.spec import ModelSpec


@dataclass(frozen=True)
class Form:
    matches: Callable[[ModelSpec], bool]
    loader: str
    """`module:function` in this package, imported on use so that no unused framework loads."""
    runs_code: bool

    def load(self, spec: ModelSpec, device: torch.device) -> Runtime:
        module, function = self.loader.split(":")
        return getattr(importlib.import_module(f"{__package__}.{module}"), function)(spec, device)


FORMS = (Form(lambda spec: spec.path is None, "live:load", runs_code=True),)


def form_of(spec: ModelSpec) -> Form:
    for form in FORMS:
        if form.matches(spec):
            return form
    raise ModelError("It is not a model file.")


def runs_code(model: str | ModelSpec) -> bool:
    """Whether loading a MODEL could run code that it names. Nothing is loaded to find out."""
    spec = ModelSpec.parse(model) if isinstance(model, str) else model
    return next((form.runs_code for form in FORMS if form.matches(spec)), True)
