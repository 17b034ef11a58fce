"""The command that makes a run again."""

import shlex
from dataclasses import asdict
from typing import Any

from deepxplore_py import defaults
from deepxplore_py.reporting.comparison import is_comparison
from deepxplore_py.runs.records import Manifest
from deepxplore_py.search import Settings

_COMPARE = {"certify": "none", "allow": defaults.ALLOW}
"""Where the defaults of `compare` are not those of `generate`."""
_FLAGS = {"relation": "as"}


def obstacle(manifest: Manifest) -> str | None:
    """Why no command line can repeat the run, if none can."""
    if live := [model.name for model in manifest.models if model.spec is None]:
        return f"Python code passed in live models ({', '.join(live)})"
    if manifest.data.source is None:
        return "Python code passed in the seeds from memory"
    if any(
        str(own).startswith("<")
        for own in (manifest.settings.get("task"), *manifest.settings["constraints"])
    ):
        return "Python code passed in a task or a constraint of its own"
    classes = manifest.settings.get("classes")
    if isinstance(classes, list) and (len(classes) < 2 or any("," in name for name in classes)):
        return "its class names cannot be listed between commas"
    if not command(manifest, "").replace("\\\n", "").isprintable():
        return "one of its names holds a control character"
    return None


def command(manifest: Manifest, out: str) -> str:
    """For a POSIX shell. Options that were left at their defaults are left out."""
    settings, compares = manifest.settings, is_comparison(manifest)
    lines = [["deepxplore", "compare" if compares else "generate"]]
    lines += [["-m", str(model.spec)] for model in manifest.models]
    lines.append(["--seeds", str(manifest.data.source)])
    lines.append([word for source in settings["constraints"] for word in ("-c", source)])
    usual = {**asdict(Settings()), **defaults.GENERATE, "constraints": settings["constraints"]}
    usual |= _COMPARE if compares else {}
    changed = [name for name, value in settings.items() if value != usual.get(name)]
    lines.append([word for name in changed for word in _option(name, settings[name])])
    lines.append(["--out", out])
    return " \\\n  ".join(shlex.join(line) for line in lines if line)


def _option(name: str, value: Any) -> list[str]:
    flag = _FLAGS.get(name, name.replace("_", "-"))
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        value = ("x" if name == "size" else ",").join(map(str, value))
    return [f"--{flag}", str(value)]
