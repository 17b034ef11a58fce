"""Which models can be trained, and by what."""

from deepxplore_py.errors import DeepXploreError, ModelError
from deepxplore_py.models.adapter import WhiteboxAdapter
from deepxplore_py.models.backends.torch.runtime import TorchRuntime
from deepxplore_py.models.base import Model
from deepxplore_py.models.runtime import reason
from deepxplore_py.models.training.base import Trainee
from deepxplore_py.models.training.torch_trainee import TorchTrainee

_WAY_FORWARD = (
    "Give the PyTorch or Keras model that it was made from (net.py:build,weights=FILE, a .pt2 or "
    "a .keras file), and convert the result as before."
)


def trainee(model: Model, *, fresh_seed: int | None = None) -> Trainee:
    """A copy to train: with the model's weights, or with new ones drawn by `fresh_seed`."""
    try:
        copy = _copy(model, fresh_seed)
    except DeepXploreError:
        raise
    except Exception as error:
        raise ModelError(
            f"{model.name} cannot be copied for training: {reason(error)}. Its own layers and "
            "models must be rebuilt by get_config() in Keras, or by copy.deepcopy() in PyTorch."
        ) from error
    if copy is None or not copy.weights:
        raise ModelError(
            f"{model.name} cannot be trained in this form ({model.info.runtime}). {_WAY_FORWARD}"
        )
    return copy


def _copy(model: Model, fresh_seed: int | None) -> Trainee | None:
    if not isinstance(model, WhiteboxAdapter):
        return None
    if isinstance(model.runtime, TorchRuntime):
        return TorchTrainee(model, fresh_seed)
    if model.framework != "keras":
        return None
    from deepxplore_py.models.training.keras_trainee import KerasTrainee

    return KerasTrainee(model, fresh_seed)
