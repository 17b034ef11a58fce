"""What the `deepxplore` fixture offers."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from deepxplore_py.constraints import ConstraintSource
from deepxplore_py.data import DataSource
from deepxplore_py.data.text import count, listing
from deepxplore_py.errors import DeepXploreError, UsageError
from deepxplore_py.messages import printable
from deepxplore_py.models import ModelSource
from deepxplore_py.pytest_plugin.context import Context
from deepxplore_py.reporting.comparison import Comparison
from deepxplore_py.reporting.run import REPORT
from deepxplore_py.runs import Run
from deepxplore_py.runs.rounding import show_lower
from deepxplore_py.workflows import assertion
from deepxplore_py.workflows.certify import CertifyResult, ModelCertificates, certify_inputs
from deepxplore_py.workflows.compare import compare
from deepxplore_py.workflows.coverage import CoverageResult, measure_coverage

__tracebackhide__ = True

P = ParamSpec("P")
T = TypeVar("T")
Models = ModelSource | Sequence[ModelSource]
Constraints = ConstraintSource | Sequence[ConstraintSource]


def _brief(method: Callable[P, T]) -> Callable[P, T]:
    """An error that the user can mend points at the test's own line."""

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except DeepXploreError as error:
            raise error.with_traceback(None)  # noqa: B904 (it is the same error)

    return wrapper


class Checks:
    """Each method raises AssertionError if its check fails, and otherwise returns the result."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @_brief
    def assert_no_worse(
        self,
        baseline: ModelSource,
        candidate: ModelSource,
        seeds: DataSource,
        *,
        constraint: Constraints = (),
        **options: Any,
    ) -> Comparison:
        """`compare` finds the candidate faithful, or no worse. An inconclusive result fails.

        The options are `compare`'s, such as allow and relation.
        """
        context = self._context
        # A marker may hold options for searches, of which a comparison takes only some.
        taken = inspect.signature(compare).parameters
        options = {k: v for k, v in self._options(constraint, {}).items() if k in taken} | options
        with context.run_folder(context.next_search()) as out:
            result = compare(baseline, candidate, seeds, out=out, **options)
        summary, report = printable(result.headline), str(out / REPORT)
        context.record(summary=summary, verdict=result.verdict, seed=options["seed"], report=report)
        if not result.passed:
            raise AssertionError(str(result))
        return result

    @_brief
    def assert_agree(
        self,
        models: Sequence[ModelSource],
        seeds: DataSource,
        *,
        constraint: Constraints = (),
        max_rate: float = 0.0,
        allow_natural: bool = False,
        **options: Any,
    ) -> Run:
        """No change within the constraint is found that makes the models disagree.

        Args:
            constraint: One or several, as for `generate`.
            max_rate: The share of the seeds that may fail.
            allow_natural: Leave out the seeds on which the models disagree as they are.
            options: Those of `generate`, such as num_seeds, min_gap and tolerance.
        """
        if len(_listed(models)) < 2:
            raise UsageError("assert_agree takes a list of two models or more. See assert_robust.")
        return self._search(models, seeds, constraint, max_rate, allow_natural, options)

    @_brief
    def assert_robust(
        self,
        model: ModelSource,
        seeds: DataSource,
        *,
        constraint: Constraints = (),
        max_rate: float = 0.0,
        **options: Any,
    ) -> Run:
        """No change within the constraint is found that changes the model's answer."""
        if len(models := _listed(model)) != 1:
            raise UsageError("assert_robust takes one model. Call it for each, or assert_agree.")
        return self._search(models, seeds, constraint, max_rate, False, options)

    @_brief
    def assert_coverage(
        self, models: Models, inputs: DataSource, at_least: float, **options: Any
    ) -> CoverageResult:
        """The inputs cover this share of each model. The options are `measure_coverage`'s."""
        _require(0 < at_least <= 1, "at_least", at_least, "a share above 0, such as 0.8")
        result = measure_coverage(_listed(models), inputs, **self._on_device(options))
        shares = ", ".join(f"{model.name} {_reached(model.share)}" for model in result.models)
        summary = f"Coverage ({result.criterion}): {shares}; {at_least * 100:g}% is required."
        self._context.record(
            summary=printable(summary), coverage=min(m.share for m in result.models)
        )
        _fail_on(
            summary,
            [
                f"{model.name} covers {model.covered:,} of {model.total:,}. Not covered: "
                + listing([f"{layer}[{channel}]" for layer, channel in model.uncovered])
                for model in result.models
                if model.share < at_least
            ],
        )
        return result

    @_brief
    def assert_certified(
        self, models: Models, inputs: DataSource, radius: float, share: float = 1.0, **options: Any
    ) -> CertifyResult:
        """Each model is proved to keep its label within `radius`, on this share of the inputs.

        The options are `certify_inputs`'s, such as norm and method.
        """
        _require(0 < radius < math.inf, "radius", radius, "a distance above 0")
        _require(0 < share <= 1, "share", share, "a share above 0, such as 0.9")
        options = {"seed": self._context.options["seed"], **options}
        result = certify_inputs(_listed(models), inputs, **self._on_device(options))
        reached = [
            sum((each.radius or 0) >= radius for each in model.inputs) / len(model.inputs)
            for model in result.models
        ]
        pairs = list(zip(result.models, reached, strict=True))
        which = " (smoothed)" if result.smoothing else ""
        shares = ", ".join(f"{model.name}{which} {_reached(part)}" for model, part in pairs)
        summary = (
            f"Certified at {result.norm} radius {show_lower(radius, 6)}: {shares}; "
            f"{share * 100:g}% is required."
        )
        self._context.record(summary=printable(summary), certified=min(reached))
        _fail_on(summary, [_shortfall(model, radius) for model, part in pairs if part < share])
        return result

    def _on_device(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"device": self._context.options["device"], **options}

    def _options(self, constraint: Constraints, options: dict[str, Any]) -> dict[str, Any]:
        options = self._context.options | options
        marked = options.pop("constraint", ())
        return options | {"constraints": constraint or options.get("constraints", marked)}

    def _search(
        self,
        models: Sequence[ModelSource],
        seeds: DataSource,
        constraint: Constraints,
        max_rate: float,
        allow_natural: bool,
        options: dict[str, Any],
    ) -> Run:
        _require(0 <= max_rate < 1, "max_rate", max_rate, "a share below 1, such as 0.05")
        context, options = self._context, self._options(constraint, options)
        name = context.next_search()
        with context.run_folder(name) as out:
            outcome = assertion.check(
                models,
                seeds,
                out=out,
                stored_in=context.corpus / name,
                max_rate=max_rate,
                allow_natural=allow_natural,
                options=options,
            )
        summary = outcome.run.summary
        context.record(
            summary=printable(outcome.summary()),
            seed=options["seed"],
            seeds=summary.seeds,
            found=summary.found,
            natural=summary.natural,
            rate=outcome.gate.rate,
            report=str(outcome.report),
        )
        if not outcome.passed:
            raise AssertionError(outcome.explanation())
        return outcome.run


def _listed(models: Any) -> list[ModelSource]:
    return list(models) if isinstance(models, list | tuple) else [models]


def _require(valid: bool, name: str, value: float, expected: str) -> None:
    if not valid:
        raise UsageError(f"{name} is {value}. It must be {expected}.")


def _reached(share: float) -> str:
    """Rounded down, so that a share that falls short never reads as enough."""
    return f"{math.floor(round(share * 1000, 6)) / 10:.1f}%"


def _fail_on(summary: str, faults: Sequence[str]) -> None:
    if faults:
        raise AssertionError("\n".join(map(printable, [summary, *faults])))


def _shortfall(model: ModelCertificates, radius: float) -> str:
    short = [each for each in model.inputs if (each.radius or 0) < radius]
    short.sort(key=lambda each: each.radius or 0)
    refuted = sum(each.margin is not None and each.margin < radius for each in short)
    if reason := next((each.reason for each in short if each.radius is None), None):
        worst = f"Not certified: {reason}"
    else:
        worst = "The least: " + listing(
            [f"input {each.index} ({show_lower(each.radius or 0)})" for each in short], 3
        )
    return (
        f"{model.name} falls short on {count(len(short), 'input')}, and on {refuted:,} of them "
        f"a counterexample lies within the radius. {worst}"
    )
