"""Whether a build computes what its baseline does, layer by layer, and where it does not."""

from deepxplore_py.diagnose.diagnosis import diagnose
from deepxplore_py.diagnose.result import Cause, Diagnosis, LayerError

__all__ = ["Cause", "Diagnosis", "LayerError", "diagnose"]
