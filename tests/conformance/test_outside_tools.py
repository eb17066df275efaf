"""Each tool that reaches outside the workspace: the web, services, MCP and the user's Python."""

import sys

import pytest

from babi_common.events import Answer, ApprovalRequest
from babi_common.settings import Keys, McpServer
from tests.support import mcp_stdio
from tests.support.web import MULTIMODAL, PNG, Caller, answer, image_at, pins, search_stream


@pytest.fixture
def use(agent, provider, site):
    return Caller(agent, provider, site.settings)


async def approve(_):
    return Answer("once")


async def test_fetch_url_reads_a_page_as_markdown(use, site):
    url = site.serve("/guide", answer("<h1>指南</h1><p>See <a href='faq'>the FAQ</a>."))
    result = await use("fetch_url", url=url)
    assert (result.state, result.output) == ("success", f"# 指南\n\nSee [the FAQ]({site.url}/faq).")


async def test_http_request_asks_before_a_change(use, site):
    url = site.serve("/notes", answer({"id": 7}, 201))
    arguments = {"url": url, "method": "post", "headers": {"X-Tag": "a"}, "body": {"n": [1]}}
    assert (await use("http_request", **arguments)).state == "denied"
    assert site.seen == []
    result = await use("http_request", **arguments, turn={"approver": approve})
    assert result.output.startswith("HTTP 201 Created\n")
    assert result.output.endswith('\n\n{"id": 7}')
    (sent,) = site.seen
    assert (sent.method, sent.json, sent.headers["X-Tag"]) == ("POST", {"n": [1]}, "a")
    assert sent.headers["Content-Type"] == "application/json"


async def test_web_search_uses_tavily_or_else_dashscope(use, site):
    found = {"title": "Docs", "url": "https://example.com/d", "content": "Words.", "score": 0.9}
    site.serve("/search", answer({"results": [found], "response_time": 1.0}))
    site.serve(MULTIMODAL, search_stream())
    result = await use("web_search", query="python")
    assert result.output == "[1] Docs\nhttps://example.com/d\nWords."
    result = await use("web_search", query="python", settings={"keys": Keys(dashscope="dash-key")})
    assert result.output.endswith(
        "It is 3.13.\n\nSources:\n[1] Python 3.13\nhttps://example.com/3.13"
    )
    keys = [sent.headers["Authorization"] for sent in site.seen]
    assert keys == ["Bearer tavily-secret", "Bearer dash-key"]


async def test_github_api_request_joins_pages(use, site):
    link = f'<{site.url}/issues?page=2>; rel="next", <{site.url}/issues?page=2>; rel="last"'
    site.serve("/issues", answer([{"number": 1}], link=link), answer([{"number": 2}]))
    result = await use("github_api_request", path="/issues")
    assert result.output == '{"number":1}\n{"number":2}'
    assert {sent.headers["Authorization"] for sent in site.seen} == {"Bearer github-secret"}


async def test_github_pinned_repos_gives_cards(use, site):
    site.serve("/graphql", pins())
    result = await use("github_pinned_repos", username="@ada")
    card = {"name": "babi", "description": "", "url": "https://example.com/babi"}
    card |= {"stars": 3, "forks": 1, "language": "Python"}
    assert result.display == {"repositories": [card]}
    assert site.seen[0].json["variables"] == {"login": "ada"}


async def test_generate_image_saves_into_the_workspace(use, site, workspace):
    site.serve(MULTIMODAL, image_at(site.serve("/made.png", answer(PNG, kind="image/png"))))
    result = await use("generate_image", prompt="A red 猫!")
    path = result.display["image"]
    assert path.startswith("images/a-red-猫-")
    assert path in result.output
    assert (workspace / path).read_bytes() == PNG


async def test_an_mcp_tool_asks_and_then_runs(use):
    use.settings["mcp_servers"] = {
        "kit": McpServer(command=sys.executable, args=("-S", mcp_stdio.__file__))
    }
    assert (await use("mcp__kit__echo", text="hi")).state == "denied"
    result = await use("mcp__kit__echo", text="你好", turn={"approver": approve})
    assert (result.state, result.output) == ("success", "echo: 你好")
    assert "你好" in use.events.of(ApprovalRequest)[0].detail


async def test_a_python_function_in_the_config_is_a_tool(use, tmp_path):
    (tmp_path / "mine.py").write_text('def add(a: int, b: int):\n    "Add."\n    return a + b\n')
    result = await use("add", a=2, b=3, settings={"tools": (f"{tmp_path}/mine.py:add",)})
    assert (result.state, result.output) == ("success", "5")
