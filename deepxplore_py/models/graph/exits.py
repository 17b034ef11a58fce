"""The ways in which an activation's values can reach Python without passing the dispatcher."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

BRANCHING = "values that leave torch, as in control flow that depends on the input"

_LEAVE_TORCH = {"numpy", "tolist", "item", "data_ptr", "__array__", "__dlpack__", "__deepcopy__"}
_LEAVE_TORCH |= {"__float__", "__int__", "__bool__", "__repr__", "__format__"}
_READ_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_SCRIPTS: tuple[Any, ...] = (torch.ScriptMethod, torch.jit.ScriptFunction)
_patching = threading.RLock()

Refuse = Callable[[str], NoReturn]


@contextmanager
def watching_exits(follows: Callable[[Any], bool], refuse: Refuse) -> Iterator[None]:
    """Refuse any read of a tensor that is being followed."""
    with _patching, ExitStack() as stack:
        for kind in _SCRIPTS:
            stack.callback(setattr, kind, "__call__", vars(kind)["__call__"])
            kind.__call__ = _checked(kind.__call__, refuse)
        with _Reads(follows, refuse):
            yield


def _checked(call: Callable[..., Any], refuse: Refuse) -> Callable[..., Any]:
    """TorchScript reads a tensor into a list without any op, so its code is read at each call."""
    thread = threading.get_ident()

    def checked(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread and "prim::tolist" in str(script.inlined_graph):
            refuse("tolist in TorchScript, as in control flow that depends on the input")
        return call(script, *args, **kwargs)

    return checked


class _Reads(TorchFunctionMode):
    def __init__(self, follows: Callable[[Any], bool], refuse: Refuse) -> None:
        super().__init__()
        self._follows, self._refuse = follows, refuse

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        read = args[:1] if name in _LEAVE_TORCH else []
        if name in _READ_LISTS:
            given = (*args, *(kwargs or {}).values())
            read = pytree.tree_leaves([one for one in given if not isinstance(one, torch.Tensor)])
        if any(map(self._follows, read)):
            self._refuse(BRANCHING)
        return func(*args, **(kwargs or {}))
