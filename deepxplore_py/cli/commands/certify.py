import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from deepxplore_py.cli import options
from deepxplore_py.defaults import ALPHA, METHODS, NORMS, SAMPLES, SIGMA

if TYPE_CHECKING:
    from deepxplore_py.workflows.certify import CertifyResult, ModelCertificates, Summary

_NORM_NAMES = {"l2": "L2", "linf": "Linf"}
_DIGITS = 4


@click.command("certify")
@options.models()
@options.data("--inputs", "The inputs to certify")
@click.option(
    "--norm", type=click.Choice(NORMS, case_sensitive=False), default="l2", show_default=True
)
@click.option(
    "--method",
    type=click.Choice(METHODS, case_sensitive=False),
    default="lipschitz",
    show_default=True,
    help="bounds adds linear bounds: slower, and far tighter for linf. "
    "smoothing takes any model, but certifies its smoothed classifier.",
)
@click.option(
    "--num-inputs",
    "count",
    type=click.IntRange(min=1),
    metavar="N",
    help="Certify a class-balanced sample.  [default: all]",
)
@click.option("--sigma", metavar="X", default=SIGMA, show_default=True, help="Noise (smoothing).")
@click.option(
    "--samples", metavar="N", default=SAMPLES, show_default=True, help="Votes (smoothing)."
)
@click.option(
    "--alpha", metavar="P", default=ALPHA, show_default=True, help="Chance of error (smoothing)."
)
@options.seed
@options.reading
@options.device
@options.as_json
@options.config
def command(as_json: bool, **settings: Any) -> None:
    """Prove a radius around each input, and find its margin."""
    from deepxplore_py.workflows.certify import certify_inputs

    result = certify_inputs(**settings)
    if as_json:
        click.echo(json.dumps({"models": [_record(model, result) for model in result.models]}))
        return
    click.echo("\n".join(_heading(result)))
    for model in result.models:
        click.echo(f"\n{model.name}")
        for line in (*_distances(model, result), *_refusals(model), *_growth(model)):
            click.echo(f"  {line}".rstrip())


def _record(model: "ModelCertificates", result: "CertifyResult") -> dict[str, Any]:
    keys = ("index", "label", "margin", "radius", "method", "reason")
    inputs = [{key: getattr(one, key) for key in keys} for one in model.inputs]
    smoothing = {"smoothing": vars(result.smoothing)} if result.smoothing else {}
    return {"name": model.name, "lipschitz": model.lipschitz, **smoothing, "inputs": inputs}


def _heading(result: "CertifyResult") -> Iterator[str]:
    yield f"{_NORM_NAMES[result.norm]} distance to the decision boundary, in {result.space.unit}"
    if noise := result.smoothing:
        yield f"Radii are of the smoothed classifier (sigma {noise.sigma:g}), not of the model."
        yield f"From {noise.samples:,} samples, each errs with a chance of at most {noise.alpha}."
    else:
        yield "Within the radius no label changes; at the margin lies a counterexample."


def _distances(model: "ModelCertificates", result: "CertifyResult") -> Iterator[str]:
    from deepxplore_py.reporting.summary import table
    from deepxplore_py.runs.rounding import show_lower, show_upper
    from deepxplore_py.spaces import LEVELS

    labelled = model.inputs[0].correct is not None
    groups = {", correct": True, ", wrong": False} if labelled else {"": None}
    rows = []
    for field, show in (("radius", show_lower), ("margin", show_upper)):
        for name, correct in groups.items():
            if summary := model.summary(field, correct=correct):
                total = sum(correct in (None, one.correct) for one in model.inputs)
                count = f"{summary.count:,} of {total:,}"
                rows.append([field + name, count, *_figures(summary, show)])
    if rows:
        yield from table(["", "inputs", "median", "mean", "standard error"], rows)
    radii = [one.radius for one in model.inputs if one.radius]
    if result.space.step and (small := sum(radius < 1 / LEVELS for radius in radii)):
        yield f"{small:,} of {len(radii):,} radii are under one grey level: too small to matter."


def _figures(summary: "Summary", show: Callable[[float, int], str]) -> list[str]:
    error = "-" if summary.standard_error is None else f"{summary.standard_error:.2g}"
    return [show(summary.median, _DIGITS), show(summary.mean, _DIGITS), error]


def _refusals(model: "ModelCertificates") -> Iterator[str]:
    if model.reason:
        yield f"not certified: {model.reason}"
        yield "--method smoothing certifies the smoothed classifier of any model."
        return
    for reason, count in Counter(one.reason for one in model.inputs if one.reason).items():
        yield f"{count:,} not certified: {reason}"
    if model.linear_reason:
        yield f"Only the Lipschitz bound ran: {model.linear_reason}."


def _growth(model: "ModelCertificates") -> Iterator[str]:
    from deepxplore_py.reporting.summary import table
    from deepxplore_py.runs.rounding import show_lower, show_upper

    if model.lipschitz is None:
        return
    slope = model.gradient_norm
    found = f"; largest gradient norm found {show_lower(slope, _DIGITS)}" if slope else ""
    yield ""
    yield f"L2 Lipschitz bound {show_upper(model.lipschitz, _DIGITS)}{found}"
    rows = [
        [one.name, f"{one.size:,}", *(show_upper(b, _DIGITS) for b in (one.factor, one.product))]
        for one in model.layers
    ]
    yield from table(["layer", "outputs", "factor", "product"], rows)
