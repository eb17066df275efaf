"""Two gateways on one store, on each database."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from babi_common.runner import Runner
from babi_common.session import leases
from babi_common.settings import Rule
from babi_gateway.http import polling
from tests.support.gateway import gateway_for, text_of
from tests.support.postgres import Link
from tests.support.provider import Stream, call, chunk

STALL = Stream([chunk({"content": "Half"})], "stall")


@pytest.fixture(autouse=True)
def quick_polls_and_no_renewals(monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3600)
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.01)


@pytest.fixture
def settings(settings):
    return settings.replace(permissions=(Rule("ask", "write_file"),))


@asynccontextmanager
async def started(settings, database_url):
    async with (
        Runner(settings.replace(database_url=database_url)) as runner,
        gateway_for(runner) as gateway,
    ):
        gateway.runner = runner
        yield gateway


@pytest.fixture
async def pair(settings, database_url):
    async with started(settings, database_url) as one, started(settings, database_url) as other:
        yield one, other


def kinds(events):
    return [event["type"] for event in events if event["type"] != "session"]


async def stall_its_holder(gateway):
    """To other gateways, a holder whose lease has run out is as good as dead."""
    await gateway.runner.store.database.write(("UPDATE leases SET expires=0", ()))


async def test_a_stream_moves_to_another_gateway_which_stores_nothing_until_then(pair, provider):
    one, other = pair
    go_on = asyncio.Event()
    provider.play(Stream([chunk({"content": "one"}), go_on, chunk({"content": " two"}, "stop")]))
    first = await one.stream(message="Go.")
    await first.until("token")
    assert await other.runner.store.database.read("SELECT 1 FROM events") == []
    assert (await other.get("/api/sessions"))["sessions"][0]["running"]
    moved = await other.follow(first.path, first.last_id)
    whole = await other.follow(first.path)
    assert text_of(await whole.until("token")) == "one"
    go_on.set()
    rest = await moved.until()
    assert (text_of(rest), kinds(rest)[-1]) == (" two", "done")
    again = await other.stream(message="Go.", headers={"Last-Event-ID": first.last_id})
    assert await again.until() == rest == await first.until()
    assert (await other.follow(first.path, moved.last_id)).response.status == 204


async def test_only_one_runs_a_turn_and_either_stops_and_retries_it(pair, provider):
    provider.play(STALL, "Back.")
    tries = await asyncio.gather(*(g.stream(message="Go.", session_id="s") for g in pair))
    statuses = [each.response.status for each in tries]
    assert sorted(statuses) == [200, 409]
    turn, other = tries[statuses.index(200)], pair[statuses.index(409)]
    await turn.until("token")
    assert await other.call("POST", f"{turn.path}/interrupt") == (200, {"interrupted": True})
    again = await (await other.stream(f"{turn.path}/retry")).until()
    assert (await turn.until())[-1]["code"] == "interrupted"
    assert (again[0]["prompt"], again[-1]["text"]) == ("", "Back.")
    assert provider.requests[1]["messages"] == provider.requests[0]["messages"]
    assert (await other.call("POST", f"{turn.path}/retry"))[1]["code"] == "nothing_to_retry"


async def test_the_first_of_two_answers_counts(pair, provider, workspace):
    provider.play(call("write_file", file_path="a", content="x"), "Done.")
    turn = await pair[0].stream(message="Write.")
    request = (await turn.until("approval_request"))[-1]
    assert (await pair[1].get(turn.path))["turn"]["approvals"] == [request]
    path = f"{turn.path}/approvals/{request['id']}"
    answers = [pair[1].call("POST", path, {"decision": each}) for each in ("once", "no")]
    statuses = [status for status, _ in await asyncio.gather(*answers)]
    assert sorted(statuses) == [200, 404]
    await turn.until("done")
    assert (workspace / "a").exists() == (statuses[0] == 200)


async def test_a_follower_sees_turns_from_any_gateway_or_program_and_the_end(pair, provider):
    one, other = pair
    provider.play("First.", STALL, "Third.")
    await one.call("POST", "/api/chat/send", {"message": "1", "session_id": "s"})
    follower = await other.follow_session("/api/sessions/s")
    assert kinds(await follower.until("done")) == ["turn", "turn_start", "token", "step", "done"]
    turn = await one.stream(message="2", session_id="s")
    assert text_of(await follower.until("token")) == "Half"
    dropped_at = follower.last_id
    await one.call("POST", f"{turn.path}/interrupt")
    assert kinds(await follower.until("error")) == ["error"]
    await one.runner.run("3", session_id="s")
    third = await follower.until("done")
    assert (kinds(third).count("turn"), text_of(third)) == (1, "Third.")
    back = await (await one.follow_session(turn.path, dropped_at)).until("done")
    assert [event["number"] for event in back if event["type"] == "turn"] == [2, 3]

    await one.call("PUT", f"{turn.path}/plan", {"planning": True})
    while not (await follower.until("session"))[-1]["planning"]:
        pass
    await one.call("DELETE", turn.path)
    assert kinds(await follower.until()) == ["deleted"]
    late = {"message": "4", "session_id": "s"}
    assert (await other.call("POST", "/api/chat/send", late))[0] == 410
    assert (await other.call("POST", "/api/chat/send", late | {"reuse_id": True}))[0] == 200


async def test_watchers_are_told_of_a_lost_turn_and_its_holder_writes_no_more(pair, provider):
    one, other = pair
    wakes = asyncio.Event()
    late = Stream([chunk({"content": "Too"}), wakes, chunk({"content": " late."}, "stop")])
    provider.play(call("glob_files", pattern="*"), late, "Taken over.")
    turn = await one.stream(message="Go.")
    await turn.until("token")
    watcher = await other.follow(turn.path, turn.last_id)
    follower = await other.follow_session(turn.path)
    await follower.until("token")
    await stall_its_holder(other)
    assert [event["code"] for event in await watcher.until()] == ["lost"]
    assert (await other.follow(turn.path, watcher.last_id)).response.status == 204
    await follower.until("turn")
    *finished, lost = await follower.until("error")
    assert kinds(finished) == ["turn_start", "step", "tool_call", "tool_result"]
    assert (lost["code"], lost["usage"]["input_tokens"]) == ("lost", 10)

    await (await other.stream(f"{turn.path}/retry")).until("done")
    wakes.set()
    assert (await turn.until())[-1]["code"] == "lost"
    messages = (await one.get(turn.path))["messages"]
    assert [message.get("content") for message in messages[3:]] == ["Taken over."]


async def test_a_workflow_is_read_approved_and_deleted_elsewhere(pair, provider, workspace):
    one, other = pair
    (workspace / "flow.yaml").write_text(
        "steps:\n"
        "  first: {prompt: 'Begin {{ input }}'}\n"
        "  never: {needs: first, when: false, prompt: Never.}\n"
        "  second: {needs: first, approval: true, prompt: 'Finish {{ first }}'}\n"
    )
    provider.play("one", "two")
    run = await one.stream("/api/flows/stream", file="flow.yaml", input="now", run_id="r")
    request = (await run.until("approval_request"))[-1]
    await other.call("PUT", f"{run.path}/approvals/{request['id']}/draft", {"edited": "Mine"})
    await other.call("POST", f"{run.path}/interrupt")
    view = await other.get("/api/flows/runs/r")
    assert [(s["name"], s["needs"], s["status"]["state"], s["output"]) for s in view["steps"]] == [
        ("first", [], "done", "one"),
        ("never", ["first"], "skipped", None),
        ("second", ["first"], "interrupted", None),
    ]
    (session_id,) = view["steps"][0]["status"]["sessions"]
    assert (await other.get(f"/api/sessions/{session_id}"))["title"] == "Begin now"

    run = await other.stream("/api/flows/stream", run_id="r")
    request = (await run.until("approval_request"))[-1]
    view = await one.get("/api/flows/runs/r")
    assert (view["approvals"], view["drafts"][request["id"]]) == ([request], "Mine")
    path = f"{run.path}/approvals/{request['id']}"
    assert (await one.call("POST", path, {"decision": "once", "edited": " "}))[0] == 400
    await one.call("POST", path, {"decision": "once", "edited": "Mine"})
    assert (await (await one.follow(run.path)).until())[-1]["text"] == "two"
    view = await one.get("/api/flows/runs/r")
    assert (view["steps"][2]["status"]["answer"]["edited"], view["drafts"]) == ("Mine", {})
    (listed,) = (await one.get("/api/flows/runs"))["runs"]
    assert (listed["ending"]["code"], listed["running"]) == ("done", False)
    assert (await one.call("DELETE", "/api/flows/runs/r"))[0] == 200
    assert (await other.stream("/api/flows/stream", run_id="r")).response.status == 410


@pytest.mark.parametrize("code", ["interrupted", "lost"])
async def test_a_comparison_is_found_followed_and_ended_elsewhere(pair, provider, code):
    one, other = pair
    provider.play(STALL)
    race = await one.stream("/api/compare", message="Go.", backends=["native"])
    race.response.close()
    (listed,) = (await other.get("/api/comparisons"))["comparisons"]
    assert (listed["prompt"], listed["running"]) == ("Go.", True)
    watcher = await other.follow(race.path)
    before = await watcher.until("token")
    if code == "lost":
        await stall_its_holder(other)
    else:
        await other.call("POST", f"{race.path}/interrupt")
    last, *figures = await watcher.until()
    assert (last["backend"], last["code"]) == ("native", code)
    assert [each["usage"] for each in figures] == ([] if code == "lost" else [None])
    path = f"/api/comparisons/{listed['id']}"
    assert (await other.get(path))["endings"]["native"]["code"] == code
    assert await (await other.follow(race.path)).until() == [*before, last, *figures]
    assert (await other.call("DELETE", path))[0] == 200
    assert (await other.follow(race.path)).response.status == 404


async def test_a_gateway_without_its_database_says_so_and_recovers(
    settings, postgres_url, provider, monkeypatch
):
    monkeypatch.setattr("babi_common.session.postgres.PATIENCE_SECONDS", 0.05)
    provider.play(call("write_file", file_path="a", content="x"), "Done.")
    async with (
        Link(postgres_url) as link,
        started(settings, postgres_url) as one,
        started(settings, link.url) as other,
    ):
        turn = await one.stream(message="Write.")
        watcher = await other.follow(turn.path)
        request = (await watcher.until("approval_request"))[-1]
        answer = "POST", f"{turn.path}/approvals/{request['id']}", {"decision": "once"}
        link.cut()
        assert [(e["type"], e["code"]) for e in await watcher.until()] == [
            ("disconnected", "storage")
        ]
        for refused in (answer, ("POST", "/api/chat/send", {"message": "Go."})):
            status, error = await other.call(*refused)
            assert (status, "Cannot use the database" in error["message"]) == (503, True)
        link.restore()
        assert (await other.call(*answer))[0] == 200
        assert (await (await other.follow(turn.path, watcher.last_id)).until())[-1][
            "text"
        ] == "Done."
