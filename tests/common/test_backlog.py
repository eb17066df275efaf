import asyncio

import pytest

from babi_common.agent import backlog
from babi_common.events import Token
from babi_common.provider.codec import Reply


async def reader_of(arrived):
    reader = asyncio.create_task(arrived.get())
    await asyncio.sleep(0)
    return reader


@pytest.fixture
async def overloaded(monkeypatch):
    """A backlog whose reader has woken late too often. Until then, each delta came alone."""
    monkeypatch.setattr(backlog, "LATE_SECONDS", -1)
    monkeypatch.setattr(backlog, "BEHIND_SECONDS", -1)
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 60)
    arrived = backlog.Backlog()
    for _ in range(backlog.MAX_LATE_WAKES):
        reader = await reader_of(arrived)
        arrived.put(Token("x"))
        assert await reader == Token("x")
    return arrived


@pytest.mark.parametrize("end", [Reply("ab"), ValueError("cut")])
async def test_under_load_deltas_collect_but_the_end_does_not_wait(overloaded, end):
    reader = await reader_of(overloaded)
    for text in "ab":
        overloaded.put(Token(text))
        await asyncio.sleep(0.01)
    overloaded.put(end)
    assert (await reader, await overloaded.get()) == (Token("ab"), end)


async def test_deltas_come_alone_again_when_the_load_has_gone(overloaded, monkeypatch):
    monkeypatch.setattr(backlog, "LATE_SECONDS", 60)
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 0)
    overloaded.put(Token("a"))
    assert await overloaded.get() == Token("a")
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 60)
    reader = await reader_of(overloaded)
    overloaded.put(Token("b"))
    assert await asyncio.wait_for(reader, 10) == Token("b")
