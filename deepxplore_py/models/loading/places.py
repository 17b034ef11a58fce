"""Opening a model whose answers lie at places in an image: its size, and its boxes' layout."""

from dataclasses import replace

from torch import Tensor

from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models.loading import factories
from deepxplore_py.models.loading.arrange import Accepted, arrange
from deepxplore_py.models.loading.heads import given_head
from deepxplore_py.models.runtime import ALL, Runtime
from deepxplore_py.models.spec import ModelSpec, format_options
from deepxplore_py.spaces import Space
from deepxplore_py.tasks import Evidence, Task
from deepxplore_py.tasks.decoders import Decoder, Outputs, decoder_for
from deepxplore_py.tasks.segment.reading import grid_of

_SCALING = {"range", "mean", "std", "channels", "like"}
_CLEARLY = 3
"""How many times as high the best scores must be under other pixels, for those to be taken."""


class Opener:
    """Arranges a model's inputs. Only of a detector or a segmenter does it assume anything."""

    def __init__(
        self, runtime: Runtime, spec: ModelSpec, space: Space, x: Tensor, task: Task | None
    ) -> None:
        self.runtime, self.spec, self.space, self.x, self.task = runtime, spec, space, x, task
        self.assumed: dict[str, object] = {}
        """The options that were not given, and are taken from the model."""

    def open(self) -> tuple[Accepted, Decoder | None]:
        if (self.spec.decode or self.spec.anchors) and self.task and not self.task.decodes:
            raise UsageError(f"The task {self.task.name} has no boxes to decode. Drop decode=.")
        try:
            accepted = self._arrange()
        except ModelError:
            if (resized := self._at_its_own_size()) is None:
                raise
            accepted = resized
        if (decoder := self._decoder(accepted)) is None:
            return accepted, None
        geometry = dict(decoder.layout.geometry)
        if self.spec.fit not in (None, geometry.get("fit")) or self.spec.like or self.spec.crop:
            geometry = {}
        if geometry and isinstance(accepted[0].size, tuple | None):
            self.runtime.preprocess = replace(self.runtime.preprocess, **geometry)
            if accepted[0].size:
                self.assumed["fit"] = geometry["fit"]
            accepted = self._arrange()
        if (pixels := decoder.layout.pixels) and _SCALING.isdisjoint(self.spec.options):
            usual = self._arrange(**pixels)
            if self._best(usual, decoder) > _CLEARLY * self._best(accepted, decoder):
                self.assumed, accepted = self.assumed | pixels, usual
        return accepted, self._decoder(accepted, decoder.layout.name)

    def note(self, name: str) -> tuple[str, ...]:
        new = {key: value for key, value in self.assumed.items() if key not in self.spec.options}
        return (
            (f"{name} is given {format_options(new)}, by its input and its outputs.",)
            if new
            else ()
        )

    def _arrange(self, **more: object) -> Accepted:
        spec = replace(self.spec, **self.assumed, **more)  # type: ignore[arg-type]
        return arrange(self.runtime, spec, self.space, self.x)

    def _at_its_own_size(self) -> Accepted | None:
        """Answers are mapped back to the frame, so the size that a file declares cannot mislead."""
        sides = tuple(side for side in self.runtime.shape or () if side and side > 4)
        if self.spec.size or len(sides) != 2 or (self.task and not self.task.spatial):
            return None
        self.assumed["size"] = sides
        try:
            preprocess, heads = accepted = self._arrange()
        except ModelError:
            return None
        window = self.space.window(preprocess)
        seen = (
            Evidence(model="", outputs=own, shape=tuple(own.shape[1:]), window=window)
            for own in heads.values()
        )
        return accepted if self.task or self._decoder(accepted) or any(map(grid_of, seen)) else None

    def _outputs(self, accepted: Accepted) -> Outputs | None:
        (preprocess, heads), head = accepted, self.spec.head
        if (window := self.space.window(preprocess)) is None:
            return None
        names = list(heads) if head in (None, ALL) else [given_head("It", heads, str(head))]
        parts = {name: heads[name].float().cpu() for name in names if heads[name].numel()}
        answered = sum(part.reshape(len(part), -1).sum(1) for part in parts.values()).isfinite()  # type: ignore[union-attr]
        pairs = (pair.split("x") for pair in (self.spec.anchors or "").split("/") if pair)
        anchors = tuple((float(width), float(height)) for width, height in pairs)
        parts = {name: part[answered] for name, part in parts.items()}
        return Outputs(parts=parts, size=window.size, anchors=anchors) if answered.any() else None

    def _decoder(self, accepted: Accepted, known: str | None = None) -> Decoder | None:
        if (self.task and not self.task.decodes) or (outputs := self._outputs(accepted)) is None:
            return None
        if code := self.spec.decoder_code:
            with factories.imported(*code) as function:
                return decoder_for(outputs, function)
        return decoder_for(outputs, self.spec.decode or known)

    def _best(self, accepted: Accepted, decoder: Decoder) -> float:
        """The mean of each probe's best score."""
        outputs = self._outputs(accepted)
        return (
            float(decoder.decode(*outputs.parts.values())[1].amax((1, 2)).mean()) if outputs else 0
        )
