"""Where a run came from, and the command that makes it again."""

import shlex
from dataclasses import asdict
from typing import Any

from deepxplore_py import defaults
from deepxplore_py.reporting.page import Html, table, tag
from deepxplore_py.runs.records import Manifest
from deepxplore_py.runs.run import Run
from deepxplore_py.search import Settings


def section(run: Run) -> Html:
    manifest = run.manifest
    if reason := obstacle(manifest):
        how = [tag("p", f"No command can repeat this run: {reason}.", class_="muted")]
    else:
        text = command(manifest, f"{run.path.resolve().name}-again")
        how = [
            tag("p", "In the folder that holds this run's folder:"),
            tag("pre", text, id="command"),
        ]
    if run.summary.found:
        replay = shlex.join(
            [
                "deepxplore",
                "replay",
                run.path.resolve().name,
                *["-m", "MODEL"] * len(manifest.models),
            ]
        )
        how += [tag("p", "After a fix, judge the findings again:"), tag("pre", replay)]
    models = [
        [m.name, m.runtime, tag("code", m.spec or "a live object"), _digest(m.sha256)]
        for m in manifest.models
    ]
    data = manifest.data
    shape = "×".join(map(str, data.shape))
    seeds = ["Seeds", shape, tag("code", data.source or "in memory"), _digest(data.sha256)]
    settings = ", ".join(f"{k}={v}" for k, v in manifest.settings.items() if v not in (None, []))
    return tag(
        "section",
        tag("h2", "Reproduce"),
        how,
        table(["", "Form", "Source", "SHA-256"], [*models, seeds], text=3),
        tag("p", f"deepxplore_py {manifest.version}; {settings}", class_="fine"),
        id="reproduce",
    )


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
    settings = manifest.settings
    lines = [["deepxplore", "generate"]]
    lines += [["-m", str(model.spec)] for model in manifest.models]
    lines.append(["--seeds", str(manifest.data.source)])
    lines.append([word for source in settings["constraints"] for word in ("-c", source)])
    usual = {**asdict(Settings()), **defaults.GENERATE, "constraints": settings["constraints"]}
    changed = [name for name, value in settings.items() if value != usual.get(name)]
    lines.append([word for name in changed for word in _option(name, settings[name])])
    lines.append(["--out", out])
    return " \\\n  ".join(shlex.join(line) for line in lines if line)


def _option(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        value = ("x" if name == "size" else ",").join(map(str, value))
    return [f"--{flag}", str(value)]


def _digest(sha256: str | None) -> Html | None:
    return tag("code", sha256[:12], title=sha256) if sha256 else None
