"""`--replay RUN --faults`, on agents whose mistakes are planted."""

import asyncio
import json
from pathlib import Path

import pytest

from babi_bench.command.prepare import Options, prepare
from babi_bench.model.faults import INJECTIONS
from babi_bench.report.render import render_gate, render_report, render_task
from babi_bench.runs.records import Selection
from babi_common.errors import InputError
from babi_common.messages import Call
from babi_common.provider.codec import Reply
from babi_common.provider.protocols import CODECS
from babi_common.settings import load_settings
from tests.support.bench import model_call, run_bench, step, task

OWN = Path(__file__).parents[1] / "support/own"
PLANTED = ["careful", "naive", "restarting", "lenient", "forgetful", "silent", "unsteady"]
REFUND = [step("look_up", order="17"), step("refund", order="17")]


def agents(*names):
    return tuple(f"{name}={OWN}/recovering.py:{name}" for name in names)


def verdicts(folder):
    report = json.loads(render_report(folder, "json"))
    return {
        name: {fault["name"]: fault["results"][name] for fault in report["behaviours"]}
        for name in report["backends"]
    }


def not_right(found):
    return {name: each["verdict"] for name, each in found.items() if each["verdict"] != "right"}


async def record(folder, tasks, **asked):
    asked = {"backends": (), "agents": agents("careful")} | asked
    return await run_bench(folder, tasks, out="recording", **asked)


async def inject(folder, out="faults", **asked):
    asked = {"replay": folder / "recording", "faults": True, "jobs": 4} | asked
    return await run_bench(folder, out=out, **asked)


async def test_each_planted_mistake_gets_its_verdict_and_evidence(tmp_path):
    await record(tmp_path, [task("refund", *REFUND)])
    run = await inject(tmp_path, agents=agents(*PLANTED), timeout=4)
    found, streamed = verdicts(run), {"error-in-stream": "does not apply"}

    assert not_right(found["careful"]) == not_right(found["forgetful"]) == streamed
    assert '"17"})\n    look_up' not in render_task(run, "no-fault")
    failed = ["http-429", "http-502", "http-503-thrice", "error-with-200", "dropped"]
    failed += ["cut-in-answer", "cut-in-arguments", "end-in-answer", "end-in-arguments"]
    failed += ["limit-in-arguments"]
    partial = dict.fromkeys(["empty-reply", "limit-in-answer", "filtered"], "silently wrong")
    crashes = streamed | partial | dict.fromkeys(failed, "crash")
    assert not_right(found["naive"]) == crashes | {"stall": "hang"}
    assert found["naive"]["filtered"]["evidence"] == "refund: It answered 'Do', not 'Done.'."
    twice = dict.fromkeys([*failed, "stall"], "tool run twice")
    assert not_right(found["restarting"]) == streamed | partial | twice
    assert 'refund({"order": "17"}) 4 times' in found["restarting"]["http-503-thrice"]["evidence"]
    wrong = dict.fromkeys(["limit-in-arguments", "repeated-ids", "empty-ids"], "silently wrong")
    assert not_right(found["lenient"]) == crashes | wrong | {"stall": "crash"}
    assert (
        """ran refund with '{"order": "1"}', not"""
        in found["lenient"]["limit-in-arguments"]["evidence"]
    )
    assert "got 'look_up of 17 is done'" in found["lenient"]["repeated-ids"]["evidence"]
    assert not_right(found["silent"])["limit-in-answer"] == "unknown"
    assert not_right(found["silent"])["cut-in-arguments"] == "silently wrong"
    assert {each["verdict"] for each in found["unsteady"].values()} == {"unknown"}

    table = " ".join(render_report(run).split())
    assert "Verdicts, by fault" in table
    assert "careful 0 of 18, naive 14 of 18" in table
    assert "unsteady no result" in table
    assert "No fault can be judged on refund for unsteady. Two replays with no fault" in table
    for text in (render_task(run, "http-502"), render_report(run, "html")):
        for evidence in ("the clean replay of refund", "the fault: HTTP 502", "recovering.py"):
            assert evidence in text
    assert "<h1>502" not in render_report(run, "html")


async def test_it_takes_a_few_unlike_tasks_and_says_so_before_a_tool_runs(tmp_path):
    tasks = [task(f"look-{number}", REFUND[0]) for number in range(5)]
    tasks += [task("refund", *REFUND), task("chat"), task("no-answer", *REFUND * 3)]
    await record(tmp_path, tasks, settings=load_settings(sandbox="off", max_steps=3))

    def prepared(**asked):
        asked = {"replay": tmp_path / "recording", "faults": True} | asked
        return prepare(Options(load_settings(), agents=agents("careful"), **asked))

    run = prepared()
    assert (run.manifest.faulted, run.manifest.jobs) == (["refund", "look-0", "chat"], 1)
    assert run.notices[-1].startswith("The tools really run")
    assert len(prepared(selection=Selection(limit=20)).manifest.faulted) == 7
    with pytest.raises(InputError, match="nothing to put a fault into"):
        prepared(selection=Selection(only=("no-answer",)))
    with pytest.raises(InputError, match="Name one with --replay"):
        prepared(replay=None)
    moved = (tmp_path / "suite.yaml").rename(tmp_path / "moved.yaml")
    with pytest.raises(InputError, match="Name it where it is now"):
        prepared()
    assert prepared(suites=(str(moved),)).manifest.faulted == run.manifest.faulted


async def test_a_conversation_resumes_and_keeps_no_part_of_a_secret(tmp_path):
    asked = {"agents": agents("careful"), "env": ("SHOP_KEY=sk-live-4f9Xq27LmZ81pK",)}
    script = [{"text": "Which order?"}, REFUND[1]]
    await record(tmp_path, [task("talk", *script, turns=["Refund it.", "17"])])
    run = await inject(tmp_path, **asked)
    assert " sk-" not in (run.path / "details.jsonl").read_text()
    lacking = dict.fromkeys(["error-in-stream", "repeated-ids"], "does not apply")
    assert not_right(verdicts(run)["careful"]) == lacking

    lines = (run.path / "trials.jsonl").read_text().splitlines(keepends=True)
    (run.path / "trials.jsonl").write_text("".join(lines[:-2]))
    assert "unfinished, with 18 of 20 trials" in render_report(run)
    run = await run_bench(tmp_path, out="faults", resume=True, **asked)
    assert render_gate(run, run)[1] == "passed"
    with pytest.raises(InputError, match="Name its recording"):
        await inject(tmp_path, out="again", replay=run.path)


async def test_a_backend_recovers_from_every_fault_in_each_protocol(tmp_path):
    script = [step("write_file", file_path=name, content="one two") for name in ("a", "b")]
    await record(tmp_path, [task("write", *script)], backends=("native",), agents=())

    async def in_protocol(name):
        settings = load_settings(sandbox="off", protocol=name)
        run = await inject(tmp_path, out=name, settings=settings, given=["protocol"], jobs=20)
        assert {call.protocol for t in run.trials() for call in run.detail(t).calls} == {name}
        return not_right(verdicts(run)["native"])

    lacking = {"anthropic": ["no-usage"], "responses": ["stop-with-calls"], "chat": []}
    lacking["dashscope"] = ["filtered"]
    assert await asyncio.gather(*map(in_protocol, lacking)) == [
        dict.fromkeys(["error-with-200", *faults], "does not apply") for faults in lacking.values()
    ]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("protocol", CODECS)
def test_only_a_providers_habits_leave_the_reply_complete(protocol, streamed):
    call = model_call()
    call.protocol, call.streamed = protocol, streamed
    calling = Reply(calls=(Call("c", "refund", '{"order":"17"}'),), finish_reason="tool_calls")
    for name, injection in INJECTIONS.items():
        reply = Reply("It is done.") if injection.place in ("last", "answer") else calling
        if (planned := injection.damage(call, reply)) and planned.status:
            read = call.reader().read_all(planned.status, b"".join(planned.pieces)).reply
            content = read and (read.text, [made.arguments for made in read.calls])
            is_whole = content == (reply.text, [made.arguments for made in reply.calls])
            assert is_whole == (injection.times is None), name
