"""One test's settings, folders and JUnit properties."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pytest

from deepxplore_py.data.text import expanded
from deepxplore_py.errors import UsageError
from deepxplore_py.runs.run import MANIFEST


@dataclass(kw_only=True)
class Context:
    item: pytest.Function
    options: dict[str, Any]
    """For `generate`: the ini file's, then the markers', then the command line's."""
    runs: Path
    corpus: Path
    checks: int = 0
    searches: int = 0

    @classmethod
    def of(cls, item: pytest.Function) -> "Context":
        config = item.config
        options = {name: config.getini(f"deepxplore_{name}") for name in _SETTINGS}
        for marker in reversed([*item.iter_markers("deepxplore")]):
            if marker.args:
                raise UsageError("The deepxplore marker takes keywords only, such as seed=1.")
            options |= marker.kwargs
        given = {name: config.getoption(f"deepxplore_{name}") for name in _SETTINGS}
        options |= {name: value for name, value in given.items() if value is not None}
        if not str(options["seed"]).isdecimal():
            raise UsageError(f"The deepxplore seed is {options['seed']}. Give a whole number.")
        return cls(
            item=item,
            options=options | {"seed": int(options["seed"])},
            runs=_folder(config, "out"),
            corpus=_folder(config, "corpus"),
        )

    def next_search(self) -> str:
        """A folder name that is this search's alone, and the same on every machine and run."""
        self.searches += 1
        # Not the node id, to which xdist may add the name of a group.
        test = f"{self.item.nodeid.partition('::')[0]}::{self.item.getmodpath()}"
        digest = hashlib.sha256(ascii(test).encode()).hexdigest()[:10]
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", self.item.name)[:60].strip("-")
        return f"{readable}-{digest}" + (f"-{self.searches}" if self.searches > 1 else "")

    @contextmanager
    def run_folder(self, name: str) -> Iterator[Path]:
        """The place of this search's last run, emptied. Other processes wait their turn."""
        if not self.runs.exists():
            self.runs.mkdir(parents=True, exist_ok=True)
            (self.runs / ".gitignore").write_text("*\n")
        folder = self.runs / name
        with filelock.FileLock(self.runs / f".{name}.lock"):
            if (folder / MANIFEST).is_file():
                shutil.rmtree(folder)
            yield folder

    def record(self, **properties: object) -> None:
        """As deepxplore.NAME, or for a test's later checks as deepxplore.2.NAME and so on."""
        self.checks += 1
        prefix = "deepxplore" + (f".{self.checks}" if self.checks > 1 else "")
        self.item.user_properties += [(f"{prefix}.{k}", v) for k, v in properties.items()]


_SETTINGS = ("seed", "effort", "device")


def _folder(config: pytest.Config, name: str) -> Path:
    if given := config.getoption(f"deepxplore_{name}"):
        return config.invocation_params.dir / expanded(given)
    return config.rootpath / expanded(config.getini(f"deepxplore_{name}"))
