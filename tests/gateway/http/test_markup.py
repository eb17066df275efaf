from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_gateway.http.markup import render_markdown

PIECES = [
    *("<script>", "<img src=x onerror=y>", "![a](http://b.test/c)", "[a](javascript:b)", "[a]("),
    *("<javascript:a>", "[a](data:image/png;base64,AA)", "[a](//b.test)", ")", '"', "'", " ", "&"),
    *("```", '```"><b ', "```html\n", "\n", "\n\n", "|a|\n|:-:|\n", "- [x] ", "> ", "*", "b.py"),
]
BLOCKS = [
    *("One\ntwo", "# Title", "Title\n---", "- a\n- b", "1. a\n\n2. b\n\n   c", "> q\n> r", "---"),
    *("```python\nx = 1\n\ny = 2\n```", "| a |\n|---|\n| 1 |", "    code", "**b** and 茶"),
]
TAGS = "p a em strong s code pre span ul ol li blockquote hr br input table thead tbody tr th td"
ATTRIBUTES = "class href title target rel data-path start type checked disabled"


def whole(text):
    rendered = render_markdown(text)
    return rendered.settled + rendered.open


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_nothing_in_markdown_runs_or_fetches(text):
    class Checker(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag in TAGS.split() or tag[0] == "h"
            assert set(dict(attributes)) <= set(ATTRIBUTES.split())
            assert dict(attributes).get("href", "#").startswith(("#", "http://"))

    Checker().feed(whole(text))


@given(st.lists(st.sampled_from(BLOCKS), max_size=6).map("\n\n".join), st.integers(1, 9))
def test_rendering_piece_by_piece_gives_the_whole(text, size):
    settled = open_ = rest = ""
    for at in range(0, len(text), size):
        part = render_markdown(rest + text[at : at + size])
        settled, open_, rest = settled + part.settled, part.open, part.rest
    assert settled + open_ == whole(text)


def test_only_the_last_block_is_left_to_render_again():
    assert render_markdown("One.\n\n" * 100 + "```\ncode\n\nmore").rest == "```\ncode\n\nmore"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```python\ndef f(): ...\n```", '<span class="t-k">def</span>'),
        ("```unheard-of\n<b>\n```", "&lt;b&gt;"),
        ("**注意：**先**“烧水”**。", "<strong>注意：</strong>先<strong>“烧水”</strong>。"),
        ("长 * 宽 * 高", "长 * 宽 * 高"),
        ("[a](src/a.py:12)", 'data-path="src/a.py"'),
        ("[a](茶%20%22%FF.py)", 'data-path="茶 &quot;\ufffd.py"'),
        ("![chart](http://b.test/c.png)", 'href="http://b.test/c.png"'),
        ("|a|\n|--:|\n|1|", '<td class="right">'),
    ],
)
def test_what_markdown_becomes(text, expected):
    assert expected in whole(text)
