import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.text import printable
from babi_gateway.terminal.markdown import MAX_STYLED, MarkdownStream, render

PIECES = ["\n", "\n\n", "\r\n", "```", "```python\n", "# ", "- ", "1. ", "> ", "    ", "|a|b|\n"]
PIECES += ["|-|-|\n", "**", "`", "word ", "你好", "\x1b[2J", "\x9b", "\r", "&#x202e;", "---"]
documents = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def shown(text, width=80):
    return click.unstyle(render(text, width))


@given(documents, st.integers(1, 9))
def test_streaming_gives_what_the_whole_text_does_and_no_controls(text, size):
    stream, blocks = MarkdownStream(), []
    for at in range(0, len(text), size):
        stream.add(text[at : at + size])
        blocks += stream.take_finished(80)
    preview = "\n".join(stream.preview(80, 24))
    blocks += stream.take_finished(80, ended=True)
    assert "\n\n".join(blocks) == render(text, 80)
    for drawn in (preview, *blocks):
        assert "\x1b[2J" not in drawn
        assert printable(click.unstyle(drawn)) == click.unstyle(drawn)


@pytest.mark.parametrize(
    "text",
    [
        "[safe.example](http://other.example)",
        "![image](http://other.example/x.png)",
        "[1]: http://other.example",
        "[bold red]markup[/] :smile:",
        "<div>List<String></div>",
        "pkg/__init__.py",
        "roses are red\nviolets are blue",
        "> " * 30 + "deep",
        "word " * MAX_STYLED,
    ],
    ids=lambda text: text[:20],
)
def test_what_markdown_would_hide_stays_as_written(text):
    assert shown(text) == text


def test_markdown_is_styled():
    assert "\x1b[1mbold\x1b[0m" in render("Some **bold** text", 80)
    assert shown("# Title\n\n- `one`") == "Title\n\n • one"


def test_code_is_neither_wrapped_nor_padded():
    block = f"```python\n\nif x:\n\tcall({'argument, ' * 20})\n```"
    assert shown(block, 40) == block


def test_a_narrow_table_loses_no_text():
    assert shown(f"|a|b|\n|-|-|\n|{'x' * 90}|y|", 30).count("x") == 90


def test_a_finished_block_is_given_before_the_text_ends():
    stream = MarkdownStream()
    stream.add("First.\n\nSecond,\nunfinis")
    assert stream.take_finished(80) == ["First."]
    assert stream.preview(80, 24) == ["Second,", "unfinis"]
