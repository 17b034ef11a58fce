"""A self-contained HTML page. Any value that is not `Html` is shown as text."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from deepxplore_py.data.text import count
from deepxplore_py.outputs import whole

Html = Markup
"""Markup that is safe to put in a page."""

THUMBNAIL = 160
"""The longest side of an embedded picture, in pixels."""
WIDE = 3
"""A picture this many times as wide as high gets a card's whole width, and that much more room."""
CRISP = 64
"""Pictures up to this side are embedded without loss, and shown with square pixels."""
_DRAWING_COLOURS = 64
"""A picture of no more colours is a drawing, whose lines JPEG would smear."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    optimized=False,  # Each is rendered once, so folding constants costs more than it saves.
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"n": "{:,}".format, "share": "{:.1%}".format, "counted": count}


def render(template: str, **values: Any) -> Html:
    """Fill a Jinja2 template, named by its path in this package."""
    return Html(_TEMPLATES.get_template(template).render(values))


def page(title: str, body: Html, *, style: str = "", script: str = "", data: Any = None) -> str:
    """A document that can load nothing, and run no script but its own.

    `style` adds to page.css, and `script` to page.js. Style attributes and event handler attributes
    are blocked: use classes, or SVG attributes. `data` is embedded as JSON, with the id "data".
    """
    style, script = asset(__package__, "page.css") + style, asset(__package__, "page.js") + script
    # Without a "<", no text in the data can end its element.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return render(
        "page.html",
        title=title,
        body=body,
        policy="default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
        f"style-src {_hash(style)}; script-src {_hash(script)}",
        style=Html(style),
        script=Html(script),
        data=Html(embedded),
    )


def asset(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text("utf-8")


def write_page(path: Path, document: str) -> Path:
    """Put the page in place at once. A link that stands at `path` is replaced, not followed."""
    with whole(path, replace=True) as draft:
        # File names that are not valid text arrive with lone surrogates.
        draft.write_bytes(document.encode("utf-8", "replace"))
    return path


def image(x: np.ndarray, alt: str) -> Html:
    """Inside a figure's `<button class="enlarge">`, a click shows it large."""
    element = Html('<img src="{}" alt="{}" class="{}">')
    return element.format(image_uri(x), alt, " ".join(looks(x.shape)))


def looks(shape: Sequence[int]) -> list[str]:
    """The CSS classes of a picture."""
    return ["crisp"] * (max(shape[:2]) <= CRISP) + ["wide"] * (room(shape) > THUMBNAIL)


def room(shape: Sequence[int]) -> int:
    """The longest side that a picture may keep."""
    return THUMBNAIL * (WIDE if shape[1] >= WIDE * shape[0] else 1)


def image_uri(x: np.ndarray, side: int | None = None) -> str:
    """(H, W, C) uint8 pixels as a data: address; a thumbnail if they are large."""
    image, buffer = Image.fromarray(x[..., :3] if x.shape[2] >= 3 else x[..., 0]), io.BytesIO()
    if max(image.size) > CRISP:
        image.thumbnail((side or room(x.shape),) * 2, Image.Resampling.BOX)
        if not image.getcolors(_DRAWING_COLOURS):
            image.save(buffer, "JPEG", quality=80)
            return data_uri("image/jpeg", buffer.getvalue())
        if image.mode == "RGB":
            image = image.quantize(_DRAWING_COLOURS, Image.Quantize.FASTOCTREE)
    image.save(buffer, "PNG", compress_level=1)
    return data_uri("image/png", buffer.getvalue())


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
