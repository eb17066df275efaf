import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.webpages import from_html

URL = "https://example.com/docs/page"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title> A\n b </title><nav>Menu</nav><script>x</script>Hi", "Title: A b\n\nHi"),
        ("Side<main>Body<footer>Note</footer></main>", "Body\n\nNote"),
        ("<main></main>Body<footer>Legal</footer><p hidden>No", "Body"),
        ("<?xml version='1.0'?><html><h2>A<a href='#a'>¶</a></h2>", "## A"),
        ("<p>snake_case * 2", "snake_case * 2"),
        ("<a href='../a b' title=t>A</a>", "[A](https://example.com/a%20b)"),
        ("<base href='/v2/'><a href=a>A</a>", "[A](https://example.com/v2/a)"),
        ("<a href='#x'>A</a> <a href='javascript:x'>B</a> <a href='//['>C</a>", "A B C"),
        ("<img src='data:image/png;base64,AAAA' alt=Chart><img src=spacer.gif>", "Chart"),
        ("<pre><code class='language-c'>a &lt; b\n  c</code></pre>", "```c\na < b\n  c\n```"),
        ("<pre class='x lang-js'>a</pre>", "```js\na\n```"),
        ("<ol start=3><li>a<ul><li>b<li>c</ul><li>d</ol>", "3. a\n   - b\n   - c\n4. d"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
        ("<table><td colspan=2>a<tr><td rowspan=2>1<td>2", "| a |  |\n| --- | --- |\n| 1 | 2 |"),
        ("<table><td>a<tr><td>1<td>2", "| a |  |\n| --- | --- |\n| 1 | 2 |"),
        ("<table><tr><td><h1>A</h1><pre>1\n2</pre><td>B</table>", "# A\n\n```\n1\n2\n```\n\nB"),
    ],
)
def test_conversion(html, text):
    assert from_html(html, URL) == text


def test_deep_nesting_loses_no_text():
    assert from_html("<div><b>word " * 2000, URL).count("word") == 2000


TAGS = "p li ol table tr td caption a pre code main dl dd base img h1 blockquote"
PIECES = [form.format(tag) for tag in TAGS.split() for form in ("<{}>", "</{}>", "<{} class href>")]


@given(st.lists(st.sampled_from([*PIECES, "text", "\n", "&#x0;"]), max_size=30))
def test_tag_soup_converts(pieces):
    assert from_html("<p>first</p>" + "".join(pieces), URL).startswith("first") or any(
        "main" in piece for piece in pieces
    )
