"""Model tests for CI, on the LeNet-5 and the digits that ship in the package.

    cd examples/model_tests && pytest

.github/workflows/models.yml runs them on every push, and keeps the reports of a failure.
"""

import pytest
import torch

from deepxplore_py import ModelSpec, demo


@pytest.fixture(scope="module")
def digits():
    return demo.digits()


def half_size(model):
    """The port under test: the weights as they are after a trip through a float16 file."""
    return model.half().float()


def test_the_port_agrees_with_the_original(deepxplore, digits):
    models = [ModelSpec(demo.lenet5(), name="old"), ModelSpec(half_size(demo.lenet5()), name="new")]
    deepxplore.assert_agree(models, digits, constraint="lighting:max=0.1")


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="--runxfail shows this failure")
def test_a_coarse_port_is_caught(deepxplore, digits):
    coarse = demo.lenet5()
    with torch.no_grad():
        for weight in coarse.parameters():
            weight.mul_(32).round_().div_(32)
    models = [ModelSpec(demo.lenet5(), name="old"), ModelSpec(coarse, name="new")]
    deepxplore.assert_agree(models, digits, constraint="lighting:max=0.1")


@pytest.mark.parametrize("constraint", ["lighting:max=0.05", "rotation:max=3"])
def test_small_camera_faults_rarely_matter(deepxplore, digits, constraint):
    deepxplore.assert_robust(demo.lenet5(), digits, constraint=constraint, max_rate=0.05)


def test_the_digits_exercise_the_network(deepxplore, digits):
    deepxplore.assert_coverage(demo.lenet5(), digits, at_least=0.6)


def test_most_answers_are_proved_stable(deepxplore, digits):
    deepxplore.assert_certified(demo.lenet5(), digits.take(slice(50)), radius=0.005, share=0.75)
