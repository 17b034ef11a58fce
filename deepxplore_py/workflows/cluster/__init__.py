"""Shards as Dask tasks. Importing this needs the `dask` extra."""

from deepxplore_py.workflows.cluster.dispatch import on_cluster
from deepxplore_py.workflows.cluster.worker import Job

__all__ = ["Job", "on_cluster"]
