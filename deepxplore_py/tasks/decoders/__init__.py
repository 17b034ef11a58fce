"""From a detector's raw outputs to boxes and scores. A new layout is one row of `LAYOUTS`."""

from dataclasses import replace
from functools import partial

from deepxplore_py.errors import ModelError
from deepxplore_py.tasks.decoders import lists, pairs, yolo
from deepxplore_py.tasks.decoders.base import Decode, Decoder, Layout, Outputs

__all__ = ["LAYOUTS", "Decode", "Decoder", "Outputs", "choices", "decoder_for"]

_LETTERBOX = {"fit": "letterbox"}
LAYOUTS = {
    layout.name: layout
    for layout in (
        Layout(
            name="yolov3",
            summary="grids of anchors as Darknet has them, with anchors=",
            fit=yolo.yolov3,
        ),
        Layout(
            name="yolov5",
            summary="rows of centre, size, objectness and classes; or its grids, with anchors=",
            fit=yolo.yolov5,
            geometry=_LETTERBOX,
        ),
        Layout(
            name="yolov8",
            summary="centre, size and classes, with no objectness, as from YOLOv8 on",
            fit=yolo.yolov8,
            geometry=_LETTERBOX,
        ),
        Layout(
            name="yolox",
            summary="a box, objectness and classes for each cell",
            fit=yolo.yolox,
            geometry=_LETTERBOX | {"corner": True},
            pixels={"range": 255, "channels": "bgr"},
        ),
        Layout(
            name="ssd",
            summary="corners with x first, and scores",
            fit=partial(pairs.ssd, y_first=False),
        ),
        Layout(
            name="ssd-yx",
            summary="corners with y first, and scores",
            fit=partial(pairs.ssd, y_first=True),
        ),
        Layout(name="detr", summary="centres and sizes in 0..1, and logits", fit=pairs.detr),
        Layout(
            name="nms",
            summary="a list of the boxes that suppression left, with x first, as torchvision's",
            fit=partial(lists.listed, y_first=False),
            listed=True,
            geometry=_LETTERBOX,
        ),
        Layout(
            name="nms-yx",
            summary="such a list with y first, as TensorFlow's",
            fit=partial(lists.listed, y_first=True),
            listed=True,
        ),
    )
}


def choices(names: list[str] | None = None) -> str:
    lines = [f"decode={name}, for {LAYOUTS[name].summary}" for name in names or LAYOUTS]
    lines.append("decode=file.py:function, for any other")
    return "\n  ".join(["Give one of these after the model:", *lines])


def decoder_for(outputs: Outputs, wanted: str | Decode | None) -> Decoder | None:
    """The decoder that was asked for, or else the evident one. None if no layout fits."""
    if callable(wanted):
        name = getattr(wanted, "__name__", "your decoder")
        return Decoder(Layout(name=name, summary="", fit=lambda _: wanted), wanted)
    if wanted is None:
        fitting = [name for name, layout in LAYOUTS.items() if layout.fit(outputs)]
        if len(fitting) > 1:
            raise ModelError(
                f"Its outputs, {outputs}, look like a detector's, but their layout is not "
                f"evident. {choices(fitting)}"
            )
        return decoder_for(outputs, fitting[0]) if fitting else None
    if wanted not in LAYOUTS:
        raise ModelError(f"There is no decoder {wanted!r}. {choices()}")
    if (decode := LAYOUTS[wanted].fit(replace(outputs, named=True))) is None:
        height, width = outputs.size
        anchors = f" and {len(outputs.anchors)} anchors" * bool(outputs.anchors)
        raise ModelError(
            f"Its outputs, {outputs}, do not fit decode={wanted} for an input of {height}x{width}"
            f"{anchors}. {choices()}"
        )
    return Decoder(LAYOUTS[wanted], decode)
