"""What a scikit-learn estimator, or an object that copies its interface, says of itself."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def class_names(estimator: Any) -> tuple[str, ...]:
    """Its `classes_`, unless they only count its outputs."""
    classes = list(getattr(estimator, "classes_", ()))
    if any(np.ndim(name) for name in classes) or classes == list(range(len(classes))):
        return ()
    return tuple(f"{c:.15g}" if isinstance(c, float | np.floating) else str(c) for c in classes)


def task(estimator: Any, method: str) -> str | None:
    base = sys.modules.get("sklearn.base")
    if not (base and isinstance(estimator, base.BaseEstimator) and method in _METHODS):
        return None
    if base.is_regressor(estimator):
        return "regress"
    if not base.is_classifier(estimator):
        return None
    if any(np.ndim(name) for name in getattr(estimator, "classes_", ())):
        return None  # It has a list of classes for each of several outputs.
    several = any(
        getattr(getattr(part, name, None), "y_type_", "") == "multilabel-indicator"
        for part in _parts(estimator)
        for name in ("label_binarizer_", "_label_binarizer")
    )
    return "multilabel" if several else "classify"


def vocabulary(estimator: Any) -> set[str]:
    """The text that its encoders and imputers know."""
    words: list[Any] = []
    for part in _parts(estimator):
        own = getattr(part, "__dict__", {})
        words += [word for known in own.get("categories_", ()) for word in np.ravel(known)]
        words.append(own.get("missing_values"))
    return {str(word) for word in words if isinstance(word, str)}


def _parts(value: Any, depth: int = 12) -> Iterator[Any]:
    """The estimators within pipelines, column transformers and searches."""
    if depth and isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item, depth - 1)
    elif depth and hasattr(value, "get_params"):
        yield value
        yield from _parts(list(getattr(value, "__dict__", {}).values()), depth - 1)
