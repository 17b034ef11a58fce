"""One network for every trade-off between accuracy and robustness (Wang et al., 2020).

It lives among the models, and not with its training, because its file is a form of model.
"""

from deepxplore_py.models.once_for_all.network import OnceForAll

__all__ = ["OnceForAll"]
