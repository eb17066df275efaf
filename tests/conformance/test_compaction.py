"""What a session holds as current outlasts the messages that brought it."""

import pytest

from babi_common.attachments import Attachment
from babi_common.errors import BabiError
from babi_common.events import Answer
from babi_common.features import prompt
from babi_common.session.records import SessionState, Window
from tests.support.definitions import answering
from tests.support.provider import Failure, call
from tests.support.terminal import said
from tests.support.workspace import lay_out

SKILL = ".agents/skills/tidy/SKILL.md"
HELD = {
    "skills": "Sort every import.",
    "instructions": "Tabs in lib.",
    "plan": "As I rewrote it.",
    "todos": "[in_progress] Second step",
    "files": "lib/a.py",
    "latest_date": "2099-01-01",
    "attachments": "spec.txt",
    "jobs": "Job 1: sleep 300",
}


def answers(body):
    return "Done." if "tools" in body else "GIST"


@pytest.fixture(autouse=True)
def skill(workspace):
    lay_out(workspace, {SKILL: "---\ndescription: Tidies\n---\nSort every import."})


def test_each_part_of_the_state_is_told_again_or_needs_no_telling():
    in_system_prompt, not_for_the_model = {"planning", "date"}, {"grants", "started", "context_use"}
    known = HELD.keys() | in_system_prompt | not_for_the_model | {"window"}
    assert set(SessionState.__struct_fields__) <= known


@pytest.mark.parametrize("how", ["summary", "window", "failed summary", "by hand"])
async def test_all_of_it_survives(native_agent, provider, workspace, monkeypatch, how):
    lay_out(workspace, {"lib/AGENTS.md": "Tabs in lib.", "lib/a.py": "a = 1"})
    provider.play(
        call("submit_plan", steps=["First step"]),
        call("use_skill", skill_name="tidy"),
        call("read_file", file_path="lib/a.py"),
        call("todo_write", todos=[{"content": "Second step", "status": "in_progress"}]),
        "Done.",
    )
    approver = answering(Answer("once", edited="As I rewrote it.\n1. First step"))
    attached = [Attachment("spec.txt", b"The spec.")]
    await native_agent.turn(session_id="s", plan=True, approver=approver, attachments=attached)
    held = {name: text for name, text in HELD.items() if name != "jobs" or how == "by hand"}
    job = call("shell_command", command="sleep 300", background=True)  # It takes a second.
    provider.play(*([job] if "jobs" in held else []), "x" * 30_000)
    monkeypatch.setattr(prompt, "today", lambda: "2099-01-01")
    await native_agent.turn(session_id="s", settings={"sandbox": "off"})

    fails = how == "failed summary"
    provider.play(lambda body: Failure(400) if fails and "tools" not in body else answers(body))
    settings = {"history": "window" if how == "window" else "summary", "context_tokens": 10_000}
    if how == "by hand":
        await native_agent.runner.compact("s")
        settings = {}
    for _ in range(2):
        await native_agent.turn("Next.", session_id="s", settings=settings)
        request = provider.requests[-1]
        assert said(request, "tool") == []
        assert [name for name, text in held.items() if text not in said(request)[0]] == []


async def test_a_skill_is_sent_once_and_the_cache_keeps_hitting(agent, provider, workspace):
    (workspace / SKILL).write_text("---\ndescription: Tidies\n---\n" + "Sort it. " * 1000)
    turns = [["x" * 20_000], [call("use_skill", skill_name="tidy"), "y" * 20_000], ["Done."]]
    turns.append([call("todo_write", todos=[{"content": "New"}]), "Done."])
    settings = {"history": "window", "context_tokens": 11_000}
    for replies in [*turns, ["Done."]]:
        provider.play(*replies)
        await agent.turn(session_id="s", settings=settings)
    assert {str(request).count("Sort it.") for request in provider.requests[2:]} == {1000}
    earlier, later = provider.requests[3]["messages"], provider.requests[-1]["messages"]
    assert later[: len(earlier)] == earlier


async def test_a_session_that_was_compacted_before_gets_it_too(native_agent, provider, workspace):
    provider.play(call("use_skill", skill_name="tidy"), "Done.")
    await native_agent.turn(session_id="s")
    async with native_agent.runner.store.hold("s", workspace) as session:
        session.state.window = Window(4, "GIST")
    await native_agent.turn(session_id="s")
    assert HELD["skills"] in said(provider.requests[-1])[0]


async def test_compacting_by_hand_frees_the_context_or_changes_nothing(native_agent, provider):
    runner = native_agent.runner
    provider.play("x" * 30_000, Failure(401), answers)
    await native_agent.turn(session_id="s")
    before = (await runner.store.load("s")).state
    with pytest.raises(BabiError, match="401"):
        await runner.compact("s")
    assert (await runner.store.load("s")).state == before
    assert (await runner.compact("s")).tokens < before.context_use.tokens - 9000
    await native_agent.turn("Next.", session_id="s")
    note, *rest = (message["content"] for message in provider.requests[-1]["messages"][1:])
    assert (note.endswith("GIST"), rest) == (True, ["Next."])
