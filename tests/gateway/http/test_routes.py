"""The routes in which no backend has a part of its own."""

import gc
import json
import os
import re

import pydantic
import pytest

from babi_common.backends import backend_names
from babi_common.messages import Message
from babi_common.session.channel import Channel
from babi_common.session.memory import memory_path
from babi_gateway.http import feed
from babi_gateway.http.routes import workspace as workspace_routes
from babi_gateway.http.routes.completions import CompletionRequest
from tests.support.gateway import save_run, text_of
from tests.support.provider import Stream, call, chunk

USER = {"role": "user", "content": "Hi."}


async def test_bad_requests_are_refused_with_their_cause(gateway, native_agent, workspace):
    (workspace / "bad.yaml").write_text("steps: {a: {prompt: x, needs: [b]}}")
    (workspace / "good.yaml").write_text("steps: {a: {prompt: x}}")
    (workspace / "asks.yaml").write_text("steps: {a: {prompt: '{{ input }}'}}")
    async with native_agent.runner.store.hold("theirs", workspace.parent) as session:
        session.messages.append(Message("user", "Hi."))
    send, v1, flows = "/api/chat/send", "/v1/chat/completions", "/api/flows/stream"
    ask = {"model": "native", "messages": [USER]}
    image = {"role": "user", "content": [{"type": "image_url", "image_url": "http://localhost/a"}]}
    schema = {"type": "json_schema", "json_schema": {"schema": {"type": 3}}}
    cases = [
        (send, {}, 400, "`message`: Field required"),
        (send, {"message": " "}, 400, "empty"),
        (send, {"message": "x", "sesion_id": "a"}, 400, "`sesion_id`"),
        (send, {"message": "x", "session_id": "../a"}, 400, "A session id is"),
        (send, {"message": "x", "session_id": "\ud800"}, 400, "session"),
        (send, {"message": "x", "backend": "langraph"}, 400, "Did you mean `langgraph`"),
        (send, {"message": "x", "session_id": "theirs"}, 400, "belongs to the workspace"),
        ("/api/sessions/none/retry", None, 404, "no session"),
        (flows, {}, 400, "Name a workflow"),
        ("/api/compare", {"message": ""}, 400, "empty"),
        ("/api/sessions/none/interrupt", None, 404, "no session"),
        ("/api/sessions/none/approvals/a", {"decision": "yes"}, 400, "'once', 'always' or 'no'"),
        (flows, {"file": "bad.yaml"}, 400, "there is no step `b`"),
        (flows, {"file": "asks.yaml"}, 400, "Give it as `input`"),
        (flows, {"file": "../flow.yaml"}, 403, "outside the workspace"),
        (flows, {"file": "good.yaml", "run_id": "a b"}, 400, "A session id is"),
        (v1, ask | {"model": "gpt-4"}, 404, "native, langgraph"),
        (
            v1,
            ask | {"tools": [{"type": "function"}], "tool_choice": "required"},
            400,
            "its own tools",
        ),
        (v1, ask | {"messages": [image]}, 400, "base64 `data:` URL"),
        (v1, ask | {"messages": [USER, {"role": "assistant", "content": "x"}]}, 400, "the user's"),
        (v1, ask | {"n": 2}, 400, "`n`"),
        (v1, ask | {"response_format": schema}, 400, "not a JSON Schema"),
    ]
    for path, body, expected, cause in cases:
        status, reply = await gateway.call("POST", path, body)
        error = reply["error"] if path == v1 else reply
        assert (status, cause in error["message"]) == (expected, True), (body, reply)


@pytest.mark.parametrize(
    ("data", "content_type", "cause"),
    [
        (b'{"message": "x"}', "application/x-www-form-urlencoded", "Content-Type"),
        (b'{"message": ', "application/json", "not JSON"),
        (b"[" * 100_000, "application/json", "body"),
    ],
    ids=["a form", "cut short", "too deep"],
)
async def test_a_body_that_is_not_json_is_refused(gateway, data, content_type, cause):
    sent = {"data": data, "headers": {"Content-Type": content_type}}
    status, reply = await gateway.call("POST", "/api/chat/send", **sent)
    assert (status, cause in reply["message"]) == (400, True)


async def test_openais_client_gets_typed_answers_and_stop_sequences(gateway, provider):
    class Tea(pydantic.BaseModel):
        name: str

    provider.play("not JSON", '{"name": "oolong"}', "one\ntwo END three")
    async with gateway.openai() as api:
        ask = {"model": "native", "messages": [USER]}
        typed = await api.chat.completions.parse(**ask, response_format=Tea)
        cut = await api.chat.completions.create(**ask, stop=["three", " END"])
    assert typed.choices[0].message.parsed == Tea(name="oolong")
    assert cut.choices[0].message.content == "one\ntwo"


async def test_sessions_are_listed_counted_and_deleted_with_their_events(gateway, provider):
    provider.play("Hello.")
    turn = await gateway.stream(message="Hi.", session_id="a")
    await turn.until()
    (listed,) = (await gateway.get("/api/sessions"))["sessions"]
    assert (listed["id"], listed["title"], listed["running"]) == ("a", "Hi.", False)
    assert 'backend="native"' in await (await gateway.http.get("/metrics")).text()
    assert (await gateway.call("DELETE", turn.path))[0] == 200
    assert (await gateway.call("GET", turn.path))[0] == 404
    assert (await gateway.follow(turn.path)).response.status == 404


async def test_a_finished_stream_is_kept_for_a_time(gateway, native_agent, provider):
    provider.play("Hello.")
    old, new = [await gateway.stream(message="Hi.") for _ in range(2)]
    for turn in (old, new):
        await turn.until("turn_start")
        await turn.response.read()
    store = native_agent.runner.store
    await store.database.write(("UPDATE feeds SET ended=0 WHERE id=?", [old.last_id[:-2]]))
    await Channel(store).prune()
    assert text_of(await (await gateway.follow(new.path, new.last_id)).until()) == "Hello."
    tries = [(old, old.last_id), (old, new.last_id), (new, "7"), (new, f"{new.last_id}000")]
    statuses = [(await gateway.follow(turn.path, last)).response.status for turn, last in tries]
    assert statuses == [410, 410, 400, 400]


async def test_a_finished_completion_does_not_hold_its_request_in_memory(gateway, provider):
    provider.play("Hello.")
    async with gateway.openai() as api:
        for _ in range(3):
            await api.chat.completions.create(model="native", messages=[USER])
    gc.collect()
    assert sum(type(held) is CompletionRequest for held in gc.get_objects()) <= 1


async def test_half_a_character_in_a_request_loses_no_event(gateway, provider):
    provider.play(call("submit_plan", steps=["Boil"]), "Fine.")
    turn = await gateway.stream(message="Plan.", plan=True)
    request = (await turn.until("approval_request"))[-1]
    answer = {"decision": "once", "reason": "\ud83d", "edited": "1. Pour \ud83d"}
    await gateway.call("POST", f"{turn.path}/approvals/{request['id']}", answer)
    told, *_, last = await turn.until()
    assert (told["answer"]["edited"], last["type"]) == ("1. Pour \ufffd", "done")
    ask = {"model": "native", "messages": [USER], "reasoning_effort": "\ud83d"}
    assert (await gateway.call("POST", "/v1/chat/completions", ask))[0] == 200


async def test_a_wrong_method_is_told_the_right_one(gateway):
    response = await gateway.http.get("/api/chat/send")
    assert (response.status, response.headers["Allow"]) == (405, "POST")


async def test_an_event_is_one_line_however_a_client_splits_lines(gateway, provider):
    provider.play("茶\u2028\u2029\x85.")
    lines = (await (await gateway.stream(message="Hi.")).response.text()).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert text_of(events) == "茶\u2028\u2029\x85."


async def test_keep_alives_hold_a_quiet_stream_open(gateway, provider, monkeypatch):
    monkeypatch.setattr(feed, "KEEP_ALIVE_SECONDS", 0.01)
    provider.play(Stream([], "stall"))
    turn = await gateway.stream(message="Hi.")
    await turn.until("turn_start")
    assert await turn.response.content.readexactly(29) == b"\n" + b": keep-alive\n\n" * 2


async def test_a_stalled_reader_holds_up_neither_its_turn_nor_another_reader(gateway, provider):
    provider.play(Stream([chunk({"content": "x" * 50_000})] * 200 + [chunk({}, "stop")]))
    stalled = await gateway.stream(message="Hi.")
    other = await (await gateway.follow(stalled.path)).response.read()
    assert other.count(b'"type":"token"') == 200
    assert not stalled.response.content.is_eof()
    assert await stalled.response.read() == other


async def test_a_comparison_tags_every_event_and_leaves_the_workspace_alone(
    gateway, provider, workspace
):
    write = call("write_file", file_path="new.txt", content="x")
    provider.play(lambda body: "Made." if body["messages"][-1]["role"] == "tool" else write)
    events = await (await gateway.stream("/api/compare", message="Make it.")).until()
    assert {event["backend"] for event in events} == set(backend_names())
    for backend in backend_names():
        *own, done, figures = [event for event in events if event["backend"] == backend]
        assert text_of(own) == done["text"] == "Made."
        assert [change["path"] for change in figures["changes"]] == ["new.txt"]
    assert list(workspace.iterdir()) == []


async def test_a_stopped_comparison_ends_each_backends_events(gateway, provider):
    provider.play(Stream([chunk({"content": "Half"})], "stall"))
    race = await gateway.stream("/api/compare", message="Go.", backends=["native", "langgraph"])
    await race.until("token")
    await gateway.call("POST", f"{race.path}/interrupt")
    ends = [(e["backend"], e["code"]) for e in await race.until() if e["type"] == "error"]
    assert sorted(ends) == [("langgraph", "interrupted"), ("native", "interrupted")]


async def test_a_workflow_that_reads_no_input_needs_none(gateway, provider, workspace):
    (workspace / "flow.yaml").write_text("steps: {a: {prompt: Go.}}")
    provider.play("Gone.")
    events = await (await gateway.stream("/api/flows/stream", file="flow.yaml")).until()
    assert events[-1]["text"] == "Gone."


async def test_files_are_listed_and_read(gateway, workspace, monkeypatch):
    monkeypatch.setattr(workspace_routes, "MAX_TEXT_BYTES", 20)
    saved = {
        ".gitignore": b"*.log",
        "a.log": b"",
        "a.py": b"\xef\xbb\xbfx = '<b>'\r\n",
        "gbk.txt": "中文".encode("gbk"),
        "图.SVG": b"<svg/>",
        "long.txt": "茶".encode() * 10,
    }
    for name, data in saved.items():
        (workspace / name).write_bytes(data)
    assert (await gateway.get("/api/workspace/tree"))["files"] == sorted(saved.keys() - {"a.log"})
    read = {n: await gateway.get("/api/workspace/file", path=n, highlight="1") for n in saved}
    assert read["a.py"]["content"] == "x = '<b>'\n"
    assert re.search(r'<span class="t-s1">[^<]*&lt;b&gt;', read["a.py"]["html"])
    assert (read["gbk.txt"]["kind"], read["图.SVG"]["kind"]) == ("binary", "image")
    assert (read["long.txt"]["content"], read["long.txt"]["truncated"]) == ("茶" * 6, True)
    image = await gateway.http.get("/api/workspace/image", params={"path": "图.SVG"})
    assert (await image.read(), image.content_type) == (b"<svg/>", "image/svg+xml")
    assert image.headers["Content-Security-Policy"].startswith("sandbox;")


async def test_file_routes_stay_inside_the_workspace(gateway, workspace):
    outside = workspace.parent / "outside.png"
    outside.write_text("private")
    (workspace / "link.png").symlink_to(outside)
    (workspace / "folder.png").mkdir()
    os.mkfifo(workspace / "pipe.png")
    expected = dict.fromkeys(["../outside.png", str(outside), "link.png", "a\0.png"], 403)
    expected |= {"none.png": 404, "folder.png": 400, "pipe.png": 400}
    for route in ("/api/workspace/file", "/api/workspace/image"):
        for path, status in expected.items():
            assert (await gateway.call("GET", route, params={"path": path}))[0] == status, path


async def test_memory_is_read_written_and_cleared(gateway, settings):
    await gateway.call("PUT", "/api/memory", {"content": "- 喝茶\n"})
    assert (await gateway.get("/api/memory"))["content"] == memory_path(settings).read_text()
    memory_path(settings).write_text("- 喝茶\n- The agent's\n")
    edit = {"base": "- 喝茶\n", "content": "- Mine\n"}
    assert (await gateway.call("PUT", "/api/memory", edit))[1] == {
        "content": "- Mine\n- The agent's\n"
    }
    await gateway.call("DELETE", "/api/memory")
    assert not memory_path(settings).exists()


async def test_skills_are_listed_with_their_source(gateway, settings):
    (settings.home / "skills/brew").mkdir(parents=True)
    (settings.home / "skills/brew/SKILL.md").write_text("---\ndescription: Makes tea\n---\nBoil.")
    (skill,) = (await gateway.get("/api/skills"))["skills"]
    assert (skill["name"], skill["description"], skill["source"]) == ("brew", "Makes tea", "user")
    assert await gateway.get("/api/skills/brew") == skill | {"body": "Boil."}
    assert (await gateway.call("GET", "/api/skills/bake"))[0] == 404


async def test_a_nested_workflow_needs_input_only_if_it_reads_it(gateway, workspace):
    (workspace / "outer.yaml").write_text("steps: {a: {flow: inner.yaml}}")
    for prompt, reads in (("Hello", False), ("{{ input }}", True)):
        (workspace / "inner.yaml").write_text(f"steps: {{b: {{prompt: '{prompt}'}}}}")
        assert (await gateway.get("/api/flows/graph", file="outer.yaml"))["reads_input"] == reads


async def test_runs_are_listed_and_reported(gateway, settings):
    save_run(settings.home / "runs/first")
    (settings.home / "runs/damaged").mkdir()
    (settings.home / "runs/damaged/manifest.json").write_text("{")
    save_run(settings.home / "runs/headless")
    (settings.home / "runs/headless/manifest.json").unlink()
    listed = await gateway.get("/api/runs")
    assert listed["damaged"] == ["headless", "damaged"]
    assert ([run["name"] for run in listed["runs"]], len(listed["problems"])) == (["first"], 2)
    report = await gateway.get("/api/runs/first/report", format="json")
    assert report["backends"]["native"]["passed"] == 1
    assert (await gateway.call("GET", "/api/runs/other/report"))[0] == 404
    assert (await gateway.get("/api/runs/first/report", format="json", old="first"))["tasks"] == 1


async def test_only_a_built_in_bench_starts_and_only_one(gateway, settings):
    for body in ({"suite": "/etc"}, {"backend": "a.py:b"}, {"suite": "faults", "live": True}):
        assert (await gateway.call("POST", "/api/runs", body))[0] == 400
    async with gateway.http.post("/api/runs", json={"suite": "coding", "limit": 1}) as first:
        status, refusal = await gateway.call("POST", "/api/runs", {})
        assert (status, refusal["message"][:18]) == (409, "A bench is running")
        await gateway.call("POST", "/api/sessions/babi:bench/interrupt")
        assert '"interrupted"' in await first.text()


async def test_the_openapi_document_resolves_its_references(gateway):
    document = await gateway.get("/openapi.json")
    named = set(re.findall(r"#/components/schemas/(\w+)", str(document)))
    assert {"Chat", "Token", "Comparison", "SessionView"} <= named
    assert named <= document["components"]["schemas"].keys()
    formats = document["paths"]["/api/runs/{name}/report"]["get"]["responses"]["200"]["content"]
    assert "text/csv" in formats
    assert "of <code>Event</code>" in await (await gateway.http.get("/docs")).text()
