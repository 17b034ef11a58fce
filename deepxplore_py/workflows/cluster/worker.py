"""What runs on a Dask worker."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, cast

from deepxplore_py.constraints import Constraint
from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError, UsageError, require
from deepxplore_py.models import load_models
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.search import Settings
from deepxplore_py.workflows.cluster.parcel import Parcel, forget_earlier_parcels
from deepxplore_py.workflows.shard import Searcher, Shard

distributed = require("distributed", "dask")

_ONE_AT_A_TIME = threading.Lock()
"""A worker may have several task threads, but a model's runtime is not safe to share."""


@dataclass(kw_only=True)
class Job(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """All that a run's shards have in common. The scheduler gives it to each worker that joins."""

    version: str
    parcels: Sequence[Parcel]
    hashes: Sequence[str | None]
    probes: Dataset
    """The seeds on which the client tried its models."""
    constraints: Sequence[Constraint]
    settings: Settings
    certify: Literal["none", "lipschitz", "bounds"]
    device: str
    searcher: Searcher | None = None

    @classmethod
    def like(cls, searcher: Searcher, probes: Dataset, device: str, *, with_files: bool) -> "Job":
        """A job whose workers search as the client's own `searcher` would."""
        models = searcher.engine.panel.models
        if not all(isinstance(model, Adapter) for model in models):
            raise UsageError(
                "A Model class of your own cannot be sent to workers. Pass a function."
            )
        return cls(
            version=version("deepxplore-py"),
            parcels=[Parcel.of(cast(Adapter, m).spec, with_files=with_files) for m in models],
            hashes=[model.info.sha256 for model in models],
            probes=probes,
            constraints=searcher.constraints,
            settings=searcher.engine.settings,
            certify=searcher.certify,
            device=device,
        )

    def load(self, scratch: str) -> Searcher:
        if (here := version("deepxplore-py")) != self.version:
            raise UsageError(f"A worker has deepxplore_py {here}. Install {self.version} there.")
        forget_earlier_parcels()
        # It is kept, since a factory may import more later. Dask removes it with the worker.
        folder = Path(tempfile.mkdtemp(dir=scratch))
        specs = [parcel.unpack(folder) for parcel in self.parcels]
        regression = self.settings.tolerance is not None
        models = load_models(specs, self.probes, regression=regression, device=self.device)
        for model, expected in zip(models, self.hashes, strict=True):
            if model.info.sha256 != expected:
                raise ModelError(
                    f"{model.name} has other weights on a worker than here. "
                    "Have its factory load fixed weights, or give them with weights=."
                )
        probe = self.probes.batch(slice(None), self.device)
        return Searcher(models, self.constraints, self.settings, self.certify, probe, Shard())


def search(name: str, number: int, seeds: Dataset) -> tuple[Shard, int]:
    """The task: a shard, and its steps of progress. A worker's first one loads the models."""
    worker = distributed.get_worker()
    with _ONE_AT_A_TIME:
        job = worker.plugins[name]
        job.searcher = job.searcher or job.load(worker.local_directory)
        steps: list[int] = []
        return job.searcher.search(number, seeds, steps.append), sum(steps)
