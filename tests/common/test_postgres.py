"""What is particular to PostgreSQL: its URL, its outages, and the way to it from SQLite."""

import asyncio
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from babi_common.errors import InputError, StorageError, UnreachableError
from babi_common.events import ToolResult
from babi_common.runner import Runner
from babi_common.session import leases
from babi_common.session.memory import write_memory_file
from babi_common.session.store import open_store
from babi_common.settings import Settings
from babi_common.tools.definition import tool
from babi_gateway.cli import main
from tests.support.agent import Agent
from tests.support.postgres import Link, until
from tests.support.provider import Stream, call

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


@pytest.mark.parametrize(
    ("given_url", "url", "password"),
    [
        ("postgresql://me:p%40ss@db:5432/babi", "postgresql://me@db:5432/babi", "p@ss"),
        ("postgres://me@corp:a@b/c#d@[::1],b:1/x", "postgres://me%40corp@[::1],b:1/x", "a@b/c#d"),
        ("postgresql://db/x?password=p&user=me@corp", "postgresql://db/x?user=me@corp", "p"),
        (" postgresql:///x?host=/run\n", "postgresql:///x?host=/run", ""),
    ],
)
def test_the_password_is_kept_apart_from_the_url(given_url, url, password):
    settings = Settings(database_url=given_url)
    assert (settings.database_url, settings.keys.database) == (url, password)
    assert settings.replace(database_url="postgresql://other/x").keys.database == ""
    assert settings.replace(home=Path("/scratch")).database_url == ""


@given(st.text("@:/?#%=&[], a1", max_size=8), st.sampled_from(["postgresql://me:", "mysql://me:"]))
def test_no_password_shows_in_settings_or_in_their_error(signs, start):
    try:
        shown = repr(Settings(database_url=f"{start}SECRET{signs}SECRET@db/babi"))
    except InputError as error:
        shown = error.message
    assert "SECRET" not in shown


async def test_a_database_that_cannot_be_used_is_named_with_the_cause(settings, postgres_url):
    async with open_store(settings.replace(database_url=postgres_url)) as store:
        await store.database.write(("UPDATE format SET version=99", ()))
        with pytest.raises(InputError, match="NUL"):
            await store.info("a\0")
    url = URL(postgres_url)
    causes = {
        url: "newer Babi",
        url.with_password("a-wrong-one"): "password authentication failed",
        url.with_path("none"): "does not exist",
        url.with_port(1): "Connection refused",
    }
    for wrong, cause in causes.items():
        with pytest.raises(StorageError, match=cause) as raised:
            await open_store(settings.replace(database_url=str(wrong))).__aenter__()
        assert str(wrong.with_password(None)) in raised.value.message
        assert wrong.password not in raised.value.message


@pytest.fixture
async def link(postgres_url):
    async with Link(postgres_url) as link:
        yield link


async def test_a_turn_rides_out_a_lost_connection(settings, link, provider):
    def cut_briefly(_body):
        link.cut()
        link.restore()
        return "Done."

    provider.play(cut_briefly)
    async with Runner(settings.replace(database_url=link.url)) as runner:
        assert (await runner.run("Go.", session_id="s")).text == "Done."
        assert (await runner.store.info("s")).message_count == 2


async def test_what_finished_in_an_outage_is_stored_after_it(settings, link, provider, monkeypatch):
    @tool()
    async def pay() -> str:
        """Pays."""
        link.cut()
        return "Paid."

    async def is_free():
        return not await runner.store.leases.live(["s"])

    monkeypatch.setattr("babi_common.session.postgres.PATIENCE_SECONDS", 0.05)
    provider.play(call("pay"), "Done.")
    async with Runner(settings.replace(database_url=link.url), tools=[pay]) as runner:
        failed = (await Agent(runner).turn(session_id="s")).outcome
        assert (failed.code, "Cannot use the database" in failed.message) == ("storage", True)
        link.restore()
        await until(is_free)
        session = await runner.store.load("s")
        assert (session.messages[-1].content, session.turns[0].ending.code) == ("Paid.", "storage")
        again = await Agent(runner).turn("", session_id="s", retry=True)
    assert (again.outcome.text, again.of(ToolResult)) == ("Done.", [])
    assert provider.requests[-1]["messages"][-1]["content"] == "Paid."


async def test_a_turn_stops_before_others_may_take_it_from_a_silent_database(
    settings, link, provider, monkeypatch
):
    def fall_silent(_body):
        link.silence()
        return Stream([], "stall")

    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.8)
    provider.play(fall_silent)
    async with Runner(settings.replace(database_url=link.url)) as runner:
        running = await runner.start("Go.", session_id="s")
        stopped = asyncio.Event()
        runner.store.leases.held["s"].on_lost = lambda: (running.interrupt(), stopped.set())
        await asyncio.wait_for(stopped.wait(), 30)
        link.restore()
        assert "does not answer" in (await running.outcome()).message


async def test_a_store_closes_in_an_outage_while_it_retries_a_release(settings, link, monkeypatch):
    async def fail_once_cancelled(*_statements):
        writing.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        monkeypatch.setattr(store.database, "write", write)
        raise UnreachableError("It does not answer.")

    monkeypatch.setattr("babi_common.session.postgres.PATIENCE_SECONDS", -1)
    store = await open_store(settings.replace(database_url=link.url)).__aenter__()
    writing, write = asyncio.Event(), store.database.write
    async with store.lease("s"):
        link.cut()
    monkeypatch.setattr(store.database, "write", fail_once_cancelled)
    await writing.wait()
    closing = asyncio.create_task(store.__aexit__())
    assert closing in (await asyncio.wait([closing], timeout=30))[0]


async def test_a_call_to_a_silent_database_ends(settings, link, monkeypatch):
    async with open_store(settings.replace(database_url=link.url)) as store:
        monkeypatch.setattr("babi_common.session.postgres.ANSWER_SECONDS", 0.05)
        monkeypatch.setattr("babi_common.session.postgres.PATIENCE_SECONDS", -1)
        link.silence()
        with pytest.raises(UnreachableError):
            await store.sessions()


def test_sqlites_data_is_copied_once_and_every_command_then_uses_it(
    settings, postgres_url, workspace, monkeypatch
):
    def babi(*arguments, status=0):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == status, result.output
        assert URL(postgres_url).password not in result.output
        return result.output

    settings.home.mkdir()
    shutil.copy(FORMAT_1 / "sessions.db", settings.home)
    write_memory_file(settings, "- 喝茶\n")
    monkeypatch.chdir(workspace)
    views = [("sessions", "export", "old"), ("flow", "--list", "--json"), ("memory",)]
    before = [babi(*view) for view in views]
    assert "Set `database_url`" in babi("migrate", status=2)

    (settings.home / "config.toml").write_text(f'database_url = "{postgres_url}"')
    assert json.loads(babi("sessions", "--json")) == []
    assert "Copied 1 session, 1 workflow run, 1 memory file" in babi("migrate")
    assert [babi(*view) for view in views] == before
    assert "1 session in postgresql://" in babi("doctor", "--offline", status=1)
    babi("sessions", "delete", "old")
    assert "Copied nothing" in babi("migrate")
    assert json.loads(babi("sessions", "--json")) == []
