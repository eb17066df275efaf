"""Markdown and code as HTML that is safe to put in the page. Raw HTML stays text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from html import escape
from typing import Any
from urllib.parse import unquote

import pygments
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token
from msgspec import Struct
from pygments import lexers
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

MAX_HIGHLIGHTED = 200_000
MAX_HIGHLIGHTED_LINE = 2_000
"""Lexers are regular expressions, and some take quadratic time on a minified line."""
MAX_MARKDOWN = 1_000_000

_CJK = re.compile("[\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]")
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")


class Rendered(Struct):
    """`settled + open` is all of it. While a text grows, only `rest` needs rendering again."""

    settled: str
    """The blocks that no further text can join."""
    open: str
    rest: str
    """The source of `open`."""


def render_markdown(text: str) -> Rendered:
    text = re.sub(r"\r\n?", "\n", text)
    if len(text) > MAX_MARKDOWN:
        return Rendered("", f"<pre><code>{escape(text)}</code></pre>", text)
    lines, tokens = text.split("\n"), _PARSER.parse(text)
    # A block that begins on the unfinished last line may still become part of the one before.
    cut = line = 0
    for index, token in enumerate(tokens):
        if token.level == 0 and token.map and token.map[0] < len(lines) - 1:
            cut, line = index, token.map[0]
    settled, open_ = (
        _PARSER.renderer.render(part, _PARSER.options, {}) for part in (tokens[:cut], tokens[cut:])
    )
    return Rendered(settled, open_, "\n".join(lines[line:]))


def highlight_file(code: str, name: str) -> str:
    kind = lexers.find_lexer_class_for_filename(name)
    return _highlight(code, kind(stripnl=False) if kind else None)


def _highlight(code: str, lexer: Lexer | None) -> str:
    too_long = len(code) > MAX_HIGHLIGHTED or max(map(len, code.split("\n"))) > MAX_HIGHLIGHTED_LINE
    if lexer is None or too_long:
        return escape(code)
    return pygments.highlight(code, lexer, _FORMATTER)


@lru_cache(maxsize=256)
def _lexer(language: str) -> Lexer | None:
    try:
        return lexers.get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


def _fence(code: str, language: str, _attributes: str) -> str:
    return _highlight(code, _lexer(language[:40]) if language else None)


def _emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark wants a space after `**Note:**`, which Chinese does not write."""
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    if state.src[start] == "*" and _CJK.search(before + after):
        for star in state.delimiters[known:]:
            star.open, star.close = bool(after.strip()), bool(before.strip())
    return True


def _destination(url: str) -> str:
    """A web address opens in a new tab, and a path in the preview. Nothing else is a link."""
    if re.match(r"https?://|mailto:", url, re.IGNORECASE):
        return f' href="{escape(url)}" title="{escape(url)}" target="_blank" rel="noreferrer"'
    if re.match(r"[^:#]+(#|:\d|$)", url) and not url.startswith("//"):
        return f' href="#" data-path="{escape(unquote(re.split("[:#]", url)[0]))}"'
    return ""


def _link(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return f"<a{_destination(str(tokens[index].attrs['href']))}>"


def _image(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """A link, since fetching an address that a model wrote could carry data out."""
    image = tokens[index]
    url = str(image.attrs["src"])
    return f'<a class="image-link"{_destination(url)}>{escape(image.content or url[:100])}</a>'


def _cell(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Alignment as a class, since the page allows no inline style."""
    cell = tokens[index]
    side = str(cell.attrs.get("style", "")).removeprefix("text-align:")
    return f'<{cell.tag} class="{side}">' if side else f"<{cell.tag}>"


_PARSER = MarkdownIt("js-default", {"highlight": _fence, "tasklists": True})
_PARSER.inline.ruler.at("emphasis", _emphasis)
for name, rule in {"image": _image, "link_open": _link, "th_open": _cell, "td_open": _cell}.items():
    _PARSER.add_render_rule(name, rule)
