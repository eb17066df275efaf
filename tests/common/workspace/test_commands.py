"""Background jobs, processes that outlive their command, and a command's output."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.redaction import Redactor
from babi_common.sandbox import jobs, live
from babi_common.sandbox.output import Output
from tests.support.workspace import (
    Tools,
    git,
    needs_git,
    needs_sandbox,
    processes_in,
    said,
    until,
)

both_ways = pytest.mark.parametrize("sandbox", [pytest.param("auto", marks=needs_sandbox), "off"])
SERVER = """python -c '
import socket
server = socket.create_server(("127.0.0.1", 0))
print("listening"); open("port", "w").write(str(server.getsockname()[1]))
while True: server.accept()[0].send(b"hello\\n")'"""
CLIENT = "until [ -s port ]; do sleep 0.02; done; head -1 </dev/tcp/127.0.0.1/$(cat port)"


@pytest.fixture(autouse=True)
def no_wait_for_first_output(monkeypatch):
    monkeypatch.setattr(jobs, "FIRST_OUTPUT_SECONDS", 0)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")


@both_ways
@pytest.mark.parametrize("server", [SERVER, f"setsid nohup {SERVER} &"], ids=["plain", "daemon"])
async def test_later_commands_reach_a_job_read_its_log_and_stop_it(settings, sandbox, server):
    tools = Tools(settings.replace(sandbox=sandbox))
    async with tools.opened:
        assert "`job stop 1`" in await tools.shell_command(command=server, background=True)
        output = await tools.shell_command(command=f"{CLIENT}; job log 1; job | cut -f1,2")
        assert output == "hello\nlistening\n1\trunning"
        assert await tools.shell_command(command="job stop 1") == "[Job 1 was stopped.]"
        assert processes_in(settings.workspace) == []


@needs_sandbox
async def test_a_jobs_network_has_only_a_loopback_and_is_the_sessions_alone(tools, settings):
    await tools.shell_command(command=SERVER, background=True)
    command = f"{CLIENT}; grep -c : /proc/net/route; grep CapEff /proc/self/status"
    assert await tools.shell_command(command=command) == "hello\n0\nCapEff:\t0000000000000000"
    own = os.readlink("/proc/self/ns/net")
    assert await tools.shell_command(command="readlink /proc/self/ns/net") != own
    assert "refused" in await said(Tools(settings).shell_command(command=CLIENT))
    tools.context.session.state.planning = True
    assert "refused" in await said(tools.shell_command(command=CLIENT))


async def test_the_model_learns_how_each_job_ended(settings, monkeypatch):
    monkeypatch.setattr(jobs, "STOP_SECONDS", 0.05)
    tools = Tools(settings := settings.replace(sandbox="off"))
    async with tools.opened:
        for command in ("until [ -e go ]; do sleep 0.02; done; exit 3", "trap '' TERM; sleep 300"):
            await tools.shell_command(command=command, background=True)
        output = await tools.shell_command(command=": >go; job wait 1; echo $?")
        assert output == "3\n[Job 1 ended with exit code 3.]"
        monkeypatch.setattr(jobs, "FIRST_OUTPUT_SECONDS", 60)
        at_once = await said(tools.shell_command(command="echo oops; exit 4", background=True))
        assert at_once == "The command failed with exit code 4.\noops"
    assert processes_in(settings.workspace) == []
    assert await Tools(settings).shell_command(command=":") == "[Job 2 ended when Babi did.]"


async def test_a_log_is_bounded_and_is_left_without_secrets(
    settings, workspace, monkeypatch, caplog
):
    monkeypatch.setattr(jobs, "LOG_BYTES", 1000)
    (workspace / ".env").write_text("API_KEY=a1b2c3d4e5f6g7h8\n")
    tools = Tools(settings.replace(sandbox="off"))
    async with tools.opened:
        await tools.shell_command(command="seq 100000; cat .env", background=True)
        await tools.shell_command(command="job wait 1")
    (log,) = settings.home.rglob("1.log")
    assert log.read_text().endswith("100000\nAPI_KEY=[key]\n")
    assert (log.stat().st_size < 300_000, caplog.text) == (True, "")


@needs_git
@needs_sandbox
async def test_a_job_cannot_write_the_config_that_the_user_has_just_saved(tools, workspace):
    git(workspace, "init")
    job = ": >started; until [ -e go ]; do sleep 0.02; done; echo '# job' >> .git/config"
    await tools.shell_command(command=job, background=True)
    await until((workspace / "started").exists)
    git(workspace, "config", "core.pager", "cat")
    (workspace / ".git/config.worktree").write_text("[core]\npager = cat\n")
    assert "Read-only" in await tools.shell_command(command=": >go; job wait 1; job log 1")
    assert (workspace / ".git/config.worktree").read_text().endswith("cat\n")


@both_ways
async def test_filters_finish_and_other_leftovers_are_named(settings, workspace, sandbox):
    command = "exec > >(sort | { sleep 0.2; tee log; }); nohup sleep 300 & echo verdict"
    output = await Tools(settings.replace(sandbox=sandbox)).shell_command(command=command)
    assert output.startswith("verdict\n[Ended with the command, and no longer running: `sleep 300`")
    assert (workspace / "log").read_text() == "verdict\n"


def rendered(*pieces):
    output = Output()
    for piece in pieces:
        output.add(piece)
    return output.text().removesuffix("\n[Lines that were drawn over are left out.]")


def bar(form):
    return b"".join(form % n for n in range(5000))


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (bar(b"\r%d") + b" low disk\n" + bar(b"\r%d") + b"\ndone", "4999 low disk\n4999\ndone"),
        (bar(b"%d\r") + b"Warning: slow\r" + bar(b"%d\r"), "Warning: slow\n4999"),
        (bar(b"\r%d errors") + b"\r\n", "0 errors\n4999 errors"),
        (bar(b"\x1b[2K\x1b[1G%d"), "4999"),
        (b"first\na\nb\n" + bar(b"\x1b[2Aa\nb%d\n"), "first\na\nb4999"),
        (b"wait " + bar(b"%04d\b\b\b\b") + "中\b好".encode(), "wait 好"),
        (b"\x1b[31mred\x1b(B\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\a", "red link"),
        (b"a\r\nb\r\n", "a\r\nb\r\n"),
    ],
    ids=["return", "warning", "counter", "erase", "up", "backspace", "colour", "CRLF"],
)
def test_output_is_what_a_terminal_would_leave(data, text):
    assert rendered(data) == text


PARTS = [b"a", b"\r", b"\n", b"\b", b"\x1b[1A", b"\x1b[0m", b"\x1b]0;t\a", "中".encode()]


@given(st.lists(st.sampled_from(PARTS)).map(b"".join))
def test_output_does_not_depend_on_how_it_arrives(data):
    assert rendered(*(data[at : at + 1] for at in range(len(data)))) == rendered(data)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_live_pieces_hold_no_part_of_a_secret(sizes):
    redactor, output, shown = Redactor(None), Output(), ""
    redactor.add("API_KEY", "Z9Q8Z7Q6Z5Q4Z3Q2")
    redactor.add("DB_PASSWORD", "Quiz")
    redactor.add("PRIVATE_KEY", "Zed\nQed\nZoo")
    data = "中 Z9Q8\x1b[0mZ7Q6Z5Q4Z3Q2.\nDB_PASSWORD=Quiz\nZed\nQed\nZoo\nend\n".encode()
    for size in sizes * len(data):
        output.add(data[:size])
        data = data[size:]
        lines, line = live.next_piece(output, redactor)
        shown += lines
        assert not {"Z", "Q", "\ufffd"} & set(shown + line)
    assert shown == "中 [key].\nDB_PASSWORD=[key]\n[key]\nend\n"


async def test_live_output_of_a_flood_is_bounded(monkeypatch):
    monkeypatch.setattr(live, "INTERVAL_SECONDS", 0)
    output, pieces = Output(), asyncio.Queue()
    output.add(b"".join(b"%d\n" % n for n in range(100_000)) + b"x" * 5000)
    following = asyncio.create_task(
        live.follow(output, Redactor(None), lambda *p: pieces.put_nowait(p))
    )
    lines, line = await pieces.get()
    following.cancel()
    assert (lines[:4], lines[-6:], set(line)) == (live.GAP, "99999\n", {"x"})
    assert len(lines + line) <= live.MAX_PIECE
