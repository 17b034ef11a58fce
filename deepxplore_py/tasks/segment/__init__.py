"""A class for each pixel of a photo."""

from deepxplore_py.tasks.segment.task import Segment

__all__ = ["Segment"]
