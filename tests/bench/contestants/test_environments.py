"""Contestants under other package versions, with the real uv and an index on loopback."""

import asyncio
import os
import shutil
import sys
from importlib import metadata

import pytest
from msgspec.structs import replace

from babi_bench.contestants.environments import Environment
from babi_bench.contestants.naming import (
    parse_agent,
    parse_backend,
    stock_names,
    stock_reference,
)
from babi_bench.contestants.sources import framework_packages
from babi_common.backends import backend_names, backend_reference
from babi_common.errors import InputError
from babi_common.settings import AgentSpec, McpServer
from tests.support.bench import run_bench, task
from tests.support.index import Index

needs_uv = pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")

RELEASES = {
    "frame==0.5": ("2024-01-01",),
    "frame==1.0": ("2025-01-10", "wire"),
    "frame==1.1": ("2025-06-01", "wire"),
    "frame-store==1.0": ("2024-01-01",),
    "frame-store==1.1": ("2025-02-01", "mcp"),
    "wire==1.0": ("2025-01-01",),
    "wire==2.0": ("2025-03-01",),
    "mcp==1.0": ("2025-01-01",),
    "opentelemetry-sdk==1.0": ("2020-01-01",),
    "langchain==1.0": ("2025-01-10", "wire"),
    "langchain==1.1": ("2025-06-01", "wire", "newcomer"),
    "langgraph==1.0": ("2025-01-10",),
    "langgraph==1.1": ("2025-06-01",),
    "newcomer==1.0": ("2025-06-01", "wire>=2"),
    "plugin==1.0": ("2025-04-01", "wire"),
    "plugin==2.0": ("2025-06-01", "wire>=2"),
}
AGENT = """
from babi_common.events import Usage
from babi_common.stock import StockAgent, StockAnswer

REQUIRES = ["frame>=1,<2", "frame-store"]

class Agent(StockAgent):
    async def ask(self, prompt):
        import frame, wire
        return StockAnswer(f"{frame.VERSION} {wire.VERSION}", 0, Usage())
"""


@pytest.fixture
async def index(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    async with Index(RELEASES) as served:
        settings = {"DEFAULT_INDEX": served.url, "NO_CONFIG": "1", "NO_CACHE": "1"}
        for name, value in (settings | {"HTTP_RETRIES": "0", "PYTHON_DOWNLOADS": "never"}).items():
            monkeypatch.setenv(f"UV_{name}", value)
        (tmp_path / "agent.py").write_text(AGENT)
        monkeypatch.chdir(tmp_path)
        yield served


def stock(versions, **settings):
    return parse_backend(f"agent.py:Agent:stock@{versions}", AgentSpec(**settings))


async def changed(contestant, home):
    folder = await Environment(contestant).install(home)
    found = {each.name: each.version for each in metadata.distributions(path=[str(folder)])}
    return {name: version for name, version in found.items() if name != "opentelemetry_sdk"}


@needs_uv
async def test_a_date_holds_to_the_end_of_its_day_in_the_worker(index, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    names = ["agent.py:Agent:stock@2025-01-10", "agent.py:Agent:stock@2025-06-01@wire<2"]
    folder = await run_bench(tmp_path, [task("t")], backends=names)
    answers = {trial.contestant: folder.detail(trial).answer for trial in folder.trials()}
    assert answers == dict(zip(names, ["1.0 1.0", "1.1 1.0"], strict=True))
    assert folder.manifest.contestants[0].versions["frame-store"] == "1.0"


@needs_uv
async def test_two_at_once_share_a_folder_which_then_needs_no_index(index, tmp_path, monkeypatch):
    both = (Environment(stock("2025-01-10")).install(tmp_path) for _ in range(2))
    (folder,) = {*await asyncio.gather(*both)}
    assert [*folder.parent.iterdir()] == [folder]
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert await Environment(stock("2025-01-10")).install(tmp_path) == folder
    with pytest.raises(InputError, match="needs the package index the first time"):
        await Environment(stock("2025-01-11")).install(tmp_path)
    assert [*folder.parent.iterdir()] == [folder]


@needs_uv
async def test_what_a_date_cannot_give_is_refused_with_its_cause(index, tmp_path):
    with_server = stock("2025-06-01", mcp_servers={"a": McpServer(command="a")})
    for contestant, cause in [
        (stock("2023-01-01"), r"too early: frame\S* had no release by 2023-01-01"),
        (
            stock("2024-06-01"),
            "is frame>=1,<2, frame-store. As of 2024-06-01 it would get frame 0.5",
        ),
        (stock("2025-01-10@wire==2.0"), "cannot be installed. uv said"),
        (with_server, "mcp>=2.* would get mcp 1.0"),
        (parse_backend("native@2025-01-10", AgentSpec()), "has no framework"),
        (
            parse_backend("langgraph@langchain==1.2.0", AgentSpec()),
            "range, which is langchain>=1.3.1,<2, .* get langchain 1.2.0. langgraph:stock runs",
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            await changed(contestant, tmp_path)
    index.has_times = False
    with pytest.raises(InputError, match="gives upload times"):
        await changed(stock("2025-01-10"), tmp_path)


@needs_uv
async def test_a_users_agent_by_date_or_with_the_siblings_of_an_older_release(index, tmp_path):
    for command in (
        ["venv", "--python", sys.executable, ".venv"],
        ["pip", "install", "--python", ".venv", "langchain", "langgraph", "plugin"],
    ):
        assert await (await asyncio.create_subprocess_exec("uv", *command)).wait() == 0
    agent = parse_agent("agent.py:graph@2025-01-10", AgentSpec(), tmp_path, None)
    assert agent.name == "agent@2025-01-10"
    old = {"langchain": "1.0", "langgraph": "1.0", "wire": "1.0", "plugin": "1.0"}
    assert await changed(agent, tmp_path) == old
    for packages, expected in [
        (["langchain==1.0"], old),
        (["langchain==1.0", "wire==2.0"], {"langchain": "1.0", "langgraph": "1.0"}),
        (["plugin@2025-04-01"], {"plugin": "1.0"}),
        (["plugin==1.0"], {"plugin": "1.0"}),
    ]:
        assert await changed(replace(agent, requirements=packages), tmp_path) == expected


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        *((text, "is not a date") for text in ["2026-02-30", "2026-1-2", "20260102", "1.2.0"]),
        ("2026-01-02T10:00", "is not a date"),
        ("9999-01-01", "in the future"),
        ("2026-01-02@2026-01-03", "one date"),
        *((text, "or a date") for text in ["", "yesterday", "--index=x"]),
    ],
)
def test_a_bad_date_is_refused(versions, cause):
    with pytest.raises(InputError, match=cause):
        parse_backend(f"native:stock@{versions}", AgentSpec())


def test_what_is_installed_is_in_each_supported_range():
    references = [*map(backend_reference, backend_names()), *map(stock_reference, stock_names())]
    needed = [each for reference in references for each in framework_packages(reference)]
    assert len(needed) > 10
    assert [each for each in needed if metadata.version(each.name) not in each.specifier] == []
