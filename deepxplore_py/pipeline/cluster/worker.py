"""What runs on a Dask worker."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal, cast

from deepxplore_py.constraints import Constraint
from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError, UsageError, require
from deepxplore_py.models import load_models
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.pipeline.cluster.bundle import ModelBundle, forget_earlier_bundles
from deepxplore_py.pipeline.shard import Shard, ShardSearcher
from deepxplore_py.search import Settings
from deepxplore_py.tasks import Task

distributed = require("distributed", "dask")

_ONE_AT_A_TIME = threading.Lock()
"""A worker may have several task threads, but a model's runtime is not safe to share."""


@dataclass(kw_only=True)
class Job(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """All that a run's shards have in common. The scheduler gives it to each worker that joins."""

    version: str
    bundles: Sequence[ModelBundle]
    hashes: Sequence[str | None]
    heads: Sequence[str | None]
    task: Task
    probes: Dataset
    """The seeds on which the client tried its models."""
    constraints: Sequence[Constraint]
    settings: Settings
    certify: Literal["none", "lipschitz", "bounds"]
    device: str
    kind: type[ShardSearcher]
    searcher: ShardSearcher | None = None

    @classmethod
    def like(
        cls, searcher: ShardSearcher, probes: Dataset, device: str, *, with_files: bool
    ) -> "Job":
        """A job whose workers search as the client's own `searcher` would."""
        models = searcher.engine.ensemble.models
        return cls(
            version=version("deepxplore-py"),
            bundles=[ModelBundle.of(cast(Adapter, m).spec, with_files=with_files) for m in models],
            hashes=[model.info.sha256 for model in models],
            heads=[cast(Adapter, model).runtime.head for model in models],
            task=models[0].task,
            probes=probes,
            constraints=searcher.constraints,
            settings=searcher.engine.settings,
            certify=searcher.certify,
            device=device,
            kind=type(searcher),
        )

    def load(self, scratch: str) -> ShardSearcher:
        if (here := version("deepxplore-py")) != self.version:
            raise UsageError(f"A worker has deepxplore_py {here}. Install {self.version} there.")
        forget_earlier_bundles()
        # It is kept, since a factory may import more later. Dask removes it with the worker.
        folder = Path(tempfile.mkdtemp(dir=scratch))
        specs = [bundle.unpack(folder) for bundle in self.bundles]
        specs = [replace(spec, head=head) for spec, head in zip(specs, self.heads, strict=True)]
        models = load_models(specs, self.probes, task=self.task, device=self.device)
        for model, expected in zip(models, self.hashes, strict=True):
            if model.info.sha256 != expected:
                raise ModelError(
                    f"{model.name} has other weights on a worker than here. "
                    "Have its factory load fixed weights, or give them with weights=."
                )
        probe = self.probes.batch(slice(None), self.device)
        return self.kind(models, self.constraints, self.settings, self.certify, probe, Shard())


def search(name: str, number: int, seeds: Dataset) -> tuple[Shard, int]:
    """The task: a shard, and its steps of progress. A worker's first one loads the models."""
    worker = distributed.get_worker()
    with _ONE_AT_A_TIME:
        job = worker.plugins[name]
        job.searcher = job.searcher or job.load(worker.local_directory)
        steps: list[int] = []
        return job.searcher.search(number, seeds, steps.append), sum(steps)
