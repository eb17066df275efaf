"""A web page's content as Markdown, without its scripts and navigation."""

import re
import textwrap
import time
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from babi_common.errors import ToolError

MAX_SECONDS = 15.0
MAX_CHARACTERS = 10_000_000
MAX_DEPTH = 120
"""The converter recurses, so deeper elements become siblings."""

_NOT_CONTENT = {"script", "style", "template", "svg", "iframe", "select", "nav", "title"}
_PAGE_FRAME = {"navigation", "search", "banner", "contentinfo"}
_LAYOUT_SIGNS = {"table", "pre", "h1", "h2", "h3"}
_BLOCKS = "p div ul ol dl pre table blockquote section hr h1 h2 h3 h4 h5 h6"
# HTML lets these end tags be left out, and Python's parser does not supply them.
_ENDED_BY_START_OF = dict.fromkeys(_BLOCKS.split(), frozenset({"p"})) | {
    "li": {"p", "li"},
    "dt": {"p", "dt", "dd"},
    "dd": {"p", "dt", "dd"},
    "td": {"p", "td", "th"},
    "th": {"p", "td", "th"},
    "tr": {"p", "td", "th", "tr"},
    "tbody": {"p", "td", "th", "tr", "thead", "tbody"},
}


class _Budget:
    """A thread cannot be stopped from outside, and broken HTML can take hours to parse."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + MAX_SECONDS

    def check(self, characters: int = 0) -> None:
        if characters > MAX_CHARACTERS or time.monotonic() > self._deadline:
            raise ToolError("The page is too tangled to convert. Read it with http_request.")


class _Parser(HTMLParser):
    """Builds the tree, since Beautiful Soup has no public hook for end tags, depth or time."""

    def __init__(self, budget: _Budget) -> None:
        super().__init__()
        self._budget = budget
        self._page = BeautifulSoup("", "html.parser")
        self._open: list[Tag] = [self._page]
        self._text: list[str] = []

    def parse(self, html: str) -> Tag:
        self.feed(html)
        self.close()
        self._end_text()
        return self._page

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._end_text()
        ended = _ENDED_BY_START_OF.get(tag, ())
        while self._open[-1].name in ended or len(self._open) > MAX_DEPTH:
            self._open.pop()
        node = self._page.new_tag(tag, attrs={name: value or "" for name, value in attrs})
        self._open[-1].append(node)
        if not node.is_empty_element:
            self._open.append(node)

    def handle_endtag(self, tag: str) -> None:
        self._end_text()
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].name == tag:
                del self._open[depth:]
                return

    def handle_data(self, data: str) -> None:
        self._budget.check()
        self._text.append(data)

    def handle_comment(self, data: str) -> None:
        self._budget.check()

    def unknown_decl(self, data: str) -> None:
        self.handle_data(data[6:] if data.upper().startswith("CDATA[") else "")

    def _end_text(self) -> None:
        self._budget.check()
        if self._text:
            self._open[-1].append("".join(self._text))
            self._text.clear()


class _Converter(MarkdownConverter):
    def __init__(self, base_url: str, budget: _Budget) -> None:
        super().__init__(
            heading_style="ATX",
            escape_asterisks=False,
            escape_underscores=False,
            code_language_callback=_language,
        )
        self._base_url, self._budget, self._link_characters = base_url, budget, 0
        self._next_number: dict[int, int] = {}

    def process_tag(self, node: Tag, parent_tags: set[str] | None = None) -> str:
        if _is_clutter(node, parent_tags or set()):
            return ""
        if node.name in ("a", "img"):
            link = "href" if node.name == "a" else "src"
            node.attrs = {"alt": node.get("alt") or "", link: self._absolute(node.get(link))}
            if node.name == "img" and not (node["alt"] and node["src"]):
                return str(node["alt"])
        elif node.name == "table" and any(inner.name in _LAYOUT_SIGNS for inner in _tags(node)):
            _make_blocks(node)
        text: str = super().process_tag(node, parent_tags)  # type: ignore[misc]
        self._budget.check(max(len(text), self._link_characters))
        return "" if text == "¶" else text  # A heading's permalink.

    # The library's own lists and tables take time that grows with the square of their length.

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        bullet = "- "
        if (parent := el.parent) and parent.name == "ol":
            start = re.fullmatch(r"[0-9]{1,9}", str(parent.get("start")))
            number = self._next_number.get(id(parent), int(start[0]) if start else 1)
            self._next_number[id(parent)], bullet = number + 1, f"{number}. "
        item = textwrap.indent(text.strip(), " " * len(bullet)).lstrip(" ")
        return f"{bullet}{item}\n" if item else ""

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"|{text}\n"

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        before, first_row, rest = "", "", text.strip()
        if found := re.search(r"^\|.*", rest, re.MULTILINE):
            before, first_row, rest = rest[: found.start()], found[0], rest[found.end() :]
            first_row += "\n|" + " --- |" * first_row.count(" |")
        return f"\n\n{before}{first_row}{rest}\n\n"

    def _absolute(self, link: object) -> str:
        """Nothing for a link that cannot be fetched, or that stays on this page."""
        if not isinstance(link, str) or link.startswith("#"):
            return ""
        url = _join(self._base_url, link)
        self._link_characters += len(url)
        return url.replace(" ", "%20") if url.startswith(("http:", "https:", "mailto:")) else ""


def declared_charset(body: bytes) -> str | None:
    return EncodingDetector.find_declared_encoding(body[:4096], is_html=True)


def from_html(html: str, url: str) -> str:
    budget = _Budget()
    page = _Parser(budget).parse(html)
    first: dict[str, Tag] = {}
    for node in _tags(page):
        if not node.has_attr("hidden"):
            first.setdefault("main" if node.get("role") == "main" else node.name, node)
    if "base" in first:
        url = _join(url, str(first["base"].get("href", ""))) or url
    converter = _Converter(url, budget)
    text = converter.process_tag(first["main"]).strip() if "main" in first else ""
    text = text or converter.process_tag(page).strip()
    title = " ".join(first["title"].get_text().split()) if "title" in first else ""
    return f"Title: {title}\n\n{text}".strip() if title else text


def _tags(node: Tag) -> Iterator[Tag]:
    return (inner for inner in node.descendants if isinstance(inner, Tag))


def _make_blocks(part: Tag) -> None:
    """For a table that lays a page out. As a Markdown table, its text would lose every line end."""
    part.name = "div"
    for child in part.children:
        if isinstance(child, Tag) and child.name in ("thead", "tbody", "tfoot", "tr", "td", "th"):
            _make_blocks(child)


def _is_clutter(node: Tag, parents: set[str]) -> bool:
    if node.name == "footer":
        return parents.isdisjoint(("main", "article", "section", "blockquote"))
    # `until-found` marks a folded section, which is content.
    hidden = node.attrs.get("hidden", "until-found") != "until-found"
    return hidden or node.name in _NOT_CONTENT or node.attrs.get("role") in _PAGE_FRAME


def _language(pre: Tag) -> str:
    classes = [
        name for node in (pre, pre.code) if node for name in node.get_attribute_list("class")
    ]
    found = re.search(r"\blang(?:uage)?-([\w+#-]+)", " ".join(classes))
    return found[1] if found else ""


def _join(base: str, link: str) -> str:
    try:
        return urljoin(base, link.strip())
    except ValueError:
        return ""
