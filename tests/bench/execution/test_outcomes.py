"""Backends, stock agents and programs under the same rules, live and replayed."""

import base64
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from babi_bench.contestants.messages import TurnResult
from babi_bench.execution.outcome import decide, shorten_reason
from babi_bench.model.server import MAX_FAILED_CALLS, Meter
from babi_bench.runs.records import Fault, Trial, TrialDetail
from babi_bench.suites.task import Task
from babi_common.events import Error
from babi_common.provider.client import proxy_for
from babi_common.settings import load_settings
from tests.support.bench import by_task, model_call, run_bench, task
from tests.support.provider import Failure, Stream, call, chunk
from tests.support.runs import contestant

PROGRAM = f"program={sys.executable} {Path(__file__).parents[2]}/support/program.py {{prompt}}"
TOKEN, PASSWORD = "ghp_a1B2c3D4e5F6g7H8", 'tr0ub4"dor-3x'


def saved_text(folder):
    return "".join(path.read_text() for path in folder.path.iterdir())


async def test_every_kind_of_contestant_gets_the_same_outcomes(tmp_path, provider, monkeypatch):
    def read():
        return call("read_file", file_path="a.txt")

    def read_then_answer(messages):
        return "Done." if messages[-1]["role"] == "tool" else read()

    cases = {
        "two steps a turn": (read_then_answer, "passed"),
        "loops": (lambda _: read(), "failed"),
        "bad call": (lambda _: Failure(400, "Failed.", "tool_use_failed"), "failed"),
        "empty": (lambda _: "", "failed"),
        "talks for ever": (lambda _: Stream([chunk({"content": "a"}), 0.01] * 999), "failed"),
        "bad key": (lambda _: Failure(401), "error"),
        "cut": (lambda _: Stream([chunk({"content": "Do"})], "cut"), "error"),
        "keep-alives": (lambda _: Stream([b": ping\n\n", 0.01] * 999), "error"),
    }

    def respond(body):
        asked = [message for message in body["messages"] if message["role"] == "user"]
        return cases[asked[-1]["content"]][0](body["messages"])

    provider.play(respond)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    files = {"a.txt": f"{TOKEN} and {PASSWORD}", ".env": f"DB_PASSWORD='{PASSWORD}'"}
    tasks = {name: task(name, files=files) for name in cases}
    checks = [{"answer_equals": "Done."}, {"command": "cat a.txt"}]
    name = "two steps a turn"
    tasks[name] = task(name, turns=[name, name], files=files, checks=checks)
    tasks["talks for ever"]["timeout"] = tasks["keep-alives"]["timeout"] = 2
    changes = {"sandbox": "off", "max_steps": 2, "max_retries": 0, "max_tokens": 99}
    settings = load_settings(base_url=provider.url, **changes)
    asked = {"backends": ("native", "langgraph:stock"), "commands": (PROGRAM,), "jobs": 8}
    live = await run_bench(tmp_path, [*tasks.values()], settings=settings, models=("m",), **asked)
    again = await run_bench(tmp_path, settings=settings, replay=live.path, out="again", **asked)

    names = ("native", "langgraph:stock", "program")
    wanted = {(case, name, 0): cases[case][1] for case in cases for name in names}
    for folder in (live, again):
        trials = list(folder.trials())
        assert {trial.key: trial.outcome for trial in trials} == wanted
        assert {(t.model_calls, t.tool_calls) for t in trials if t.task == "loops"} == {(2, 2)}
        assert not any(trial.strayed for trial in trials)
    for text in (str(provider.requests), saved_text(live), saved_text(again)):
        assert "[key] and [key]" in text
        assert TOKEN not in text
        assert "dor-3x" not in text
    limits = {(r["max_tokens"], r.get("max_completion_tokens")) for r in provider.requests}
    assert limits == {(99, None)}


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxys_password_is_in_no_record(tmp_path, monkeypatch, scheme):
    async def refuse(request):
        return web.Response(status=407, text=f"Wrong: s3cr3t {dict(request.headers)}")

    async with RawTestServer(refuse) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:s3cr3t@127.0.0.1:{proxy.port}")
        proxy_for.cache_clear()
        changes = {"extra_body": {"via": "http://me:s3cr3t@other"}, "max_retries": 0}
        settings = load_settings(base_url=f"{scheme}://llm.invalid/v1", sandbox="off", **changes)
        folder = await run_bench(tmp_path, [task("t")], settings=settings, models=("m",))
    proxy_for.cache_clear()
    trial = by_task(folder)["t"]
    assert (trial.outcome, "407" in trial.reason) == ("error", True)
    assert "s3cr3t" not in saved_text(folder)
    assert base64.b64encode(b"me:s3cr3t").decode() not in saved_text(folder)


def made(seconds=1, prompt="a", *, fault=None, **fields):
    fields = {"ending": "complete", "has_reply": not fault, "silence": seconds} | fields
    return model_call(0, seconds, prompt, fault=fault and Fault(fault, "No."), **fields)


def waiting(seconds):
    return made(seconds, ending="abandoned", has_reply=False)


@pytest.mark.parametrize(
    ("calls", "outcome"),
    [
        ([made(5), waiting(6)], "failed"),
        ([made(5), waiting(60)], "error"),
        ([made(fault="provider"), made()], "failed"),
        ([made(fault="provider"), waiting(0.1)], "error"),
        ([made(40, fault="provider"), made()], "error"),
        ([made(prompt="a worker's", fault="provider"), made()], "error"),
        ([made(fault="contestant")] * 50, "failed"),
    ],
)
async def test_who_used_up_the_time(calls, outcome):
    trial = Trial(task="t", contestant="c", repeat=0, outcome="passed")
    turn = TurnResult(outcome=Error("interrupted", ""))
    detail, meter = (
        TrialDetail(prompts=[], answer=""),
        Meter(None, "", (), calls=calls, timed_out=True),
    )
    limits = {"timeout": 100, "confined": False, "contestant": contestant("native")}
    await decide(trial, detail, Task(name="t", prompts=()), turn, meter, **limits)
    assert trial.outcome == outcome


def test_failed_calls_are_no_steps_but_have_a_limit_of_their_own():
    meter = Meter(None, "", (), max_steps=1, calls=[made(fault="provider")] * 9)
    meter.check_steps()
    assert meter.stopped is None
    meter.calls *= MAX_FAILED_CALLS
    meter.check_steps()
    assert meter.stopped.blame == "provider"


def test_a_long_reason_keeps_its_subject_and_its_end():
    reason = "command: pytest\n" + "banner\n" * 200 + "assert 1 == 2"
    trial = Trial(task="t", contestant="c", repeat=0, outcome="failed", reason=reason)
    shorten_reason(trial, detail := TrialDetail(prompts=[], answer=""))
    assert (trial.reason[:15], trial.reason[-13:]) == ("command: pytest", "assert 1 == 2")
    assert (len(trial.reason), detail.error) == (500, reason)
