"""What the agent remembers of a workspace."""

import asyncio

import pytest

from babi_common.events import Notice
from babi_common.features.memory import MAX_IN_PROMPT
from babi_common.session.memory import memory_path, write_memory_file
from babi_common.settings import Keys
from babi_common.userfiles import read_text
from tests.support.definitions import system_prompt, write
from tests.support.provider import call


async def test_a_note_reaches_later_sessions_of_that_workspace(agent, provider, tmp_path):
    provider.play(call("update_memory", text="测试 run with make check"), "Done.")
    await agent.turn()
    await agent.turn()
    assert "- 测试 run with make check" in system_prompt(provider.requests[-1])
    (other := tmp_path / "other/workspace").mkdir(parents=True)
    await agent.turn(settings={"workspace": other})
    assert "make check" not in system_prompt(provider.requests[-1])


@pytest.mark.parametrize(
    ("arguments", "state", "after"),
    [
        ({"text": "one"}, "success", "- one\n- two\n"),
        ({"text": "2", "old_text": "two"}, "success", "- one\n- 2\n"),
        ({"text": "- 2", "old_text": "two"}, "success", "- one\n- 2\n"),
        ({"text": "", "old_text": "one"}, "success", "- two\n"),
        ({"text": "sk-12345678"}, "success", "- one\n- two\n- [key]\n"),
        ({"text": "x", "old_text": "o"}, "error", None),
        ({"text": "x", "old_text": "three"}, "error", None),
        ({"text": "x" * MAX_IN_PROMPT}, "error", None),
        ({"text": "a\0b"}, "error", None),
    ],
)
async def test_notes_are_added_replaced_and_forgotten(
    native_agent, provider, settings, arguments, state, after
):
    write(memory_path(settings), "\ufeff- one\r\n- two\r\n")
    provider.play(call("update_memory", **arguments), "Done.")
    events = await native_agent.turn(settings={"keys": Keys(github="sk-12345678")})
    assert events.results[0].state == state
    assert read_text(memory_path(settings)) == (after or "- one\n- two\n")


async def test_sessions_that_save_together_lose_nothing(native_agent, provider, settings):
    def save(body):
        last = body["messages"][-1]
        return call("update_memory", text=last["content"]) if last["role"] == "user" else "Done."

    provider.play(save)
    await asyncio.gather(*(native_agent.turn(f"n{number}") for number in range(8)))
    assert sorted(read_text(memory_path(settings)).splitlines()) == [
        f"- n{number}" for number in range(8)
    ]


async def test_a_long_memory_is_cut_in_the_prompt_alone(native_agent, provider, settings):
    write_memory_file(settings, "a" * MAX_IN_PROMPT + " tail-end forget-me")
    provider.play(call("update_memory", text="", old_text="forget-me"), "Done.")
    events = await native_agent.turn()
    assert "tail-end" not in system_prompt(provider.requests[0])
    assert "babi memory edit" in events.of(Notice)[0].message
    assert read_text(memory_path(settings)).endswith(" tail-end\n")


async def test_an_unreadable_memory_is_named_and_kept(native_agent, provider, settings):
    path = write(memory_path(settings), "记住".encode("gbk"))
    provider.play(call("update_memory", text="new"), "Done.")
    events = await native_agent.turn()
    assert "not UTF-8" in events.of(Notice)[0].message
    assert (events.results[0].state, path.read_bytes()) == ("error", "记住".encode("gbk"))
