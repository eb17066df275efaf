"""Todos, and plan mode from its start to the user's answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.events import Answer, ApprovalRequest, Todo, Todos
from babi_common.features.plans import plan_steps
from tests.support.definitions import answering, offered, system_prompt
from tests.support.provider import call

CHANGING = {"write_file", "edit_file", "update_memory", "todo_write"}


def submit():
    return call("submit_plan", summary="Small.", steps=["1. Write a.txt", "Check\nit"])


async def state(agent):
    return (await agent.runner.store.load("s")).state


async def test_an_approved_plan_becomes_the_todos_and_work_goes_on(agent, provider, workspace):
    done = [{"content": "Write a.txt", "status": "completed"}, {"content": "Check it"}]
    provider.play(
        call("write_file", file_path="early.txt", content="x"),
        submit(),
        [call("write_file", file_path="a.txt", content="x"), call("todo_write", todos=done)],
        "Done.",
    )
    events = await agent.turn(plan=True, approver=answering(Answer("once")), session_id="s")
    assert [result.state for result in events.results] == ["denied", *["success"] * 3]
    assert [path.name for path in workspace.iterdir()] == ["a.txt"]
    (request,) = events.of(ApprovalRequest)
    assert (request.kind, request.detail) == ("plan", "Small.\n\n1. Write a.txt\n2. Check it")
    assert [event.todos for event in events.of(Todos)] == [
        [Todo("Write a.txt"), Todo("Check it")],
        [Todo("Write a.txt", "completed"), Todo("Check it")],
    ]
    found = await state(agent)
    assert (found.planning, found.todos) == (
        False,
        events.of(Todos)[-1].todos,
    )
    planning, working = provider.requests[1:3]
    assert offered(planning) - offered(working) == {"submit_plan"}
    assert offered(working) - offered(planning) >= CHANGING
    assert "Plan mode" in system_prompt(planning)
    assert "Plan mode" not in system_prompt(working)


async def test_a_plan_can_be_rejected_and_then_edited(native_agent, provider):
    answers = Answer("no", "Too big."), Answer("once", edited=" "), Answer("once", edited="- Nap")
    provider.play(submit(), submit(), submit(), "Done.")
    events = await native_agent.turn(plan=True, approver=answering(*answers), session_id="s")
    rejected, emptied, edited = events.results
    assert (rejected.state, emptied.state, edited.state) == ("denied", "denied", "success")
    assert "Too big." in rejected.output
    assert "- Nap" in edited.output
    assert (await state(native_agent)).todos == [Todo("Nap")]


async def test_with_nobody_to_ask_the_session_stays_in_plan_mode(native_agent, provider):
    provider.play(submit(), "The plan.")
    events = await native_agent.turn(plan=True, session_id="s")
    assert "give the plan as your answer" in events.results[0].output
    assert (await state(native_agent)).todos == []
    await native_agent.turn(session_id="s")
    assert not offered(provider.requests[-1]) & CHANGING


async def test_bad_todos_leave_the_list_alone(native_agent, provider):
    lists = [[{"content": "a"}], [{"content": "b", "status": "maybe"}], [{"content": " "}]]
    provider.play([call("todo_write", todos=todos) for todos in lists], "Done.")
    events = await native_agent.turn(session_id="s")
    assert [result.state for result in events.results] == ["success", "error", "error"]
    assert (await state(native_agent)).todos == [Todo("a")]


@pytest.mark.parametrize(
    "text",
    [
        "A summary.\n\n1. Read\n2. Fix 3.5 things",
        "\ufeff# Plan\r\n* Read\r\n\r\n* Fix\r\n\t3.5 things\r\n",
        " 9) Read\n10) Fix 3.5 things\n11) ",
        "1、Read\nFix 3.5 things",
        "- [ ] Read\n- [ ] Fix 3.5 things",
        "Read\nFix 3.5 things",
    ],
)
def test_an_edited_plan_is_read_as_people_write_lists(text):
    assert plan_steps(text) == [Todo("Read"), Todo("Fix 3.5 things")]


@given(st.lists(st.from_regex(r"\w[\w.:]*( \S+)*", fullmatch=True), min_size=1, max_size=12))
def test_no_numbered_step_is_lost(steps):
    plan = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    assert [todo.content for todo in plan_steps(plan)] == steps
