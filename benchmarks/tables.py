"""Tables as people have them: the Adult census rows, a scikit-learn pipeline and its export."""

import copy
from pathlib import Path

import onnx
import pandas
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import published
from benchmarks.scorecard import Scorecard, main
from deepxplore_py import Run

SEEDS = 1000


def trained(x: pandas.DataFrame, y: pandas.Series) -> Pipeline:
    numbers = list(x.select_dtypes("number"))
    text = [name for name in x if name not in numbers]
    encoder = make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(), text))
    return make_pipeline(encoder, LogisticRegression(max_iter=500)).fit(x, y)


def exported(pipeline: Pipeline, x: pandas.DataFrame) -> onnx.ModelProto:
    return to_onnx(pipeline, x[:1].astype(dict.fromkeys(x.select_dtypes("number"), "float32")))


def with_swapped(model: onnx.ModelProto, a: str, b: str) -> onnx.ModelProto:
    """A one-hot encoder that has two categories at each other's places."""
    model, swap = copy.deepcopy(model), {a.encode(): b.encode(), b.encode(): a.encode()}
    (words,) = (
        attribute.strings
        for node in model.graph.node
        for attribute in node.attribute
        if a.encode() in attribute.strings
    )
    words[:] = [swap.get(word, word) for word in words]
    return model


def invented(run: Run, x: pandas.DataFrame) -> int:
    """Values in the findings that their column never has in the file, as pandas reads it."""
    changes = [change for finding in run.findings for change in finding.change["features"]]
    known = {name: set(x[name]) for name in x}
    return sum(change["to"] not in known[change["name"]] for change in changes)


def adult(card: Scorecard) -> None:
    path = published.data_dir() / "adult" / "adult.csv"
    x = pandas.read_csv(path, skipinitialspace=True)
    y = x.pop("outcome")
    pipeline = trained(x, y)
    export = exported(pipeline, x)

    def search(model: onnx.ModelProto, name: str) -> Run:
        onnx.save(model, file := Path(card.scratch, f"{name}.onnx"))
        return card.generate([pipeline, file], path, num_seeds=SEEDS)

    run = search(export, "faithful")
    card.check("findings against the export", run.summary.found, "==", 0)
    card.check("seeds on which they disagree", run.summary.natural, "==", 0)
    for a, b in (("Doctorate", "Preschool"), ("Cambodia", "Columbia")):
        run = search(with_swapped(export, a, b), a)
        card.note(f"{a} for {b}: yield {run.summary.rate:.1%}, {run.summary.natural} natural")
        card.check(f"findings with {a} and {b} swapped", run.summary.found, ">=", 1)
        rows = (run.space.frame(run.input(finding)[None]) for finding in run.findings)
        others = sum(not row.isin([a, b]).any(axis=None) for row in rows)
        card.check("findings that hold neither", others, "==", 0)
        card.check("values that the file does not have", invented(run, x), "==", 0)


if __name__ == "__main__":
    main(adult)
