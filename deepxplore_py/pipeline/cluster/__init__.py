"""Shards as Dask tasks. Importing this needs the `dask` extra."""

from deepxplore_py.pipeline.cluster.dispatch import on_cluster
from deepxplore_py.pipeline.cluster.worker import Job

__all__ = ["Job", "on_cluster"]
