import asyncio
import json
import signal

import pytest

from tests.support.agent import babi
from tests.support.provider import Failure, Stream, call, chunk, reply
from tests.support.terminal import at_terminal, said
from tests.support.workspace import lay_out

pytestmark = pytest.mark.usefixtures("configured")

READY = "Ctrl-D leaves"
ASKED = "[n]o:"


async def turn_ends(terminal):
    await terminal.expect(" tokens ")
    await terminal.expect(READY)


async def test_ctrl_c_stops_the_turn_and_keeps_the_session(provider):
    provider.play(Stream([chunk({"content": "Slowly"})], then="stall"), "Back.")
    async with at_terminal("chat") as terminal:
        await terminal.answer(READY, "one\\\rtwo\x1b\rthree")
        await terminal.expect("Slowly")
        terminal.type("\x03")
        await turn_ends(terminal)
        terminal.type("never sent\x03again\r")
        await turn_ends(terminal)
        terminal.type("\x04")
        await terminal.expect("babi chat --session")
        assert await terminal.status() == 0
    assert said(provider.requests[-1]) == ["one\ntwo\nthree", "again"]

    async with at_terminal("chat", "--continue") as terminal:
        await terminal.expect("Back.")
        await terminal.expect(READY)
        terminal.type("\x1b[A")
        await terminal.expect("again")
        terminal.process.send_signal(signal.SIGTERM)
        assert await terminal.status() == 130
        assert terminal.echoes


async def test_approvals_are_asked_one_at_a_time(provider, settings, workspace):
    settings.home.mkdir()
    (settings.home / "config.toml").write_text('permissions = [{action = "ask", tool = "read_*"}]')
    for name in "abc":
        (workspace / name).write_text(f"text of {name}")
    reads = [call("read_file", file_path=name) for name in "abc"]
    provider.play(reads, call("read_file", file_path="b"), call("read_file", file_path="a"), "End.")
    async with at_terminal("chat", "Read.") as terminal:
        for name, answer in ("a", "y"), ("b", "ALWAYS"), ("c", "no, it is private"):
            await terminal.expect(f'│   "file_path": "{name}"')
            await terminal.answer(ASKED, answer)
        await terminal.expect('│   "file_path": "a"')
        await terminal.expect(ASKED)
        terminal.type("\x03")
        await terminal.expect("The turn was interrupted.")
        await terminal.expect(READY)
    first, second, third, again = said(provider.requests[-1], "tool")
    assert ("text of a" in first, "text of b" in second, again) == (True, True, second)
    assert third == "The user denied this call. it is private"


async def test_typing_steers_a_turn_and_esc_stops_it(provider, workspace):
    lay_out(workspace, {"docs/说明.md": "你好"})
    resume = asyncio.Event()
    first = Stream([chunk({"content": "First"}), resume, *reply().items])
    provider.play(first, Stream([chunk({"content": "Second"})], then="stall"), "Third.")
    async with at_terminal("chat", "Go.") as terminal:
        await terminal.expect("First")
        terminal.type("/todos\r看看@说")
        await terminal.expect("docs/")
        terminal.type("\t\r")
        await terminal.expect("Next step: ")
        resume.set()
        await terminal.expect("Second")
        terminal.type("not yet\rhalf\x1b")
        await terminal.expect("The turn was interrupted.")
        await terminal.expect("There are no todos.")
        terminal.type(" typed\r")
        await turn_ends(terminal)
    assert said(provider.requests[-1]) == [
        "Go.",
        '看看@docs/说明.md\n\n<attachment name="docs/说明.md">\n你好\n</attachment>',
        "not yet\nhalf typed",
    ]


async def test_an_edit_shows_its_diff_and_a_message_never_answers(provider, settings, workspace):
    lay_out(settings.home, {"config.toml": 'permissions = [{action = "ask", tool = "edit_*"}]'})
    lay_out(workspace, {"a.py": "x = 1\n"})
    resume, edit = asyncio.Event(), call("edit_file", file_path="a.py", old_text="1", new_text="2")
    provider.play(Stream([chunk({"content": "Soon"}), resume, *reply("", edit).items]), "End.")
    async with at_terminal("chat", "Go.") as terminal:
        await terminal.expect("Soon")
        terminal.type("the other wa")
        resume.set()
        await terminal.expect("│ -x = 1\r\n│ +x = 2")
        await terminal.expect("To answer")
        terminal.type("y\ry\r")
        await terminal.answer(ASKED, "why?")
        await terminal.answer("not an answer", "no need")
        await turn_ends(terminal)
    assert said(provider.requests[-1]) == ["Go.", "the other way", "y", "why?"]
    assert said(provider.requests[-1], "tool") == ["The user denied this call. no need"]


async def test_a_plan_is_rejected_then_edited(provider):
    provider.play(*[call("submit_plan", steps=["Read"]) for _ in range(2)], "End.")
    async with at_terminal("chat") as terminal:
        await terminal.answer(READY, "/plan Tidy up.")
        await terminal.answer(ASKED, "n")
        await terminal.answer("Why", "Too short.")
        await terminal.expect("│ 1. Read")
        await terminal.answer(ASKED, "e")
        await terminal.expect("1. Read")
        terminal.type("\r2. Test\x1b\r")
        await terminal.expect("[ ] Test")
        await turn_ends(terminal)
    rejected, approved = said(provider.requests[-1], "tool")
    assert "Too short." in rejected
    assert "1. Read\n2. Test" in approved


async def test_slash_commands(provider, workspace):
    skill = workspace / ".agents/skills/tidy.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Tidies up\n---\nTidy.")
    provider.play("One.", "Two.", Failure(401), "Four.")
    lines = ["first", "/model other", "/backend babi_native:NativeBackend", "/etc/hosts?", "/usage"]
    lines += ["/backend nativ", "/skils", "/skills", "/clear", "fails", "", " /help", "/exit", "no"]
    finished = await babi("chat", stdin="\r\n".join(lines).encode())
    assert finished.status == 1
    assert [(request["model"], said(request)) for request in provider.requests] == [
        ("test-model", ["first"]),
        ("other", ["first", "/etc/hosts?"]),
        ("other", ["fails"]),
        ("other", ["fails", "/help"]),
    ]
    assert "other on babi_native:NativeBackend  1 step, 10 tokens in, 5 out" in finished.stdout
    assert "tidy  Tidies up" in finished.stdout
    assert "Did you mean `native`?" in finished.stderr
    assert "Did you mean `skills`?" in finished.stderr


async def test_compact_cost_and_requests(provider, workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-a1b2c3d4e5f6g7h8i9j0")
    (workspace / "prices.yaml").write_text("test-model: {input: 1000, output: 2000}")
    provider.play("One.", "GIST", "Two.")
    lines = [f"Use {key}", "/compact names", "/compact", "/usage", "/model other", "next"]
    lines += ["/usage", "/requests", "/requests 1"]
    options = "--prices", "prices.yaml", "--log-requests", "sent.jsonl"
    finished = await babi("chat", *options, stdin="\n".join(lines).encode())
    assert "names" in said(provider.requests[1], "system")[0]
    assert "There is nothing to compact." in finished.stderr
    assert "20 tokens in, 10 out, $0.0400\n" in finished.stdout
    assert "30 tokens in, 15 out, $0.0400 + unknown cost\n" in finished.stdout
    assert " of 128,000 tokens (" in finished.stdout
    assert '"content": "Use [key]"' in finished.stdout
    logged = (workspace / "sent.jsonl").read_text()
    assert key not in logged + finished.stdout
    bodies = [json.loads(line)["body"] for line in logged.replace("[key]", key).splitlines()]
    assert bodies == provider.bodies
