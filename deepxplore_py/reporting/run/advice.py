"""What a run of `generate` means, and what to do about it."""

import shlex

from deepxplore_py.reporting.run.provenance import obstacle
from deepxplore_py.reporting.wording import Step
from deepxplore_py.runs.records import Manifest


def meaning(manifest: Manifest) -> str:
    alone = len(manifest.models) == 1
    aim = "the model changes its answer" if alone else "the models disagree"
    text = (
        "A seed is one of your inputs. The search changed each seed within set limits, the "
        f"constraints, to find an input on which {aim}. Such an input is a finding."
    )
    if not manifest.summary.found:
        return text
    if alone:
        return (
            f"{text} The findings show where the model is fragile, not how often it fails in use."
        )
    return (
        f"{text} Even sound models can be made to disagree, so the share is no grade: findings "
        "show where the models differ, not which is worse."
    )


def next_steps(manifest: Manifest, folder: str) -> list[Step]:
    summary, steps = manifest.summary, []
    if manifest.faults:
        steps.append(Step("Mend the broken model first, and search again."))
    elif len(manifest.models) > 1:
        steps.append(
            Step("To learn whether one model may replace another, compare them", _compare(manifest))
        )
    if summary.found:
        folder, models = shlex.quote(folder), " -m MODEL" * len(manifest.models)
        steps += [
            Step("To train on the findings", f"deepxplore augment {folder} --out more.npz"),
            Step("After a fix, judge them again", f"deepxplore replay {folder}{models}"),
        ]
    elif summary.unknown and manifest.settings.get("effort") != "thorough":
        steps.append(Step("Unknown is no proof. To search harder, add --effort thorough."))
    else:
        steps.append(Step("To test more, give other seeds or wider constraints."))
    return steps


def _compare(manifest: Manifest) -> str:
    """Only the user knows which model is the baseline."""
    seeds = "SEEDS" if obstacle(manifest) else shlex.quote(str(manifest.data.source))
    return f"deepxplore compare -m BASELINE -m CANDIDATE --seeds {seeds} --out DIR"
