"""Mean margins against epochs."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from deepxplore_py.errors import require

if TYPE_CHECKING:
    from deepxplore_py.robust.boundary import MarginRecord

_TITLES = {"l2": "L2 margin", "linf": "Linf margin"}
_COLOURS = {"train": "tab:blue", "test": "tab:orange"}
_LINES = {"correct": "o-", "misclassified": "x--"}


def plot_margins(records: Sequence["MarginRecord"], figure: Any = None) -> Any:
    """A panel for each norm, with bands of one standard error, in a new or a given (sub)figure."""
    if figure is None:
        figure = require("matplotlib.figure", "plot").Figure((9, 3.4), layout="constrained")
    for axes, (norm, title) in zip(figure.subplots(1, 2), _TITLES.items(), strict=True):
        for (group, line), (split, colour) in product(_LINES.items(), _COLOURS.items()):
            rows = [r for r in records if (r.norm, r.split, r.group) == (norm, split, group)]
            epochs, mean, error = np.array([(r.epoch, r.mean, r.standard_error) for r in rows]).T
            axes.plot(epochs, mean, line, color=colour, markersize=3, label=f"{split}, {group}")
            axes.fill_between(epochs, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
        axes.set(xlabel="epoch", ylabel=title, ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=4, fontsize="x-small")
    return figure
