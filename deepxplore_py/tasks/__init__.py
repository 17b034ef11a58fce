"""The kinds of answer. No other package asks which kind it has: it asks the `Task`."""

from deepxplore_py.tasks.base import Answer, Scores, Task, Voice
from deepxplore_py.tasks.catalogue import TASKS, recorded_task, task_named
from deepxplore_py.tasks.classify import Classify
from deepxplore_py.tasks.detect import Detect
from deepxplore_py.tasks.embed import Embed
from deepxplore_py.tasks.multilabel import Multilabel
from deepxplore_py.tasks.reading import Evidence, Reading
from deepxplore_py.tasks.recognition import Detected, recognise
from deepxplore_py.tasks.regress import Regress
from deepxplore_py.tasks.segment import Segment

__all__ = [
    "TASKS",
    "Answer",
    "Classify",
    "Detect",
    "Detected",
    "Embed",
    "Evidence",
    "Multilabel",
    "Reading",
    "Regress",
    "Scores",
    "Segment",
    "Task",
    "Voice",
    "recognise",
    "recorded_task",
    "task_named",
]
