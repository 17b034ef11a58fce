"""Cutting seeds into shards, and searching them all in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from deepxplore_py.constraints import Constraint
from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.models.loading.probe import PROBES
from deepxplore_py.search.engine import Engine, Hits, Survey, shard_size
from deepxplore_py.search.settings import Settings


def shards(data: Dataset, device: str) -> Iterator[Dataset]:
    size = shard_size(data.shape, torch.device(device))
    for start in range(0, len(data), size):
        yield data.take(slice(start, start + size))


@dataclass(frozen=True)
class Sweep:
    """A search without a run folder or certificates, for work that uses the findings at once."""

    constraints: Sequence[Constraint]
    settings: Settings
    device: str

    def search(
        self, models: Sequence[Model], seeds: Dataset, *stream: int
    ) -> Iterator[tuple[Dataset, Survey, list[Hits]]]:
        """Each shard, the models' answers on it, and its hits under each constraint."""
        engine = Engine(models, self.settings, seeds.spread(PROBES).batch(slice(None), self.device))
        for number, shard in enumerate(shards(seeds, self.device)):
            survey = engine.survey(shard.batch(slice(None), self.device))
            found = engine.findings(survey.seeds, self.constraints, *stream, number)
            yield shard, survey, list(found)
