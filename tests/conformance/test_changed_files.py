"""A write never erases a change that the model has not seen."""

import os

import pytest

from babi_common.events import Answer, ApprovalRequest
from babi_common.runner import Runner
from babi_common.settings import Keys, Rule
from tests.support.agent import Agent
from tests.support.definitions import answering
from tests.support.provider import call


def read(**page):
    return call("read_file", file_path="a.py", **page)


def write(content="mine\n"):
    return call("write_file", file_path="./a.py", content=content)


def edit(old="one", new="1"):
    return call("edit_file", file_path="a.py", old_text=old, new_text=new)


def run(command):
    return call("shell_command", command=command)


@pytest.fixture
def file(workspace):
    (workspace / "a.py").write_text("one\ntwo\n")
    return workspace / "a.py"


async def test_a_change_since_an_earlier_process_is_kept(agent, provider, settings, file):
    provider.play(read(), "Done.")
    await agent.turn(session_id="s")
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    file.write_text("one\nTWO\n")
    os.utime(file, ns=times)
    async with Runner(settings) as runner:
        provider.play(write(), write(), read(), write("one\nTWO\nmine\n"), "Done.")
        events = await Agent(runner).turn(session_id="s")
    assert [result.state for result in events.results] == ["error", "error", "success", "success"]
    assert "a.py has changed since you last saw it" in events.results[0].output
    assert file.read_text() == "one\nTWO\nmine\n"


USER, RESAVE, DELETE = "one\ntwo\nthe user's\n", "one\ntwo\n", None
STORIES = {
    "an edit after the change": ([read(), USER, edit()], False),
    "a change after an edit": ([edit(), USER], False),
    "a change after a write": ([write("one\n"), USER], False),
    "a read by a command": ([run("ls && sed -n '1p;2p' a.py | head"), USER], False),
    "a part read again": ([read(), USER, read(limit=2)], False),
    "the end read again": ([read(), USER, read(offset=2)], False),
    "a file that was missing": ([DELETE, read(), USER], False),
    "a command after the change": ([read(), USER, run("echo 3 >> a.py")], False),
    "a change during a command": ([read(), run("f=a; echo 3 >> $f.py")], False),
    "a long change in a folder": ([read(), run("cd .; f=a; seq 999 > $f.py")], False),
    "its own long change": ([read(), run("seq 999 > a.py")], True),
    "all pages read again": ([read(), USER, read(limit=2), read(offset=3)], True),
    "a save with no change": ([read(), RESAVE], True),
    "its own change after cat": ([run("cat a.py"), run("echo 3 >> a.py")], True),
    "a deleted file": ([read(), DELETE], True),
    "its own edits": ([read(), edit(), edit("two", "2"), write("3\n")], True),
    "its own command": ([read(), run("echo 3 >> a.py; false")], True),
    "its own command on a glob": ([read(), run("sed -i s/one/1/ *.py")], True),
    "its own formatter": ([read(), run("f=a; echo >> $f.py")], True),
    "a file that it made": ([DELETE, read(), run("echo 3 > a.py")], True),
}


@pytest.mark.parametrize("story", STORIES)
async def test_when_a_write_is_allowed(native_agent, provider, file, story):
    steps, is_allowed = STORIES[story]
    pending = [*steps, write()]

    def play(_):
        while pending and not isinstance(pending[0], dict):
            file.unlink() if (text := pending.pop(0)) is DELETE else file.write_text(text)
        return pending.pop(0) if pending else "Done."

    provider.play(play)
    events = await native_agent.turn(settings={"sandbox": "off"})
    assert ("Not written" not in events.results[-1].output) == is_allowed
    assert (file.read_text() == "mine\n") == is_allowed


async def test_a_write_made_before_its_read_was_seen_is_refused(native_agent, provider, file):
    provider.play([read(), write("one\n")], "Done.", [read(), write()], write(), "Done.")
    first = await native_agent.turn(session_id="s")
    file.write_text(USER)
    second = await native_agent.turn(session_id="s")
    states = [result.state for result in first.results + second.results]
    assert states == ["success"] * 3 + ["error", "success"]


@pytest.mark.parametrize("size", [50_000, 2**20])
async def test_a_change_past_the_first_page_counts(native_agent, provider, file, size):
    file.write_text("x\n" * size + "one\n")
    provider.play(read(), edit(), "Done.", write(), "Done.")
    assert "changed" not in (await native_agent.turn(session_id="s")).results[1].output
    file.write_text("x\n" * size + "two\n")
    assert (await native_agent.turn(session_id="s")).results[0].state == "error"


async def test_a_command_says_what_it_changed(native_agent, provider, file):
    provider.play(read(), run("echo ran; sed -i s/one/1/ a.py"), "Done.")
    result = (await native_agent.turn(settings={"sandbox": "off"})).results[1]
    assert result.output == "ran\n[a.py changed.]\n@@ -1,2 +1,2 @@\n-one\n+1\n two"


async def test_an_edits_approval_has_its_diff(agent, provider, file):
    key = "sk-0123456789"
    file.write_text(f"one\n{key}\n")
    provider.play(edit("missing"), edit(), write(), "Done.")
    settings = {"permissions": (Rule("ask", "*"),), "keys": Keys(openai=key)}
    events = await agent.turn(settings=settings, approver=answering(Answer("once"), Answer("no")))
    edited, written = (request.diff for request in events.of(ApprovalRequest))
    assert edited == "--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n-one\n+1\n [key]\n"
    assert edited == events.results[1].display["diff"]
    assert written.endswith("-1\n-[key]\n+mine\n")
    assert [result.state for result in events.results] == ["error", "success", "denied"]


async def test_what_is_saved_during_an_approval_is_kept(native_agent, provider, file):
    async def save_and_approve(request):
        file.write_text(USER)
        return Answer("once")

    provider.play(write(), "Done.")
    rules = {"permissions": (Rule("ask", "write_file"),)}
    await native_agent.turn(settings=rules, approver=save_and_approve)
    assert file.read_text() == USER


async def test_an_attached_file_counts_as_read(native_agent, provider, workspace):
    (path := workspace / "attached.txt").write_text("old\n")

    def user_saves(_):
        path.write_text("old\nthe user's line\n")
        return call("write_file", file_path=path.name, content="new\n")

    provider.play(user_saves, "Done.")
    assert (await native_agent.turn(attachments=[path])).results[0].state == "error"
    assert "the user's line" in path.read_text()
