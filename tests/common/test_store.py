"""The store's contract, on both databases, and what is particular to SQLite."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.errors import NotFoundError, SessionBusyError, StorageError
from babi_common.events import Todo, Usage
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.messages import Message
from babi_common.runner import Runner
from babi_common.session import database, leases
from babi_common.session.memory import merge
from babi_common.session.records import Ending, FlowRun, Note, StepResult, TurnRecord
from babi_common.session.store import open_store
from tests.support.postgres import until

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


@pytest.fixture
async def store(settings, database_url):
    async with open_store(settings.replace(database_url=database_url)) as opened:
        yield opened


@pytest.fixture
async def other(settings, database_url, store):
    """The same data, as another process has it."""
    async with open_store(settings.replace(database_url=database_url)) as opened:
        yield opened


@pytest.fixture
async def sqlite(settings):
    async with open_store(settings) as opened:
        yield opened


async def add(store, session_id, text="Hi.", parent_id=None):
    async with store.hold(session_id, Path("/shop"), parent_id) as session:
        session.messages.append(Message("user", text))


async def test_a_session_is_stored_with_its_state_and_its_turns(store, other):
    ending = Ending("step_limit", "Stopped.", 2.0, 3, Usage(10, 5))
    async with store.hold("s", Path("/shop")) as session:
        session.turns.append(TurnRecord(0, 1.0, "native", "m"))
        session.messages.append(Message("user", "你好\n\0there"))
        await session.save()
        assert (await other.load("s")).turns[0].ending is None
        session.state.todos = [Todo("Sell")]
        session.note({"type": "notice"})
        session.turns[0].ending = ending
    found = await other.load("s")
    assert [message.content for message in found.messages] == ["你好\n\0there"]
    assert (found.state.todos, found.turns[0].ending) == ([Todo("Sell")], ending)
    assert found.notes == [Note(0, 1, {"type": "notice"})]
    assert [(info.id, info.title) for info in await other.sessions()] == [("s", "你好 there")]
    assert await other.sessions(Path("/elsewhere")) == []


async def test_a_session_is_deleted_with_its_workers(store):
    for session_id, parent_id in [("s", None), ("w", "s"), ("ww", "w"), ("kept", None)]:
        await add(store, session_id, parent_id=parent_id)
    await store.delete("s")
    assert await store.database.read("SELECT session_id FROM messages") == [("kept",)]
    assert [await store.was_deleted(each) for each in ("s", "ww", "kept")] == [True, True, False]
    with pytest.raises(NotFoundError):
        await store.delete("s")


async def test_sessions_are_searched_and_paged(store, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1.5)  # A tie must not lose one between pages.
    for session_id, text in [("a", "Fix the ÉCLAIR"), ("b", "100% 绿茶"), ("C-1", "fix_it")]:
        await add(store, session_id, text)
    await add(store, "a", "Now the menu")
    expected = {"éclair MENU": ["a"], "%": ["b"], "茶": ["b"], "x_": ["C-1"], "c-1": ["C-1"]}
    for search, ids in (expected | {"role": [], "fix \0 tea\\": []}).items():
        assert [info.id for info in await store.sessions(search=search)] == ids, search
    first = await store.sessions(limit=2)
    rest = await store.sessions(after=(first[-1].updated, first[-1].id))
    assert sorted(info.id for info in first + rest) == ["C-1", "a", "b"]


async def test_no_change_to_the_memory_is_lost(store, other, settings):
    def adding(number):
        return (store, other)[number % 2].memory.update(settings, lambda old: f"{old}- {number}\n")

    await store.memory.replace(settings, "\ufeff- old\r\n- stale\r\n")
    base = await other.memory.read(settings)
    await store.memory.update(settings, lambda old: old.replace("- stale\n", ""))
    await asyncio.gather(*map(adding, range(6)))
    saved = await other.memory.save_edit(settings, base, "- mine\n- stale\n")
    assert saved == await store.memory.read(settings)
    assert sorted(saved.splitlines()) == [*(f"- {number}" for number in range(6)), "- mine"]


@given(*[st.lists(st.sampled_from(["", "a", "b", "c", "d"]), max_size=6)] * 3)
def test_a_merge_keeps_what_either_side_added(base, edited, current):
    texts = ("".join(f"{line}\n" for line in lines) for lines in (base, edited, current))
    merged = set(merge(*texts).splitlines())
    assert {*edited, *current} - set(base) <= merged <= {*edited, *current}


async def test_workflow_runs_are_listed_and_deleted_with_their_sessions(store, other):
    for number, run_id in enumerate(["first", "second"]):
        async with store.lease(run_id) as lease:
            run = FlowRun("f.yaml", "/shop", "tea", id=run_id, created=number)
            await store.save_flow_run(lease, run)
            await store.save_flow_step(lease, "step", StepResult("done", {"a": 1}))
        await add(store, f"{run_id}.step", parent_id=run_id)
    assert [run.id for run in await other.flow_runs()] == ["second", "first"]
    await other.delete_flow_run("second")
    assert [run.id for run in await store.flow_runs()] == ["first"]
    assert await store.flow_steps("first") == {"step": StepResult("done", {"a": 1})}
    assert await store.flow_steps("second") == {}
    assert await store.database.read("SELECT id FROM sessions") == [("first.step",)]


async def test_a_lease_admits_one_writer(store, other):
    await add(store, "s")
    async with store.lease("s"):
        for attempt in (add(store, "s"), add(other, "s"), other.delete("s")):
            with pytest.raises(SessionBusyError):
                await attempt
    await add(other, "s")


async def test_a_lease_is_renewed_until_its_holder_finds_it_taken(
    settings, database_url, other, monkeypatch
):
    async def expiry():
        return (await other.database.read("SELECT expires FROM leases"))[0][0]

    async def is_renewed():
        return await expiry() > first

    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    lost = asyncio.Event()
    async with (
        open_store(settings.replace(database_url=database_url)) as store,
        store.lease("s") as lease,
        asyncio.timeout(30),
    ):
        lease.on_lost, first = lost.set, await expiry()
        await until(is_renewed)
        assert not await other.leases.revoke("s", lease.token)
        await other.database.write(("UPDATE leases SET token='new', holder='x 1 y'", ()))
        await lost.wait()
    assert lease.lost.code == "lost"
    assert await other.database.read("SELECT token FROM leases") == [("new",)]


async def test_a_workers_lease_expires_no_later_than_its_parents(store):
    async with store.lease("s"):
        await store.database.write(("UPDATE leases SET expires=expires-2", ()))
        async with store.hold("w", Path("/shop"), "s"):
            assert len(await store.database.read("SELECT DISTINCT expires FROM leases")) == 1


async def test_a_holder_that_lost_its_lease_cannot_write(store, other):
    await add(store, "s")
    held = store.hold("s", Path("/shop"))
    session = await held.__aenter__()
    await other.database.write(("UPDATE leases SET expires=0", ()))
    async with other.hold("s", Path("/shop")) as theirs:
        session.messages.append(Message("user", "Late."))
        with pytest.raises(StorageError, match="taken over"):
            await held.__aexit__(None, None, None)
        theirs.messages.append(Message("user", "New."))
    assert [m.content for m in (await store.load("s")).messages] == ["Hi.", "New."]


async def test_the_lease_of_a_dead_process_is_taken_at_once(sqlite):
    program = """if True:
        import asyncio, os
        from babi_common.session.store import open_store
        from babi_common.settings import load_settings
        async def die():
            async with open_store(load_settings()) as store, store.lease("s"):
                os._exit(0)
        asyncio.run(die())"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert await sqlite.database.read("SELECT id FROM leases") == [("s",)]
    await add(sqlite, "s")


async def test_another_connections_lock_holds_up_only_the_write(settings, sqlite):
    with closing(sqlite3.connect(settings.home / "sessions.db", isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(add(sqlite, "s"))
        await asyncio.sleep(0.05)  # It would never return if the write blocked the loop.
        assert not writing.done()
    await writing
    assert (await sqlite.info("s")).message_count == 1


async def test_a_failed_save_loses_nothing_when_it_is_tried_again(settings, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.01)
    async with open_store(settings) as store:
        async with store.hold("s", Path("/shop")) as session:
            with closing(sqlite3.connect(settings.home / "sessions.db")) as blocker:
                blocker.execute("BEGIN IMMEDIATE")
                session.messages.append(Message("user", "One."))
                with pytest.raises(StorageError, match="locked"):
                    await session.save()
            session.messages.append(Message("assistant", "Two."))
        assert [m.content for m in (await store.load("s")).messages] == ["One.", "Two."]


async def test_a_newer_or_damaged_database_is_refused_and_left_alone(settings):
    settings.home.mkdir()
    path = settings.home / "sessions.db"
    sqlite3.connect(path).execute("PRAGMA user_version=99").connection.close()
    with pytest.raises(StorageError, match="newer Babi"):
        await open_store(settings).__aenter__()
    path.write_text("notes" * 100)
    with pytest.raises(StorageError, match="not a database"):
        await open_store(settings).__aenter__()
    assert path.read_text() == "notes" * 100


@pytest.fixture
def format_1(settings):
    """A database that the first release wrote, and its lock files."""
    (settings.home / "locks").mkdir(parents=True)
    for lock in ("locks/old", "sessions.lock"):
        (settings.home / lock).touch()
    shutil.copy(FORMAT_1 / "sessions.db", settings.home)


async def test_a_session_of_format_1_opens_complete_and_continues(format_1, settings, provider):
    exported = json.loads((FORMAT_1 / "session.json").read_text())
    provider.play("Still tea.")
    async with Runner(settings) as runner:
        session = await runner.store.load("old")
        written = msgspec.json.encode(session.messages).replace(b',"cache_write_tokens":0', b"")
        assert json.loads(written) == exported["messages"]
        assert json.loads(msgspec.json.encode(session.state)) == exported["state"]
        assert len(await runner.store.sessions(search=session.messages[0].content)) == 1
        assert (await runner.run("And now?", session_id="old")).text == "Still tea."
        (turn,) = (await runner.store.load("old")).turns
    assert (turn.first_message, turn.ending.code) == (len(exported["messages"]), "done")
    assert provider.requests[0]["messages"][2]["reasoning_content"] == "Let me see"
    assert [path.name for path in settings.home.iterdir()] == ["sessions.db"]


async def test_a_workflow_run_of_format_1_resumes(format_1, settings, provider, workspace):
    path = workspace / "flow.yaml"
    path.write_text(
        'steps:\n  first: {prompt: "One {{ input }}"}\n'
        '  second: {prompt: "Two {{ first }}", needs: first}\n'
    )
    provider.play("Dos.")
    async with Runner(settings) as runner:
        run = await runner.store.flow_run("old-run")
        assert await runner.store.flow_runs(Path(run.workspace)) == [run]
        run.path, run.workspace = str(path), str(workspace)
        async with runner.store.lease(run.id) as lease:
            await runner.store.save_flow_run(lease, run)
        assert (await run_flow(runner, load_flow(path), None, run_id=run.id)).text == "Dos."
        assert (await runner.store.flow_run(run.id)).ending.code == "done"
    assert [body["messages"][-1]["content"] for body in provider.requests] == ["Two Uno."]
