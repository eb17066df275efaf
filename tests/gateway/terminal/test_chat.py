import signal

import pytest

from tests.support.agent import babi
from tests.support.provider import Failure, Stream, call, chunk
from tests.support.terminal import at_terminal, said

pytestmark = pytest.mark.usefixtures("configured")

READY = "Ctrl-D leaves"
ASKED = "[n]o:"


async def turn_ends(terminal):
    await terminal.expect(" tokens in")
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


async def test_a_plan_is_rejected_then_edited_and_keys_typed_ahead_answer_nothing(provider):
    provider.play(*[call("submit_plan", steps=["Read"]) for _ in range(2)], "End.")
    async with at_terminal("chat") as terminal:
        await terminal.answer(READY, "/plan Tidy up.\ry")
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
