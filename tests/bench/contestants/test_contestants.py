"""Each contestant runs as its own agent says, through one interface."""

import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import babi_bench
from babi_bench.command.prepare import Options, prepare
from babi_bench.command.run import execute
from babi_bench.execution.budget import Budget
from babi_bench.runs.folder import RunFolder
from babi_common.events import Usage
from babi_common.settings import Role, load_settings
from tests.support.bench import by_task, run_bench, task, write_suite
from tests.support.provider import Provider, call


def read_then_answer(body):
    is_read = body["messages"][-1]["role"] == "tool"
    return "Done." if is_read else call("read_file", file_path="a.txt")


async def test_contestants_can_differ_in_prompt_tools_settings_and_provider(tmp_path, provider):
    settings = load_settings(base_url=provider.url, sandbox="off")
    suites = (write_suite(tmp_path, [task("t", files={"a.txt": "alpha"})]),)
    asked = {"backends": ("native", "native"), "models": ("m",), "out": tmp_path / "run"}
    run = prepare(Options(settings, suites=suites, **asked))
    async with Provider() as other:
        provider.play(read_then_answer)
        other.play(read_then_answer)
        role = Role(prompt="Be brief.", tools=frozenset({"read_file"}))
        second = run.manifest.contestants[1]
        changes = {"base_url": other.url, "model": "n", "temperature": 1, "max_steps": 1}
        second.agent = replace(second.agent, role=role, **changes)
        await execute(run, Budget())

    outcomes = {trial.contestant: trial.outcome for trial in RunFolder(run.path).trials()}
    assert outcomes == {"native": "passed", "native#2": "failed"}
    (usual, _), (own,) = provider.requests, other.requests
    assert [(r["model"], r.get("temperature")) for r in (usual, own)] == [("m", None), ("n", 1)]
    assert ["Be brief." in r["messages"][0]["content"] for r in (usual, own)] == [False, True]
    assert len(usual["tools"]) > len(own["tools"]) == 1


@pytest.mark.parametrize("protocol", ["responses", "anthropic", "dashscope"])
async def test_a_call_is_relayed_in_its_protocol_and_replayed_in_any(tmp_path, provider, protocol):
    provider.play(read_then_answer)
    settings = load_settings(base_url=provider.url, sandbox="off", protocol=protocol, max_tokens=99)
    tasks = [task("t", files={"a.txt": "alpha"}, checks=[{"tool_called": "read_file"}])]
    live = await run_bench(tmp_path, tasks, settings=settings, models=("m",))
    settings = settings.replace(protocol="chat")
    again = await run_bench(tmp_path, settings=settings, replay=live.path, out="again")
    for folder, spoken in ((live, protocol), (again, "chat")):
        trial = by_task(folder)["t"]
        assert (trial.outcome, trial.strayed, trial.usage) == ("passed", "", {"m": Usage(20, 10)})
        assert [made.protocol for made in folder.detail(trial).calls] == [spoken] * 2
    assert all("tokens': 99" in str(body) for body in provider.bodies)


def test_the_worker_needs_only_the_standard_library():
    code = "import sys; sys.path += sys.argv[1:]; import babi_bench.contestants.worker"
    command = [sys.executable, "-I", "-S", "-c", code, Path(babi_bench.__file__).parents[1]]
    assert subprocess.run(command).returncode == 0
