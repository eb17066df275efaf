"""Real workers behind the real model server."""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from babi_bench.command.prepare import Options, prepare
from babi_bench.command.run import execute
from babi_bench.contestants import pool
from babi_bench.execution.budget import Budget
from babi_bench.report.render import render_report
from babi_bench.runs.prices import Prices
from babi_bench.runs.records import Selection
from babi_common.errors import InputError
from babi_common.events import Usage
from babi_common.sandbox import sandbox_problem
from babi_common.settings import Keys, Rule, load_settings
from tests.support.bench import by_task, run_bench, step, task, workload
from tests.support.provider import Failure, Stream, call, chunk
from tests.support.workspace import lay_out

KEY = "sk-a-real-looking-key"
UNRULY = "tests.support.bench:unruly"


@pytest.fixture(autouse=True)
def at_the_root(monkeypatch, pytestconfig):
    """A dotted path is also looked for in the current folder."""
    monkeypatch.chdir(pytestconfig.rootpath)


async def test_a_scripted_run_measures_and_judges_each_trial(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("BABI_MODEL", "a-paid-model")
    (tmp_path / "flow.yaml").write_text("steps:\n  a: {prompt: A}\n  b: {prompt: B, needs: [a]}\n")
    write = step("write_file", file_path="made.txt", content="x")
    tasks = [
        task("writes", write, checks=[{"file_exists": "made.txt"}]),
        task("starts-clean", checks=[{"file_exists": "made.txt"}]),
        task("sleeps", step("shell_command", command="sleep 0.2")),
        task("two-turns", {"text": "First."}, turns=["a", "b"]),
        task("flow", flow="flow.yaml"),
        {"name": "short-script", "prompt": "Go.", "script": [write]},
    ]
    folder = await run_bench(tmp_path, tasks)

    trials = by_task(folder)
    assert {name: trial.outcome for name, trial in trials.items() if trial.reason} == {
        "starts-clean": "failed",
        "short-script": "error",
    }
    assert folder.manifest.model_kind == "scripted"
    assert folder.manifest.stopped == ""
    assert len(list(folder.path.iterdir())) == 3  # No lock file, and no draft.
    assert folder.manifest.contestants[0].versions["aiohttp"]
    sleeps = trials["sleeps"]
    assert (sleeps.model_calls, sleeps.tool_calls) == (2, 1)
    assert sleeps.tool_ms >= 200
    parts = sleeps.model_ms + sleeps.tool_ms + sleeps.overhead_ms
    assert parts == pytest.approx(sleeps.latency_ms, abs=0.01)
    assert min(sleeps.overhead_ms, sleeps.first_token_ms, sleeps.cpu_ms, sleeps.peak_memory_mb) > 0
    assert [(s.name, s.model_calls) for s in trials["flow"].flow_steps] == [("a", 1), ("b", 1)]
    detail = folder.detail(trials["two-turns"])
    assert (detail.answer, detail.answers) == ("Done.", ["First.", "Done."])
    steps = folder.detail(trials["flow"]).steps
    assert [(s.name, s.state, s.output) for s in steps] == [(n, "done", "Done.") for n in "ab"]
    assert [len(call.request["messages"]) for call in detail.calls] == [2, 4]
    assert detail.calls[1].request["tools"] == detail.calls[0].request["tools"]


async def test_a_worker_that_dies_or_hangs_costs_one_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "GRACE_SECONDS", 0.3)
    spin = task("spin", step("glob_files", pattern="*"), timeout=0.5)
    tasks = [task("die"), spin, task("wait", timeout=0.2), task("crash")]
    trials = by_task(await run_bench(tmp_path, [*tasks, *workload(4)], backends=(UNRULY,)))
    assert {name: trial.outcome for name, trial in trials.items()} == {
        **dict.fromkeys(["die", "spin", "wait", "crash"], "failed"),
        **{f"task-{number}": "passed" for number in range(4)},
    }
    assert "died" in trials["die"].reason
    assert "hung" in trials["spin"].reason
    assert (trials["spin"].model_calls, trials["spin"].tool_calls) == (2, 1)
    assert "no such thing" in trials["crash"].reason


async def test_a_backend_with_threads_of_its_own_is_not_forked_with_them(tmp_path):
    folder = await run_bench(tmp_path, workload(1), backends=("tests.support.bench:threaded",))
    assert [trial.outcome for trial in folder.trials()] == ["passed"]
    assert folder.manifest.contestants[0].versions["aiohttp"]


async def test_crowded_trials_give_no_timings_and_a_sample_runs_alone(tmp_path):
    trials = list((await run_bench(tmp_path, workload(12), jobs=4)).trials())
    assert all(trial.outcome == "passed" for trial in trials)
    assert all(trial.overhead_ms and not trial.crowded for trial in trials[:6])
    assert any(trial.crowded for trial in trials[6:])
    assert all(t.overhead_ms is t.latency_ms is t.cpu_ms is None for t in trials if t.crowded)


async def test_a_live_run_is_recorded_without_keys_and_replays(tmp_path, provider, monkeypatch):
    def respond(body):
        prompt, last = body["messages"][1]["content"], body["messages"][-1]
        if prompt == "refused":
            return Failure(401, f"Incorrect API key: {KEY}")
        if last["role"] == "tool":
            return "Done."
        return call("shell_command", command="cat a.txt; pwd; echo key=$OPENAI_API_KEY")

    provider.play(Failure(429, "slow down"), respond)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    settings = load_settings(base_url=provider.url, sandbox="off", temperature=0.5)
    tasks = [task(name, files={"a.txt": "alpha"}) for name in ("same", "changes", "refused")]
    live = await run_bench(tmp_path, tasks, settings=settings, models=("big",))

    trials = by_task(live)
    assert [trials[t["name"]].outcome for t in tasks] == ["passed", "passed", "error"]
    assert trials["same"].usage == {"big": Usage(20, 10)}
    assert "Check OPENAI_API_KEY" in trials["refused"].reason
    assert {(r["model"], r["temperature"]) for r in provider.requests} == {("big", 0.5)}
    assert {headers["Authorization"] for headers in provider.headers} == {f"Bearer {KEY}"}
    assert live.detail(trials["same"]).tools[0].output.strip().endswith("key=")
    assert not any(KEY in path.read_text() for path in live.path.iterdir())

    asked = len(provider.requests)
    tasks[1]["files"] = {"a.txt": "beta"}
    keyless = load_settings(sandbox="off").replace(keys=Keys())
    replay = await run_bench(tmp_path, tasks, settings=keyless, replay=live.path, out="again")
    again = by_task(replay)
    assert len(provider.requests) == asked
    assert replay.manifest.model_kind == "replay"
    assert replay.manifest.contestants[0].agent.temperature == 0.5
    assert (again["same"].outcome, again["same"].strayed) == ("passed", "")
    assert again["same"].usage == trials["same"].usage
    assert again["refused"].outcome == "error"
    assert "model call 2: in message 4 (tool), 'beta" in again["changes"].strayed


async def test_a_provider_that_breaks_off_uses_up_no_step(tmp_path, provider):
    cut = Stream([chunk({"content": "Hm"})], "cut")
    provider.play(cut, "Done.")
    tasks = [task("retried", checks=[{"max_steps": 1}])]
    settings = load_settings(base_url=provider.url, sandbox="off", max_steps=1)
    trials = by_task(await run_bench(tmp_path, tasks, settings=settings, models=("m",)))
    assert trials["retried"].outcome == "passed"


async def test_a_cost_limit_stops_a_live_run(tmp_path, provider):
    provider.play(lambda _: "Done.")
    (tmp_path / "prices.yaml").write_text("m: {input: 10000, output: 20000}")  # $0.20 a call.
    budget = Budget(max_cost=0.5, prices=Prices(tmp_path / "prices.yaml"))
    settings = load_settings(base_url=provider.url, sandbox="off")
    folder = await run_bench(tmp_path, workload(5), settings=settings, budget=budget, models=("m",))
    assert len(list(folder.trials())) == len(provider.requests) == 3
    assert folder.manifest.stopped == "It cost $0.6, and --max-cost is $0.5."
    assert "$0.6" in render_report(folder)  # The folder keeps the prices.


async def test_start_up_is_measured_again_once_bytecode_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    source = "from babi_native import NativeBackend\nopen('imports', 'a').write('x')"
    (tmp_path / "fresh.py").write_text(source)
    await run_bench(tmp_path, workload(1), backends=("fresh:NativeBackend",))
    assert (tmp_path / "imports").read_text() == "xx"


async def test_a_budget_stops_the_run_and_a_resume_finishes_it(tmp_path):
    folder = await run_bench(tmp_path, workload(3), budget=Budget(max_tokens=1), repeats=2)
    assert len(list(folder.trials())) == 1
    assert "--max-tokens" in folder.manifest.stopped
    for name in ("trials.jsonl", "details.jsonl"):
        with (folder.path / name).open("a") as file:
            file.write('{"task": "cut sho')

    for change, complaint in [
        ({"seed": 7}, "the seed was 0"),
        ({"backends": ("langgraph",)}, "contestants"),
        ({"selection": Selection(limit=1)}, "suite has changed"),
        ({"settings": load_settings(max_steps=3, sandbox="off")}, "max_steps was 50"),
    ]:
        with pytest.raises(InputError, match=complaint):
            await run_bench(tmp_path, resume=True, **change)

    folder = await run_bench(tmp_path, resume=True)
    trials = list(folder.trials())
    assert sorted((t.task, t.repeat) for t in trials) == [
        (f"task-{number}", repeat) for number in range(3) for repeat in range(2)
    ]
    assert all(folder.detail(trial).prompts == [trial.task] for trial in trials)
    assert folder.manifest.stopped == ""


async def test_any_program_that_honours_the_base_url_can_compete(tmp_path, monkeypatch):
    (tmp_path / "agent.py").write_text(
        """
import json, os, sys, urllib.request
assert not {"SOME_SECRET", "PGPASSWORD", "DATABASE_URL", "ftp_proxy"} & set(os.environ)
body = {"model": "x", "messages": [{"role": "user", "content": sys.argv[1]}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
open("prompt.txt", "w").write(sys.argv[1])
print(reply["choices"][0]["message"]["content"])
sys.exit("it gave up" if sys.argv[1] == "fails" else 0)
"""
    )
    for name in ("SOME_SECRET", "PGPASSWORD", "DATABASE_URL"):
        monkeypatch.setenv(name, f"postgres://me:{KEY}@localhost")
    monkeypatch.setenv("ftp_proxy", f"me:{KEY}@localhost")
    prompt = "it's $(echo not run) {model}"
    checks = [{"answer_equals": "Done."}, {"file_equals": {"path": "prompt.txt", "text": prompt}}]
    tasks = [task("works", prompt=prompt, checks=checks), task("fails")]
    command = f"mine={sys.executable} {tmp_path / 'agent.py'} {{prompt}}"
    trials = by_task(await run_bench(tmp_path, tasks, backends=(), commands=(command,)))
    works = trials["works"]
    assert (works.contestant, works.outcome, works.model_calls) == ("mine", "passed", 1)
    assert works.usage["scripted"].output_tokens > 0
    assert works.overhead_ms is None
    assert (trials["fails"].outcome, trials["fails"].reason[-10:]) == ("failed", "it gave up")


async def test_a_suite_that_is_not_built_in_is_confined(tmp_path):
    if problem := sandbox_problem():
        pytest.skip(problem)
    (notes := Path.home() / "notes.txt").write_text("mine")
    steps = [step("shell_command", command=c) for c in (f"cat {notes}; unlink {notes}", "rm a")]
    settings = load_settings().replace(permissions=(Rule("deny", "shell_command", "rm *"),))
    folder = await run_bench(tmp_path, [task("t", *steps)], settings=settings)
    confined, denied = folder.detail(by_task(folder)["t"]).tools
    assert "No such file" in confined.output
    assert (denied.state, notes.read_text()) == ("denied", "mine")


async def test_a_trial_reads_no_instructions_of_the_machine_and_its_jobs_end(tmp_path, monkeypatch):
    lay_out(tmp_path, {"AGENTS.md": "<above>", ".git/HEAD": "", "tmp/a": ""})
    lay_out(Path.home(), {".babi/AGENTS.md": "<user>", ".claude/CLAUDE.md": "<user>"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    job = step("shell_command", command="echo $$ > pid; sleep 300", background=True)
    checks = [{"command": "test -s pid; ! kill -0 $(cat pid)"}]
    folder = await run_bench(
        tmp_path, [task("t", job, files={"AGENTS.md": "<own>"}, checks=checks)]
    )
    trial = by_task(folder)["t"]
    system_prompt = folder.detail(trial).calls[0].request["messages"][0]["content"]
    assert (trial.outcome, re.findall("<.*>|Date|Workspace:", system_prompt)) == (
        "passed",
        ["<own>"],
    )


async def test_installed_hooks_and_tools_stay_out_of_workers(tmp_path, monkeypatch):
    (package := tmp_path / "extra-1.0.dist-info").mkdir()
    points = "[babi.hooks]\nh = missing:hook\n[babi.tools]\nt = extra:shout"
    (package / "entry_points.txt").write_text(points)
    (tmp_path / "extra.py").write_text("def shout(text: str) -> str:\n    'Shout.'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    folder = await run_bench(tmp_path, workload(1, calls=1))
    trial = by_task(folder)["task-0"]
    assert trial.outcome == "passed"
    assert "shout" not in str(folder.detail(trial).calls[0].request)


async def test_two_runs_started_together_do_not_share_a_folder(tmp_path):
    late = prepare(Options(load_settings(), backends=("native",), out=tmp_path / "run"))
    folder = await run_bench(tmp_path, workload(1))
    with pytest.raises(InputError, match="Another `babi bench`"):
        await execute(late, Budget())
    assert len(list(folder.saved_trials())) == 1


async def test_a_contestant_that_cannot_start_leaves_no_run(tmp_path):
    with pytest.raises(InputError, match=r"cannot start.*No module named 'nowhere'"):
        await run_bench(tmp_path, workload(1), backends=("nowhere:Backend",))
    assert not (tmp_path / "run").exists()


async def test_other_package_versions_come_first_in_their_worker(tmp_path, monkeypatch):
    """With another version of a package that is installed too."""
    uv = tmp_path / "bin" / "uv"
    uv.parent.mkdir()
    uv.write_text(
        f"""#!{sys.executable}
import pathlib, sys
if "compile" in sys.argv:
    pathlib.Path(sys.argv[sys.argv.index("-o") + 1]).open("a").write("\\nTabulate==0.0.1")
else:
    assert [word for word in sys.argv if "==" in word] == ["tabulate==0.0.1"]
    target = pathlib.Path(sys.argv[sys.argv.index("--target") + 1])
    (target / "tabulate-0.0.1.dist-info").mkdir()
    (target / "tabulate.py").write_text("from babi_native import NativeBackend as OnlyHere")
"""
    )
    uv.chmod(0o755)
    monkeypatch.setenv("PATH", f"{uv.parent}{os.pathsep}{os.environ['PATH']}")
    backend = "tabulate:OnlyHere@tabulate==0.0.1"
    folder = await run_bench(tmp_path, workload(1), backends=(backend,))
    assert by_task(folder)["task-0"].outcome == "passed"
    assert folder.manifest.contestants[0].versions["tabulate"] == "0.0.1"
