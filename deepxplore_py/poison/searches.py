"""Which searches for triggers suit which kind of input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from deepxplore_py.data import Dataset
from deepxplore_py.poison import features, views
from deepxplore_py.poison.columns import find_values
from deepxplore_py.poison.patches import Scores, find_patches
from deepxplore_py.poison.patterns import find_patterns
from deepxplore_py.poison.ridge import Ridge
from deepxplore_py.poison.trigger import Trigger, distinct

_SEPARATION = 0.5
"""Below this, a judge's outputs for a hundred samples hardly tell one class from the others."""


class Searches:
    """The audit's own classifiers of a data set, and the searches that lean on them."""

    def __init__(
        self, data: Dataset, classes: int, embeddings: np.ndarray | None, seed: int
    ) -> None:
        assert data.y is not None
        self.data, self.y, self.rng = data, data.y, np.random.default_rng(seed)
        self._method = METHODS[data.space.kind]
        self.ridges = {
            "ridge": Ridge(self._method.features(data, self.rng), data.x, data.y, classes)
        }
        if embeddings is not None:
            described = features.embedding_features(embeddings, self.rng)
            self.ridges["embeddings"] = Ridge(described, embeddings, data.y, classes)
        self.best = max(self.ridges.values(), key=lambda ridge: ridge.separation)
        self.can_confirm = self.best.separation > _SEPARATION

    def triggers(self, scores: Scores) -> list[Trigger]:
        """The commonest first. `scores` is the best judge of changed samples that there is."""
        return distinct(t for search in self._method.searches for t in search(self, scores))


def _patches(case: Searches, scores: Scores) -> Iterator[Trigger]:
    return find_patches(case.data.x, case.y, scores, case.rng)


def _image_patterns(case: Searches, scores: Scores) -> Iterator[Trigger]:
    x = case.data.x
    fit = (view for view in views.IMAGE_VIEWS if view.least <= min(x.shape[1:3]))
    described = ((view.shows, views.described(x, view.describe)) for view in fit)
    return find_patterns(described, views.described(x, views.shapes), case.y, case.best, case.rng)


def _signal_patterns(case: Searches, scores: Scores) -> Iterator[Trigger]:
    values = torch.tensor(case.data.x, dtype=torch.float32).flatten(1)
    values = functional.normalize(values - values.mean(0), dim=0)
    # Long signals are sampled, since averaging would smooth a fine pattern away.
    values = values[:, case.rng.permutation(values.shape[1])[:1024]]
    return find_patterns([("pattern", values)], values, case.y, case.best, case.rng)


def _values(case: Searches, scores: Scores) -> Iterator[Trigger]:
    x = case.data.x
    return find_values(x, features.places(x)(x), case.y, case.ridges["ridge"], case.rng)


def _by_windows(data: Dataset, rng: np.random.Generator) -> features.Features:
    return features.image_features(data.x, rng)


def _by_values(data: Dataset, rng: np.random.Generator) -> features.Features:
    return features.kernel_features(data.x, rng, features.places(data.x))


@dataclass(frozen=True)
class Method:
    features: Callable[[Dataset, np.random.Generator], features.Features]
    searches: tuple[Callable[[Searches, Scores], Iterator[Trigger]], ...]
    looks_for: str


METHODS = {
    "image": Method(
        _by_windows,
        (_patches, _image_patterns),
        "patches, blended and periodic patterns, warps and colour filters",
    ),
    "table": Method(_by_values, (_values,), "fixed values in a few columns"),
    "signal": Method(
        _by_values, (_signal_patterns,), "added patterns that keep their place in time"
    ),
}
"""By the kind of space."""
