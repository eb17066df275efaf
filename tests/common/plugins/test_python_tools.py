import pytest

from babi_common import plugins
from babi_common.events import Notice
from tests.support.web import Caller

SOURCE = """
from babi_common.agent.context import Context
from babi_common.tools.definition import tool

async def where(context: Context):
    "Name the workspace."
    return {"name": context.workspace.name}

@tool(read_only=True)
def peek() -> str:
    return "seen"

def fetch_url(url: str):
    return "mine"

def loose(*words): ...
def vague(thing: "Missing"): ...

BOTH, NUMBER = [where, peek], 7
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.fixture
def use(native_agent, provider):
    return Caller(native_agent, provider, {})


@pytest.fixture
def install(tmp_path, monkeypatch, source):
    def install(entries):
        folder = tmp_path / "kit-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Name: kit\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[babi.tools]\n{entries}")
        source.rename(tmp_path / f"{tmp_path.name}.py")
        monkeypatch.syspath_prepend(tmp_path)
        plugins._installed.cache_clear()

    yield install
    plugins._installed.cache_clear()


async def test_a_list_of_functions_and_tools(use, source):
    use.settings["tools"] = (f"{source}:BOTH",)
    assert (await use("where")).output == '{"name":"workspace"}'
    assert (await use("peek", turn={"plan": True})).output == "seen"
    assert "where" not in use.offered


async def test_the_config_may_replace_a_built_in_tool(use, source):
    result = await use("fetch_url", url="", settings={"tools": (f"{source}:fetch_url",)})
    assert result.output == "mine"


async def test_a_package_adds_tools_but_cannot_break_or_replace_any(use, install, tmp_path):
    module = tmp_path.name
    install(f"broken = {module}:gone\ntaken = {module}:fetch_url\ngood = {module}:peek\n")
    assert (await use("peek")).output == "seen"
    broken, taken = (
        notice.message for notice in use.events.of(Notice) if "plugin" in notice.message
    )
    assert "broken is left out. Cannot load" in broken
    assert "already a tool named fetch_url" in taken


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "gone"), ("NUMBER", "not a function"), ("loose", "`*words`"), ("vague", "Missing")],
)
async def test_a_bad_reference_in_the_config_is_named(native_agent, source, name, cause):
    outcome = (await native_agent.turn(settings={"tools": (f"{source}:{name}",)})).outcome
    assert outcome.code == "bad_input"
    assert f"{source}:{name}" in outcome.message
    assert cause in outcome.message
