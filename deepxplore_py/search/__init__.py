"""The engine. It works in memory on raw batches; `generate` adds shards and the run folder."""

from deepxplore_py.search.engine import Engine, Hits, Survey, shard_size
from deepxplore_py.search.settings import Settings
from deepxplore_py.search.state import Search, Seeds

__all__ = ["Engine", "Hits", "Search", "Seeds", "Settings", "Survey", "shard_size"]
