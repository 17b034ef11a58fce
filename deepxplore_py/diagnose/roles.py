"""What an operation does, from its type in any framework. Layers' names play no part."""

import re
from functools import cache
from typing import Literal

Role = Literal[
    "shape",
    "move",
    "cast",
    "round",
    "product",
    "window",
    "scale",
    "softmax",
    "activation",
    "clip",
    "other",
]

_PATTERNS: dict[Role, str] = {
    "shape": "shape|shapen|size|rank|zeroslike|oneslike|emptylike|fulllike|new(zeros|ones|full)",
    "move": "(unsafe)?view|reshape|flatten|t|transpose|permute|(un)?squeeze|expanddims|clone"
    "|identity|alias|detach|contiguous|dropout|expand|(strided)?slice|select|split.*|unbind|unpack",
    "cast": "cast|tocopy|(de|dynamic|fake)?quant(ize)?(linear|per.*|with.*)?",
    "round": "round|rint",
    "product": ".*(conv(?!ert)|gemm|matmul|fullyconnected|lstm|gru|rnn|einsum|while).*"
    "|(add|b|badd)?b?mm|q?linear(relu)?(dynamic.*)?",
    "window": ".*pool.*|.*pad.*",
    "scale": ".*norm.*|(qlinear)?mul|(real)?div|r?sqrt",
    "softmax": "(qlinear|safe)?(log)?softmax",
    "activation": "(qlinear)?(.*elu6?|.*sigmoid|logistic|.*tanh|.*swish|silu|mish|softplus|erfc?)",
    "clip": "clip.*|clamp.*|min(imum)?|max(imum)?",
}


@cache
def role_of(kind: str) -> Role:
    plain = kind.lower().replace("_", "")
    matches = (role for role, pattern in _PATTERNS.items() if re.fullmatch(pattern, plain))
    return next(matches, "other")
