"""Differential testing of neural networks.

Names are imported on first use, so that importing the package loads no framework.

PYTEST_DONT_REWRITE: pytest would otherwise warn if the package was imported before its plugin.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepxplore_py.data import Dataset, load_data
    from deepxplore_py.errors import DeepXploreError
    from deepxplore_py.models import ModelSpec, load_models
    from deepxplore_py.runs import Finding, Run, open_run
    from deepxplore_py.search import Settings
    from deepxplore_py.workflows.generate import generate

_MODULES = {
    "Dataset": "data",
    "DeepXploreError": "errors",
    "Finding": "runs",
    "ModelSpec": "models",
    "Run": "runs",
    "Settings": "search",
    "audit": "workflows.audit",
    "augment": "workflows.augment",
    "build_report": "workflows.report",
    "certify_inputs": "workflows.certify",
    "generate": "workflows.generate",
    "load_data": "data",
    "load_models": "models",
    "measure_coverage": "workflows.coverage",
    "open_run": "runs",
    "replay": "workflows.replay",
    "retrain": "workflows.retrain",
    "run_demo": "workflows.demo",
}
__all__ = [
    "Dataset",
    "DeepXploreError",
    "Finding",
    "ModelSpec",
    "Run",
    "Settings",
    "generate",
    "load_data",
    "load_models",
    "open_run",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
