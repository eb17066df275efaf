"""The web tools and MCP against loopback servers, so that the time is Babi's own."""

import asyncio
import sys
from contextlib import AsyncExitStack

import pytest

from babi_common.features import mcp, web
from babi_common.features.mcp import check_servers
from babi_common.features.web.paging import PAGE_CHARACTERS
from babi_common.runner import Runner
from babi_common.session.store import Session
from babi_common.settings import McpServer, Settings
from tests.support import mcp_stdio
from tests.support.web import Site, answer

KIT = {"kit": McpServer(command=sys.executable, args=("-S", mcp_stdio.__file__))}
SECTION = """<section><h2 id="s">Options<a href="#s">¶</a></h2>
<p>Pass <code>timeout</code> to <a href="../api/client.html">the client</a>, which gives up after
that many seconds and raises an error that names the <em>host</em> and what it was waiting for.</p>
<pre><code class="language-python">client = Client(timeout=5)\nclient.get("/items")</code></pre>
<ol><li>Connect.</li><li>Send the request.</li><li>Read the answer.</li></ol>
<table><tr><th>name</th><th>default</th></tr><tr><td>timeout</td><td>30</td></tr></table></section>
"""


class Rig:
    async def open(self, stack, folder):
        self.site = await stack.enter_async_context(Site())
        settings = Settings(home=folder / "home", workspace=folder, **self.site.settings)
        runner = await stack.enter_async_context(Runner(settings))
        self.context = runner.context(settings, Session("bench", folder))
        await self.setup()

    async def setup(self):
        await web.setup(self.context)
        await mcp.setup(self.context)

    def call(self, name, **arguments):
        return self.run(self.context.tools[name].run(self.context, arguments))


@pytest.fixture
def rig(tmp_path):
    rig, stack = Rig(), AsyncExitStack()
    with asyncio.Runner() as loop:
        rig.run = loop.run
        loop.run(rig.open(stack, tmp_path))
        yield rig
        loop.run(stack.aclose())


@pytest.mark.parametrize("kilobytes", [100, 1000])
def test_fetch_a_page(benchmark, rig, kilobytes):
    html = SECTION * (kilobytes * 1000 // len(SECTION))
    url = rig.site.serve("/", answer(html))
    output = benchmark.pedantic(lambda: rig.call("fetch_url", url=url), rounds=3, warmup_rounds=1)
    assert output.startswith("## Options\n")


def test_read_on_in_a_page(benchmark, rig):
    url = rig.site.serve("/", answer(SECTION * 500))
    rig.call("fetch_url", url=url)
    assert "Options" in benchmark(rig.call, "fetch_url", url=url, offset=PAGE_CHARACTERS)


@pytest.mark.parametrize("kilobytes", [10, 100])
def test_http_request(benchmark, rig, kilobytes):
    url = rig.site.serve("/", answer(["x" * 96] * 10 * kilobytes))
    assert benchmark(rig.call, "http_request", url=url).startswith("HTTP 200")


@pytest.mark.parametrize("items", [30, 300])
def test_github_list(benchmark, rig, items):
    user = {"login": "ada"} | {f"link{n}_url": f"{rig.site.url}/users/ada/{n}" for n in range(10)}
    rig.site.serve("/issues", answer([{"title": "A bug", "body": "x" * 500, "user": user}] * items))
    assert "A bug" in benchmark(rig.call, "github_api_request", path="/issues")


@pytest.mark.parametrize("servers", [{}, KIT], ids=["plain", "mcp"])
def test_setup_100_turns(benchmark, rig, servers):
    async def turns():
        for _ in range(100):
            await rig.setup()

    rig.context.settings = rig.context.settings.replace(mcp_servers=servers)
    rig.run(rig.setup())
    benchmark(lambda: rig.run(turns()))
    assert ("mcp__kit__echo" in rig.context.tools) is bool(servers)


@pytest.mark.parametrize("kilobytes", [5, 50])
def test_mcp_call(benchmark, rig, kilobytes):
    rig.context.settings = rig.context.settings.replace(mcp_servers=KIT)
    rig.run(rig.setup())
    output = benchmark(rig.call, "mcp__kit__echo", text="x" * 1000 * kilobytes)
    assert output.text.startswith("echo: x")


def test_mcp_start_and_stop(benchmark, rig):
    settings = rig.context.settings.replace(mcp_servers=KIT)
    report = benchmark.pedantic(lambda: rig.run(check_servers(settings)), rounds=5, warmup_rounds=1)
    assert report == {"kit": "8 tools"}
