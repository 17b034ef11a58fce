"""Objects in a photo, each a box with a class."""

from deepxplore_py.tasks.detect.task import Detect

__all__ = ["Detect"]
