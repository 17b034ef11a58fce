"""Differential testing of neural networks.

Names are imported on first use, so that importing the package loads no framework.

PYTEST_DONT_REWRITE: pytest would otherwise warn if the package was imported before its plugin.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepxplore_py.constraints import Constraint as Constraint
    from deepxplore_py.data import Dataset as Dataset
    from deepxplore_py.data import load_data as load_data
    from deepxplore_py.errors import DeepXploreError as DeepXploreError
    from deepxplore_py.models import ModelSpec as ModelSpec
    from deepxplore_py.models import load_models as load_models
    from deepxplore_py.reporting.comparison import Comparison as Comparison
    from deepxplore_py.reporting.replay import Replay as Replay
    from deepxplore_py.runs import Finding as Finding
    from deepxplore_py.runs import Run as Run
    from deepxplore_py.runs import open_run as open_run
    from deepxplore_py.search import Settings as Settings
    from deepxplore_py.tasks import Task as Task
    from deepxplore_py.workflows.audit import Audit as Audit
    from deepxplore_py.workflows.audit import audit as audit
    from deepxplore_py.workflows.augment import TrainingSet as TrainingSet
    from deepxplore_py.workflows.augment import augment as augment
    from deepxplore_py.workflows.certify import CertifyResult as CertifyResult
    from deepxplore_py.workflows.certify import certify_inputs as certify_inputs
    from deepxplore_py.workflows.compare import compare as compare
    from deepxplore_py.workflows.coverage import CoverageResult as CoverageResult
    from deepxplore_py.workflows.coverage import measure_coverage as measure_coverage
    from deepxplore_py.workflows.demo import run_demo as run_demo
    from deepxplore_py.workflows.generate import generate as generate
    from deepxplore_py.workflows.replay import replay as replay
    from deepxplore_py.workflows.report import build_report as build_report
    from deepxplore_py.workflows.retrain import Retraining as Retraining
    from deepxplore_py.workflows.retrain import retrain as retrain

_NAMES = {
    "constraints": ("Constraint",),
    "tasks": ("Task",),
    "data": ("Dataset", "load_data"),
    "errors": ("DeepXploreError",),
    "models": ("ModelSpec", "load_models"),
    "runs": ("Finding", "Run", "open_run"),
    "reporting.replay": ("Replay",),
    "search": ("Settings",),
    "workflows.audit": ("Audit", "audit"),
    "workflows.augment": ("TrainingSet", "augment"),
    "workflows.certify": ("CertifyResult", "certify_inputs"),
    "reporting.comparison": ("Comparison",),
    "workflows.compare": ("compare",),
    "workflows.coverage": ("CoverageResult", "measure_coverage"),
    "workflows.demo": ("run_demo",),
    "workflows.generate": ("generate",),
    "workflows.replay": ("replay",),
    "workflows.report": ("build_report",),
    "workflows.retrain": ("Retraining", "retrain"),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
