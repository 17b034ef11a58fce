"""The pieces of a self-contained HTML page. Any string that is not `Html` is shown as text."""

import base64
import hashlib
import html
import io
import json
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from deepxplore_py.outputs import whole

THUMBNAIL = 160
"""The longest side of an embedded picture, in pixels."""
CRISP = 64
"""Pictures up to this side are embedded without loss, and shown with square pixels."""


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Html(str):
    """Markup that is safe to put in a page."""

    def __html__(self) -> str:
        return self


Content = str | Iterable["Content"] | None


def markup(*content: Content) -> Html:
    """Strings, `Html` and lists of them, joined. None is left out."""
    return Html("".join(map(_markup, content)))


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(content)
    return markup(*content or ())


def tag(name: str, /, *content: Content, **attributes: str | float | bool | None) -> Html:
    """An element. `class_` is written as class, and `aria_label` as aria-label."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    end = "" if name in ("img", "input", "meta", "link", "br") else f"{markup(content)}</{name}>"
    return Html(f"<{name}{written}>{end}")


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], *, text: int = 1) -> Html:
    """The first `text` columns are set to the left, and the rest, being figures, to the right."""

    def line(cell: str, row: Sequence[Content]) -> Html:
        kinds = (None if i < text else "figure" for i in range(len(row)))
        return tag("tr", (tag(cell, c, class_=kind) for c, kind in zip(row, kinds, strict=True)))

    body = tag("tbody", (line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", header)), body), class_="scroll")


def image_uri(x: np.ndarray) -> str:
    """(H, W, C) uint8 pixels as a data: address; a thumbnail if they are large."""
    image, buffer = Image.fromarray(x[..., :3] if x.shape[2] >= 3 else x[..., 0]), io.BytesIO()
    if max(image.size) <= CRISP:
        image.save(buffer, "PNG", compress_level=1)
        return data_uri("image/png", buffer.getvalue())
    image.thumbnail((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)
    image.save(buffer, "JPEG", quality=80)
    return data_uri("image/jpeg", buffer.getvalue())


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image(x: np.ndarray, alt: str) -> Html:
    crisp = max(x.shape[:2]) <= CRISP
    return tag("img", src=image_uri(x), alt=alt, class_="crisp" if crisp else None)


def page(title: str, *body: Content, style: str = "", script: str = "", data: Any = None) -> str:
    """A document that can load nothing, and run no script but `script`.

    `style` adds to page.css. Style attributes and event handler attributes are blocked: use
    classes, or SVG attributes. `data` is embedded as JSON, in the element whose id is "data".
    """
    style = asset(__package__, "page.css") + style
    policy = (
        "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
        f"style-src {_hash(style)}; script-src {_hash(script)}"
    )
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", Html(style)),
    ]
    # Without a "<", no text in the data can end its element.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    scripts = [
        tag("script", Html(embedded), type="application/json", id="data"),
        tag("script", Html(script)),
    ]
    content = tag("body", tag("main", body), scripts if script else None)
    return "<!doctype html>\n" + tag("html", tag("head", head), content, lang="en")


def render(template: str, **values: Any) -> Html:
    """Fill a Jinja2 template, named by its path in this package. Any value but `Html` is text."""
    return Html(_TEMPLATES.get_template(template).render(values))


def asset(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text("utf-8")


def write_page(path: Path, document: str) -> Path:
    """Put the page in place at once. A link that stands at `path` is replaced, not followed."""
    with whole(path, replace=True) as draft:
        # File names that are not valid text arrive with lone surrogates.
        draft.write_bytes(document.encode("utf-8", "replace"))
    return path


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
