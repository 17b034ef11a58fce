"""A build may leave out its baseline's final softmax or sigmoid, or add one, and still be sound."""

from deepxplore_py.diagnose.pairs import Pair
from deepxplore_py.diagnose.program import Program

_WORDS = {"logsoftmax": "log softmax", "softmax": "softmax", "log": "log", "exp": "exp"}
_WORDS |= {"sigmoid": "sigmoid", "logistic": "sigmoid"}


def split(program: Program, output: int) -> tuple[int, list[str]]:
    """The scores behind an output, and the functions that are then applied to them."""
    scores, applied = output, list[str]()
    while output:
        step = program.step(output)
        kind = step.operation.kind.lower().replace("_", "").removeprefix("qlinear")
        if kind not in _WORDS and step.role not in ("move", "cast"):
            break
        output = step.inputs[0]
        if kind in _WORDS:
            scores, applied = output, [*reversed(_WORDS[kind].split()), *applied]
    return scores, applied


def align(pair: Pair) -> None:
    """End both programs at their scores, if they only differ in how they present them."""
    programs = pair.baseline, pair.candidate
    if any(len(program.outputs) != 1 for program in programs):
        return
    (a, first), (b, second) = (split(program, program.outputs[0]) for program in programs)
    forms = _form(first), _form(second)
    if first != second and None not in forms and {*forms} != {"softmax", "sigmoid"}:
        pair.baseline.outputs, pair.candidate.outputs = [a], [b]


def _form(applied: list[str]) -> str | None:
    """How scores become probabilities; "" if they do not, and None if it happens twice."""
    text = " ".join(applied).replace("log exp", "").replace("softmax log softmax", "softmax")
    words = text.removesuffix("log").split()
    return " ".join(words) if words in ([], ["softmax"], ["sigmoid"]) else None
