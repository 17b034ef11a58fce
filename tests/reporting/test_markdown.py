import html
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from deepxplore_py.reporting.run import markdown

PIECES = [*"\\`*_[]()<>|&~#!-+=:.$@ 1a", "&amp;", "<b>", "http://a.b", "www.a.b", "1. ", "---"]


@pytest.fixture(scope="module")
def rendered():
    return pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"]).render


def test_every_run_has_a_summary(run):
    text = (run.path / "summary.md").read_text("utf-8")
    assert text.startswith("### The models can be made to disagree on 4 of the 6 seeds")
    assert "| 4 | 66.7% | 2 | 0 |" in text and "`deepxplore replay " in text


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join).map(str.strip).filter(bool))
@example("[a](http://a.b) __init__ a_b_c")
def test_names_stay_text(rendered, name):
    text = markdown._text(name)
    for document, pattern in (
        (text, "<p>(.*)</p>\n"),
        (f"- {text}", "<ul>\n<li>(.*)</li>\n</ul>\n"),
        (f"### {text}", "<h3>(.*)</h3>\n"),
        (markdown._table(["a"], [[name]]), "(?s).*<td[^>]*>(.*)</td>.*"),
        (markdown._code(f"a {name}"), "<p><code>a (.*)</code></p>\n"),
    ):
        inside = re.fullmatch(pattern, rendered(document))[1]
        assert "<" not in inside and html.unescape(inside).replace("\u200b", "") == name
    assert not re.search(r"@\w|[^\\]://|www\.", text)
