"""Training and test inputs that lie side by side, in folders or in the arrays of an .npz."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

_ROLE = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|(?P<val>val(?:id(?:ation)?)?))"
    r"(?=$|[^a-z]|set|data)"
)
_PREFERRED = {"train": ("train",), "test": ("test", "val", "train")}


def role_of(name: str) -> tuple[str | None, str]:
    """Whether a name says train, test or val, and what else it says."""
    match = _ROLE.search(name.lower())
    return (match.lastgroup, _ROLE.sub("", name.lower(), count=1)) if match else (None, name)


def roles_among(siblings: Iterable[str]) -> dict[str, str]:
    """Those names that are splits. Alone among classes, "train" is a vehicle."""
    names, alike = list(siblings), defaultdict[str, dict[str, str]](dict)
    for name in names:
        role, rest = role_of(name)
        if role:
            alike[rest][name] = role
    if len(alike.get("", ())) == len(names):
        return alike[""]
    paired = (roles for roles in alike.values() if len(set(roles.values())) > 1)
    return {name: role for roles in paired for name, role in roles.items()}


def choose(roles: Collection[str], split: str) -> str | None:
    """The role to read. None if there are several, and none is for training."""
    preferred = next((role for role in _PREFERRED[split] if role in roles), None)
    return next(iter(roles)) if len(set(roles)) == 1 else preferred
