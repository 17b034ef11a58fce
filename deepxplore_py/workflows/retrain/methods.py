"""The ways to retrain: on findings, by PGD, or once for all trade-offs."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from deepxplore_py import defaults
from deepxplore_py.constraints.linf import Linf
from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.messages import progress
from deepxplore_py.models import Model, ModelSpec, load_models
from deepxplore_py.models.runtime import agree, reason
from deepxplore_py.models.training import Loop, Recipe, Trainee, fit, seeded, trainee
from deepxplore_py.models.training.torch_trainee import TorchTrainee
from deepxplore_py.outputs import DRAFTS, drafts, reporting
from deepxplore_py.robust import AdversarialLoss, OnceForAll, adversarial_examples
from deepxplore_py.search.shards import Sweep
from deepxplore_py.spaces import LEVELS
from deepxplore_py.workflows.retrain.rounds import findings, fine_tune, learning_rate_for

Method = Literal["findings", "pgd", "oat", "oats"]

_WIDTHS = {"oat": (1.0,), "oats": (1.0, 0.75, 0.5)}
_LAM = 0.3
"""The trade-off at which a once-for-all model is measured and printed."""


@dataclass(frozen=True)
class RetrainOptions:
    method: Method
    rounds: int | None
    epochs: int | None
    learning_rate: float | None
    loop: Loop | None
    seed: int

    def __post_init__(self) -> None:
        if self.method not in defaults.RETRAINING_METHODS:
            raise UsageError(f"--method must be one of {', '.join(defaults.RETRAINING_METHODS)}.")
        for name in ("rounds", "epochs", "learning_rate"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise UsageError(f"--{name.replace('_', '-')} is {value}. It must be above 0.")
        if self.method != "findings" and (self.rounds or self.loop):
            raise UsageError("--rounds, and a loop of your own, go with --method findings only.")
        if self.loop and (self.epochs or self.learning_rate):
            raise UsageError("epochs and learning_rate tune the built-in loop. Set them in yours.")

    @property
    def slim_widths(self) -> list[float]:
        """The trained widths below the full one, the widest first."""
        return [width for width in _WIDTHS.get(self.method, ()) if width < 1]


class Trainer:
    """Whatever can be refused is refused before training starts."""

    def __init__(
        self,
        models: Sequence[Model],
        plan: RetrainOptions,
        sweep: Sweep,
        out: Path,
        fixed: Sequence[Model] = (),
    ) -> None:
        self._models, self._plan, self._sweep, self._out = models, plan, sweep, out
        self._fixed = fixed
        self._eps = 0.0 if plan.method == "findings" else self._budget()
        self._copies = [trainee(model) for model in models]
        names = [re.sub(r"[^\w-]+", "_", model.name)[:100] for model in models]
        if len({name.casefold() for name in names}) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
        self._names = names

    def run(self, data: Dataset) -> tuple[list[ModelSpec], list[int]]:
        """Train and save. Returns the new MODELs, and how many findings each round added."""
        if self._plan.method in _WIDTHS:
            return self._once_for_all(data), []
        for model, copy in zip(self._models, self._copies, strict=True):
            with reporting(self._out):
                _rehearse_saving(model, copy, data.take(slice(8)), self._sweep.device, self._out)
        added = self._on_findings(data) if self._plan.method == "findings" else self._pgd(data)
        with self._saving() as scratch:
            specs = [
                c.save(scratch / name) for c, name in zip(self._copies, self._names, strict=True)
            ]
        return [self._moved(spec, scratch) for spec in specs], added

    @contextmanager
    def _saving(self) -> Iterator[Path]:
        with reporting(self._out), drafts(self._out) as scratch:
            yield scratch.absolute()

    def _moved(self, spec: ModelSpec, scratch: Path) -> ModelSpec:
        out = self._out.absolute()
        return spec.with_paths(lambda path: out / path.name if path.parent == scratch else path)

    def _on_findings(self, data: Dataset) -> list[int]:
        plan, rounds, added = self._plan, self._plan.rounds or defaults.ROUNDS, []
        with progress("Retraining", rounds) as advance:
            for count in fine_tune(
                self._copies,
                data,
                lambda models, *rest: findings(self._sweep, [*self._fixed, *models], *rest),
                rounds=rounds,
                epochs=plan.epochs or 1,
                learning_rate=plan.learning_rate,
                loop=plan.loop,
                seed=plan.seed,
            ):
                added.append(count)
                advance(1)
        return added

    def _pgd(self, data: Dataset) -> list[int]:
        x, y, seed = data.batch(slice(None)), torch.tensor(data.y), self._plan.seed
        with progress("Retraining", len(self._copies)) as advance:
            for copy in self._copies:
                _train_pgd(copy, x, y, self._recipe(copy, data), eps=self._eps, seed=seed)
                advance(1)
        return []

    def _once_for_all(self, data: Dataset) -> list[ModelSpec]:
        x, y, seed = data.batch(slice(None)), torch.tensor(data.y), self._plan.seed
        networks, specs = [self._convert(copy) for copy in self._copies], []
        for network, copy, name in zip(networks, self._copies, self._names, strict=True):
            recipe, device = self._recipe(copy, data), self._sweep.device
            loss = AdversarialLoss(eps=self._eps, preprocess=copy.model.preprocess)
            with progress(f"Retraining {copy.model.name}", recipe.epochs) as advance:
                fit(
                    network,
                    x,
                    y,
                    recipe,
                    loss=loss,
                    seed=seed,
                    device=device,
                    after_epoch=lambda _: advance(1),
                )
            with self._saving() as scratch:
                network.save(scratch / f"{name}.oat")
            specs.append(copy.spec(self._out / f"{name}.oat", lam=_LAM))
        return specs

    def _convert(self, copy: Trainee) -> OnceForAll:
        method = self._plan.method
        if not isinstance(copy, TorchTrainee) or copy.model.binary:
            raise ModelError(
                f"--method {method} is for PyTorch networks with an output for each class. "
                f"Use --method pgd for {copy.model.name}."
            )
        with seeded(self._plan.seed, self._sweep.device):
            network = OnceForAll(copy.network, widths=_WIDTHS[method])
        # Batch norms, where lam acts, are replaced under new names, and so are always trained.
        for name, weight in network.shared.named_parameters():
            weight.requires_grad_(name not in copy.frozen)
        return network

    def _recipe(self, copy: Trainee, data: Dataset) -> Recipe:
        return Recipe(
            epochs=self._plan.epochs or defaults.ADVERSARIAL_EPOCHS,
            learning_rate=self._plan.learning_rate or learning_rate_for(copy, data),
        )

    def _budget(self) -> float:
        balls = [each for each in self._sweep.constraints if isinstance(each, Linf)]
        if len(balls) != 1:
            raise UsageError(
                f"--method {self._plan.method} trains on images within one Linf budget. Give one, "
                "such as -c linf:eps=8/255. Other constraints are only measured."
            )
        return balls[0].levels / LEVELS


def _train_pgd(
    copy: Trainee, x: Tensor, y: Tensor, recipe: Recipe, *, eps: float, seed: int
) -> None:
    """Half of the loss is on clean inputs, and half on their PGD examples."""

    def with_examples(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([x, adversarial_examples(copy.model, x, y, eps=eps)]), y.repeat(2)

    if isinstance(copy, TorchTrainee):
        copy.fit(x, y, recipe, seed=seed, loss=AdversarialLoss(eps=eps))
    else:
        copy.fit(x, y, recipe, seed=seed, batch=with_examples)  # type: ignore[call-arg]


def _rehearse_saving(original: Model, copy: Trainee, data: Dataset, device: str, out: Path) -> None:
    """Training is wasted if its result cannot be saved, so save and load the untrained copy."""
    x = data.batch(slice(None), device)
    try:
        with tempfile.TemporaryDirectory(prefix=DRAFTS, dir=out) as scratch:
            (loaded,) = load_models(
                [copy.save(Path(scratch, "model"))], data, task=original.task, device=device
            )
            if not agree(loaded.predict(x), original.predict(x), 1e-2):
                raise ValueError("its saved copy gives other answers")
    except OSError:
        raise  # The disk is at fault, not the model.
    except Exception as error:
        raise ModelError(
            f"{original.name} could not be saved in a file that loads: {reason(error)}. Give it "
            "as net.py:build,weights=FILE, so that only its weights need saving."
        ) from error
