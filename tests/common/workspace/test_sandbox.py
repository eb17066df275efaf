"""What a command can see and do, and that none outlives its call."""

import asyncio
import os
import socket
import sys
import tracemalloc
import venv
from pathlib import Path

import pytest

from babi_common.errors import ToolError
from babi_common.sandbox import run_command, sandbox_problem
from tests.support.workspace import Tools, lay_out, needs_sandbox, processes_in, until

both_ways = pytest.mark.parametrize("confined", [pytest.param(True, marks=needs_sandbox), False])
DAEMONS = "(setsid sleep 300 &); sleep 300 & : > started"


@pytest.fixture
def run(workspace):
    def run(command, *, confined=True, timeout=60, **options):
        return run_command(
            command, workspace=workspace, confined=confined, timeout=timeout, **options
        )

    return run


@both_ways
async def test_input_output_and_status(run, confined):
    command = r"cat; echo $EXTRA >&2; yes | head -1; printf '\377'; exit 3"
    result = await run(command, confined=confined, stdin=b"in\n", env={"EXTRA": "中"})
    assert (result.exit_code, result.output, result.timed_out) == (3, "in\n中\ny\n\ufffd", False)
    assert (await run("cat; kill -9 $$", confined=confined)).exit_code == 137


@both_ways
async def test_no_secret_is_in_the_environment(run, confined, monkeypatch):
    for name in ("OPENAI_API_KEY", "GITHUB_TOKEN", "BABI_TOKEN", "DB_PASSWORD", "my_secret"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("SENDGRID", "SG.hunter2aB3dE5fG7hJ9kL1m.N3pQ5rS7")
    monkeypatch.setenv("ORDINARY", "/nix/store/3f9a1c0b7d2e4f6a8b5c9d0e1f2a3b4c-tools")
    monkeypatch.setenv("GITHUB_SHA", "3f9a1c0b7d2e4f6a8b5c9d0e1f2a3b4c")
    command = "env; cat /proc/*/environ" if confined else "env"
    output = (await run(command, confined=confined, network=True)).output
    assert "hunter2" not in output
    assert ("ORDINARY" in output, "GITHUB_SHA" in output) == (not confined, not confined)


@both_ways
@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel"])
async def test_no_process_outlives_its_command(run, workspace, confined, ending):
    command = DAEMONS if ending == "exit" else f"{DAEMONS}; sleep 300"
    timeout = 0.5 if ending == "timeout" else 60
    running = asyncio.create_task(run(command, confined=confined, timeout=timeout))
    if ending == "cancel":
        await until((workspace / "started").exists)
        running.cancel()
    await asyncio.wait([running])
    assert processes_in(workspace) == []
    if ending != "cancel":
        assert running.result().timed_out == (ending == "timeout")


async def test_endless_output_takes_bounded_memory(run):
    tracemalloc.start()
    result = await run("echo first; yes | head -c 100000000; echo last", confined=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.output[:6], result.output[-5:]) == ("first\n", "last\n")
    assert "[Cut: 99,970,011 bytes." in result.output
    assert peak < 5_000_000


@pytest.mark.parametrize("arguments", [{"command": "a\0"}, {"command": ":" * 200_000}])
async def test_a_command_that_cannot_start_is_refused(run, arguments):
    with pytest.raises(ToolError, match="The command"):
        await run(**arguments, confined=False)


async def test_a_broken_bubblewrap_is_named(run, tmp_path, monkeypatch):
    lay_out(tmp_path, {"bin/bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    assert "(no namespaces)" in sandbox_problem()
    with pytest.raises(ToolError, match="--sandbox off"):
        await run("true")


@needs_sandbox
async def test_only_the_workspace_is_written_and_home_is_hidden(run, workspace):
    home = Path.home()
    lay_out(home, {"diary": "hunter2"})
    lay_out(workspace.parent, {"beside": "hunter2"})
    command = "cat ~/diary ../beside; touch ~/new ../new /tmp/new new; test -w /usr || echo sealed"
    output = (await run(f"{command}; grep CapEff /proc/self/status")).output
    assert "hunter2" not in output
    assert output.endswith("sealed\nCapEff:\t0000000000000000\n")
    assert [(folder / "new").exists() for folder in (home, workspace.parent, workspace)] == [
        *(False, False, True)
    ]


@needs_sandbox
@pytest.mark.parametrize("network", [False, True])
async def test_the_hosts_ports_are_reached_only_with_the_network(run, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = await run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}", network=network)
    assert (result.exit_code == 0) == network


@needs_sandbox
async def test_a_path_entry_shows_its_toolchain_and_nothing_else(run, workspace, monkeypatch):
    home = Path.home()
    secrets = ["diary", ".cargo/credentials.toml", ".local/share/app/token", ".ssh/id", "p/.env"]
    lay_out(home, dict.fromkeys(secrets, "hunter2"))
    lay_out(home, {".local/share/t/bin/tool": "#!/bin/sh\ncat ~/.local/share/t/lib/data"})
    lay_out(home, {".local/share/t/lib/data": "works", ".cargo/bin/a": "", "p/bin/a": ""})
    lay_out(home, {".local/bin/a": "", "private/bin/python": "hunter2"})
    (home / ".local/share/t/bin/tool").chmod(0o755)
    (home / ".local/bin/tool").symlink_to(home / ".local/share/t/bin/tool")
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(home / "private/bin/python")
    (workspace / "planted").symlink_to(home / "private/bin")
    entries = [home / name for name in ("", ".local/bin", ".cargo/bin", ".ssh", "p/bin", ".local")]
    entries += ["/", home.parent, workspace / "planted", os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, entries)))
    assert (await run("grep -rs hunter2 ~; touch ~/.local/bin/b 2>&-; tool")).output == "works"
    assert not (home / ".local/bin/b").exists()


@needs_sandbox
async def test_python_runs_from_path_and_from_the_workspaces_venv(run, workspace):
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    assert (await run("python -c 'import msgspec'", env={"PATH": path})).exit_code == 0
    venv.create(workspace / ".venv", symlinks=True)
    result = await run(".venv/bin/python -c 'import json'", env={"PATH": os.defpath})
    assert result.exit_code == 0


@needs_sandbox
async def test_uvs_pythons_are_shown_and_package_caches_only_offline(run, monkeypatch):
    for name in ("CARGO_HOME", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.delenv(name, raising=False)
    files = {".local/share/uv/python/a": "python ", ".local/share/uv/credentials/a": "hunter2"}
    lay_out(Path.home(), files | {".cargo/registry/a": "crate", ".cargo/bin/cargo": ""})
    env = {"PATH": f"{Path.home()}/.cargo/bin:{os.defpath}"}
    offline = await run("cat ~/.local/share/uv/*/a ~/.cargo/registry/a", env=env)
    online = await run("mkdir -p ~/.cargo/registry/new", env=env, network=True)
    assert (offline.output, online.exit_code) == ("python crate", 0)


@needs_sandbox
async def test_babis_home_cannot_be_read_or_replaced(settings, workspace, monkeypatch):
    home = workspace / "deep/state"
    lay_out(home, {"babi.db": "hunter2", "config.toml": "# hunter2", "skills/s/run": "echo skill"})
    (workspace / "alias").symlink_to("deep/state")
    monkeypatch.setenv("BABI_HOME", str(workspace / "alias"))
    tools = Tools(settings.replace(home=home), readable=[home / "skills/s"])
    output = await tools.shell_command(
        command="""exec 2>&-; sh deep/state/skills/s/run; grep -r hunter2 .
        echo x > deep/state/config.toml; echo x > deep/state/skills/s/run
        mv deep/state gone; mv deep gone; rm alias; mkdir alias; echo x > alias/config.toml"""
    )
    assert output.startswith("skill\n\n[These would take effect")
    assert (workspace / "alias/config.toml").read_text() == "# hunter2"
    assert (home / "skills/s/run").read_text() == "echo skill"


@needs_sandbox
async def test_a_command_cannot_make_the_config_of_a_new_home(settings, workspace):
    tools = Tools(settings.replace(home=workspace / "state"))
    await tools.shell_command(command="mkdir state; echo x > state/config.toml; true")
    assert not (workspace / "state/config.toml").exists()


@needs_sandbox
async def test_credentials_stay_hidden_when_the_workspace_is_home(settings, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    lay_out(workspace, {".ssh/id": "word", ".netrc": "word", "notes": "word"})
    tools = Tools(settings)
    assert await tools.shell_command(command="grep -rs word . || true") == "./notes:word"
    assert await tools.code_search(pattern="word") == "notes:1:word"
