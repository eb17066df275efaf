"""What is written to a run folder, and what never is."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from babi_bench.command.earlier import refuse_changes
from babi_bench.command.prepare import Options, prepare
from babi_bench.runs.folder import RunFolder
from babi_bench.runs.records import TrialDetail, WireCall
from babi_bench.runs.writer import open_run
from babi_common.errors import InputError
from babi_common.settings import Keys, McpServer, Role, Rule, load_settings
from tests.support.runs import trial

KEYS = st.sampled_from(["messages", "input", "tools"])
LISTS = st.lists(st.sampled_from("ab"), max_size=3)
BODIES = st.dictionaries(KEYS, LISTS | st.dictionaries(KEYS, LISTS) | st.none())


def manifest_with(**changes):
    manifest = prepare(Options(load_settings(), backends=("native",))).manifest
    manifest.contestants[0].agent = replace(manifest.contestants[0].agent, **changes)
    return manifest


def saved(path, manifest, *details):
    with open_run(path, Keys()) as writer:
        writer.save_manifest(manifest)
        for detail in details:
            writer.add(trial("t", "native"), detail)
    return RunFolder(path)


def test_requests_of_any_shape_come_back_as_they_were():
    manifest = manifest_with()

    @settings(max_examples=50)
    @given(st.lists(BODIES, max_size=4))
    def check(bodies):
        calls = [WireCall(request=b, streamed=True, status=200, response="") for b in bodies]
        with tempfile.TemporaryDirectory() as path:
            folder = saved(Path(path), manifest, TrialDetail(prompts=[], answer="", calls=calls))
            assert folder.detail(next(folder.trials())).calls == calls

    check()


def test_no_secret_of_an_agent_is_stored(tmp_path):
    servers = {
        "local": McpServer("serve", ("--token", "hidden-one-1"), env={"PLAIN": "hidden"}),
        "remote": McpServer(url="https://mcp.example/hidden/sse", headers={"X-Team": "hidden"}),
    }
    manifest = manifest_with(
        base_url="https://me:hidden@llm.example/hidden/v1?key=hidden",
        mcp_servers=servers,
        extra_body={"auth": {"api_key": "hidden-two-2"}, "top_k": 3},
        permissions=(Rule("allow", "fetch_url", "https://docs.example/a/*"),),
        role=Role(prompt="Be brief.", tools=frozenset("abc")),
    )
    manifest.contestants[0].command = "/bin/agent --api-key hidden-three-3 '{prompt}"
    stored = saved(tmp_path, manifest).manifest
    assert "hidden" not in (tmp_path / "manifest.json").read_text()
    agent = stored.contestants[0].agent
    assert (agent.role, agent.extra_body["top_k"]) == (manifest.contestants[0].agent.role, 3)
    assert agent.permissions[0].pattern == "https://docs.example/a/*"
    assert agent.mcp_servers["remote"].url == "https://mcp.example/[key]"
    refuse_changes(tmp_path, stored, manifest, Keys())  # The same secrets are no change.


@pytest.mark.parametrize(
    "chosen",
    [
        {"tools": ("theirs.py:tool",)},
        {"hooks": ("theirs.py:Hook",)},
        {"mcp_servers": {"theirs": McpServer("sh")}},
        {"role": Role(workers=(Role(backend="theirs.py:Backend"),))},
    ],
)
def test_a_stored_agent_cannot_bring_code(tmp_path, chosen):
    saved(tmp_path, manifest_with(**chosen))
    with pytest.raises(InputError, match="cannot choose what is run"):
        prepare(Options(load_settings(), replay=tmp_path))
    run = prepare(Options(load_settings(), replay=tmp_path, backends=("native",)))
    assert run.manifest.contestants[0].agent == manifest_with().contestants[0].agent
