"""HTML as Markdown, without its scripts and navigation.

Run it only under limits: by the HTML standard, a small page can parse into a tree of gigabytes.
"""

import re
from urllib.parse import urljoin

from turbohtml import Element, Markdown, Node, parse

_CLUTTER = """
    script, style, template, svg, iframe, select, nav, title,
    [role=navigation], [role=search], [role=banner], [role=contentinfo],
    [hidden]:not([hidden=until-found]),
    footer:not(:is(main, [role=main], article, section, blockquote) *)
"""
_LAYOUT_TABLE = "table:has(table, pre, h1, h2, h3)"
_TABLE_PARTS = ("thead", "tbody", "tfoot", "tr", "td", "th")
_STYLE = Markdown(
    escaping=Markdown.Escaping("none", asterisks=False, underscores=False),
    links=Markdown.Links(autolink=False),
    tables=Markdown.Tables(cell_blocks="text"),
)


def from_html(html: str, url: str = "") -> str:
    page = parse(html, positions=False)
    named = page.select_one("title:not(svg *)")
    title, base = " ".join(named.text.split()) if named is not None else "", page.base_url(url)
    page.remove(_CLUTTER)
    main = page.select_one("main, [role=main]")
    text = (main is not None and _markdown(main, base)) or _markdown(page, base)
    return f"Title: {title}\n\n{text}".strip() if title else text


def _markdown(content: Node, base: str) -> str:
    for table in content.select(_LAYOUT_TABLE):
        _make_blocks(table)
    for cell in content.select(":is(td, th):is([colspan], [rowspan])"):
        _split(cell)
    for table in content.select("table"):
        _fill_rows(table)
    for link in content.select("a"):
        if link.text == "¶":  # A heading's permalink.
            link.decompose()
        elif not _keep_address(link, "href", base):
            link.tag = "span"
    for image in content.select("img"):
        if not (image.attr("alt") and _keep_address(image, "src", base)):
            image.tag, image.text = "span", image.attr("alt") or ""
    for code in content.select("pre[class*=lang-], pre > code[class*=lang-]"):
        code.attrs["class"] = re.sub(r"\blang-", "language-", code.attr("class") or "")
    return content.to_markdown(_STYLE)


def _make_blocks(part: Element) -> None:
    """For a table that lays a page out. As a Markdown table, its text would lose every line end."""
    part.tag = "div"
    for child in part.children:
        if isinstance(child, Element) and child.tag in _TABLE_PARTS:
            _make_blocks(child)


def _split(cell: Element) -> None:
    """Markdown has no merged cells."""
    width = re.fullmatch(r"[0-9]{1,2}", cell.attr("colspan") or "")
    cell.attrs.clear()
    for _ in range(1, int(width[0]) if width else 1):
        cell.insert_after(Element("td"))


def _fill_rows(table: Element) -> None:
    """The library may write a table as HTML if its rows differ in length."""
    rows = [(row, len(row.select("td, th"))) for row in table.select("tr")]
    widest = max((width for _, width in rows), default=0)
    for row, width in rows:
        for _ in range(width, widest):
            row.append(Element("td"))


def _keep_address(node: Element, attribute: str, base: str) -> bool:
    """Makes it absolute. False for one that cannot be fetched, or that stays on this page."""
    written = node.attr(attribute)
    if written is None or written.startswith("#"):
        return False
    try:
        url = urljoin(base, written.strip())
    except ValueError:
        return False
    node.attrs[attribute] = url.replace(" ", "%20")
    node.attrs.pop("title", None)
    return url.startswith(("http:", "https:", "mailto:"))
