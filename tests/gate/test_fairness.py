"""What is said of which model is worse must come from evidence that treats both alike."""

import re

import pytest
import torch
from torch import nn

from deepxplore_py import ModelSpec, compare, demo, generate, load_data


class Idle(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net, self.idle = net, nn.Linear(784, 500)

    def forward(self, x):
        return self.net(x) + 0 * self.idle(x.flatten(1)).relu().sum(1, keepdim=True)


def hidden(net):
    return lambda x: net(torch.tensor(x).movedim(3, 1)).detach().numpy()


FORMS = {"idle layer": Idle, "function": hidden}
SEEDS = load_data(demo.digits(), count=100)


def named(first=lambda net: net):
    return [ModelSpec(first(demo.lenet1()), name="one"), ModelSpec(demo.lenet4(), name="four")]


def said_of_each(models, out):
    """The words of the report's first screen, less its counts of findings, and the accuracies."""
    run = generate(models, SEEDS, constraints="blackout", certify="none", out=out)
    top = (out / "report.html").read_text().partition("</header>")[0].partition("<h1")[2]
    assert not re.search("most often|Moved|Odd one out|Wrong", top + str(run))
    return dict(zip((model.name for model in run.manifest.models), run.summary.right, strict=True))


def test_a_search_blames_nobody(tmp_path):
    plain = said_of_each(named(), tmp_path / "plain")
    assert plain == said_of_each(named()[::-1], tmp_path / "swapped")
    for name, form in FORMS.items():
        assert plain == said_of_each(named(form), tmp_path / name)


def flips(models, out):
    result = compare(*models, SEEDS, relation="version", out=out)
    return {
        part.name: (part.regressions, part.fixes, part.low, part.high) for part in result.slices
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return flips(named(), tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize("form", FORMS)
def test_a_comparison_does_not_depend_on_a_models_form(form, plain, tmp_path):
    assert flips(named(FORMS[form]), tmp_path) == plain


def test_swapping_the_models_swaps_regressions_and_fixes(plain, tmp_path):
    assert sum(lost + won for lost, won, *_ in plain.values()) > 10
    mirrored = {name: (won, lost, -high, -low) for name, (lost, won, low, high) in plain.items()}
    assert flips(named()[::-1], tmp_path) == mirrored
