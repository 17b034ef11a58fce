"""The errors that a user can mend. Each message gives the cause, then the fix."""

import importlib
from types import ModuleType


class DeepXploreError(Exception):
    """Bad usage or input. The command line prints the message and exits with status 2."""


class UsageError(DeepXploreError):
    """An option or a constraint is malformed, or does not fit the others."""


class DataError(DeepXploreError):
    """Inputs cannot be read, or lie outside the input space."""


class ModelError(DeepXploreError):
    """A model cannot be loaded, or does not behave as a model under test must."""


class RunError(DeepXploreError):
    """An output folder cannot be written, or a run folder cannot be read."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {module}, which is not installed. "
            f"In your clone of deepxplore_py, run: pip install '.[{extra}]'"
        ) from error
