"""Home, and what is above it, is a workspace only when the user names it."""

import asyncio
from pathlib import Path

import pytest

from babi_bench.compare import compare
from babi_common import Runner, load_settings, run_turn
from babi_common.errors import InputError
from babi_common.events import ToolResult
from tests.support.agent import babi
from tests.support.provider import call
from tests.support.workspace import lay_out, needs_sandbox

REFUSAL = "your home folder"


@pytest.fixture
def home(monkeypatch, provider):
    monkeypatch.setenv("BABI_BASE_URL", provider.url)
    monkeypatch.chdir(Path.home())
    return Path.cwd()


@pytest.mark.parametrize("folder", [".", "..", "/"])
async def test_python_is_refused_unless_it_names_the_folder(home, monkeypatch, folder):
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match=REFUSAL):
        await anext(run_turn("Go."))
    with pytest.raises(InputError, match=REFUSAL):
        await anext(compare(None, "Go.", backends=["native"], settings=load_settings()))
    load_settings(workspace=".").check_workspace()
    load_settings({"BABI_WORKSPACE": "."}).check_workspace()
    load_settings().replace(workspace=Path.cwd()).check_workspace()


async def test_commands_that_run_an_agent_are_refused(home, provider, workspace):
    provider.play("Done.")
    async with Runner(load_settings(workspace=home)) as runner:
        await runner.run("Go.", session_id="s")
    lay_out(home, {"f.yaml": "steps: {a: {prompt: Go.}}"})
    refused = await asyncio.gather(
        babi("chat"),
        babi("flow", "f.yaml"),
        babi("serve", "--port=0"),
        babi("run", "--session=s", "Go.", cwd=workspace),
    )
    assert [(ran.status, REFUSAL in ran.stderr) for ran in refused] == [(2, True)] * 4
    assert len(provider.requests) == 1


@needs_sandbox
async def test_credentials_stay_hidden_when_home_is_named(home, provider):
    lay_out(home, {".pgpass": "db:5432:*:ada:hunter2", "notes": "hunter1"})
    reads = [
        call("read_file", file_path=".pgpass"),
        call("code_search", pattern="hunter"),
        call("shell_command", command="cat .pgpass notes"),
    ]
    settings = load_settings(workspace=home)
    provider.play(reads, "Done.", reads, "Done.")
    events = [event async for event in run_turn("Go.", workspace=home)]
    events += [e async for _, e in compare(None, "Go.", backends=["native"], settings=settings)]
    seen = "".join(event.output for event in events if isinstance(event, ToolResult))
    assert (seen.count("hunter1"), seen.count("hunter2")) == (4, 0)
