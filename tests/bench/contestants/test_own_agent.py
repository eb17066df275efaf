"""The user's own agent, as teams write one. `--agent-python` runs these on other releases."""

import json
import shutil
import textwrap
from pathlib import Path

import pytest

from babi_bench.command.prepare import Options, prepare
from babi_bench.report.render import render_report
from babi_bench.runs.folder import RunFolder
from babi_common import sandbox
from babi_common.errors import InputError
from babi_common.settings import Keys, load_settings
from tests.support.agent import babi
from tests.support.bench import by_task, run_bench, step, task
from tests.support.provider import Failure, Stream, call

ROOT = Path(__file__).parents[3]
SECRET = "sk-live-4f9Xq27LmZ81pK"
PAID = [{"tool_called": {"name": "pay", "arguments": {"order": "1"}, "result": "accepted"}}]


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/support/own", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def bench(project, request, monkeypatch):
    """Runs an agent, with the default settings, on a machine that has no sandbox."""
    monkeypatch.setattr(sandbox, "sandbox_problem", lambda: "None here.")

    async def bench(target, tasks, source="", **asked):
        if source:
            (project / "mine.py").write_text(textwrap.dedent(source))
        python = request.config.getoption("agent_python")
        asked = {"settings": load_settings(), "python": python, "backends": ()} | asked
        folder = await run_bench(project.parent, tasks, agents=(target,), **asked)
        trials = by_task(folder)
        return trials, {name: folder.detail(trial) for name, trial in trials.items()}

    return bench


def said(text):
    return {"text": json.dumps({"said": text})}


@pytest.mark.parametrize(
    ("target", "protocol"),
    [
        ("graphs.py:plain", "chat"),
        ("graphs.py:with_checkpointer", "anthropic"),
        ("typed.py:agent", "responses"),
        ("handoffs:triage", "responses"),
        ("functions.py:agent", "chat"),
    ],
)
async def test_turns_share_a_conversation_and_trials_share_nothing(bench, target, protocol):
    opening = [step("transfer_to_cashier")] if "triage" in target else []
    turns = [*opening, step("pay", order="1"), said("One"), step("pay", order="slow"), said("Two")]
    tasks = [task(name, *turns, turns=[f"<{name}>", "More"], checks=PAID) for name in "abc"]
    tasks.append(task("chat", said("Hi"), checks=[{"tool_not_called": "pay"}]))
    tasks.append(task("exits", *opening, step("pay", order="exit")))
    trials, details = await bench(target, tasks, jobs=3)

    exited = trials.pop("exits")
    assert (exited.outcome, exited.reason[:13]) == ("failed", "SystemExit: 3")
    assert [(t.outcome, t.reason) for t in trials.values()] == [("passed", "")] * 4
    for name in "abc":
        detail, last = details[name], json.dumps(details[name].calls[-1].request)
        assert [json.loads(answer)["said"] for answer in detail.answers] == ["One", "Two"]
        assert {made.protocol for made in detail.calls} == {protocol}
        assert [use.name for use in detail.tools][len(opening) :] == ["pay", "pay"]
        assert (last.count(f"<{name}>"), last.count("One"), last.count('"More"')) == (1, 1, 1)
    alone = next(trial for trial in trials.values() if trial.task in "abc" and not trial.crowded)
    if target == "functions.py:agent":
        assert (alone.tool_ms, alone.overhead_ms) == (None, None)
    else:
        assert alone.tool_ms >= 50
        assert alone.overhead_ms > 0


async def test_a_graph_that_pauses_is_resumed_and_its_structured_answer_is_json(bench):
    script = [step("pay", order="1"), step("Receipt", total=5)]
    trials, details = await bench(
        "graphs.py:confirming", [task("t", *script, turns=["Pay", "yes"], checks=PAID)]
    )
    assert (trials["t"].reason, details["t"].answers) == ("", ["Are you sure?", '{"total": 5}'])


async def test_an_unseen_result_or_a_misspelt_argument_gives_no_verdict(bench):
    checks = {"never": [{"tool_not_called": PAID[0]["tool_called"]}], "paid": PAID}
    checks["typo"] = [{"tool_not_called": {"name": "pay", "arguments": {"oder": "1"}}}]
    checks["called"] = [{"tool_called": {"name": "pay", "arguments": {"order": "1"}}}]
    tasks = [task(name, step("pay", order="1"), checks=checks[name]) for name in checks]
    trials, _ = await bench("graphs.py:direct", tasks)
    assert [trials[name].outcome for name in checks] == ["error", "error", "error", "passed"]


async def test_a_crash_and_a_hang_show_where_they_happened(bench):
    tasks = [task("crash", step("pay", order="crash"))]
    tasks += [task("hang", step("pay", order="hang"), timeout=1), task("fine")]
    trials, details = await bench("functions.py:agent", tasks)
    assert [trials[t["name"]].outcome for t in tasks] == ["failed", "failed", "passed"]
    crash = details["crash"].error or trials["crash"].reason
    assert crash.startswith("LookupError: no such order\nTraceback")
    assert ("functions.py" in crash, "till.py" in crash) == (True, True)
    assert [use.state for use in details["crash"].tools] == ["interrupted"]
    assert trials["hang"].reason.startswith("Out of time")
    assert "time.sleep(" in trials["hang"].reason


@pytest.mark.parametrize(
    ("setup", "value", "is_reused"),
    [
        ("SIZES = {'a': [1]}", "len(SIZES['a'])", True),
        ("n = 0\ndef bump():\n global n\n n += 1\n return n", "bump()", False),
        ("class A:\n seen = []", "A.seen.append(1) or len(A.seen)", False),
        ("def f(seen=[]):\n seen.append(1)\n return len(seen)", "f()", False),
        ("import itertools\nids = itertools.count(1)", "next(ids)", False),
        ("", "len(os.environ.__setitem__('N', os.getenv('N', '') + 'x') or os.getenv('N'))", False),
        ("", "(till := __import__('till')).PAID.add(str(len(till.PAID))) or len(till.PAID)", False),
        (
            "from concurrent.futures import ThreadPoolExecutor\n"
            "pool = ThreadPoolExecutor(1)\npool.submit(int).result()",
            "pool.submit(int, '1').result()",
            False,
        ),
        (
            "log = open(__file__)",
            "int(log.read().startswith('import os'))",
            False,
        ),
    ],
)
async def test_a_worker_is_used_again_only_if_nothing_changed(bench, setup, value, is_reused):
    source = f"import os\n{setup}\ndef agent(prompt):\n return [{value}, os.getpid()]"
    _, details = await bench("mine.py:agent", [task("a"), task("b")], source)
    (first, pid), (second, other_pid) = (json.loads(d.answer) for d in details.values())
    assert (first, second, pid == other_pid) == (1, 1, is_reused)


async def test_its_dotenv_cannot_redirect_or_trace_it_and_no_secret_is_kept(
    bench, project, provider, monkeypatch
):
    lines = [f"OPENAI_BASE_URL={provider.url}", f"OPENAI_API_KEY={SECRET}", "SHOP=Oslo"]
    (project / ".env").write_text("\n".join([*lines, f"DB_PASSWORD={SECRET[::-1]}"]))
    (project / ".env.local").write_text("LOCAL_KEY=l0cal-7Hq2\nDB=pg://app:Tr0ub4dor@db")
    (project.parent / ".env").write_text("OUTER_KEY=0uter-5Zr8")
    for name in ("SHOP_KEY", "OTHER_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, f"{name}-9fQ2xLm48Zk1")
    source = """
        import os
        from dotenv import load_dotenv
        load_dotenv(override=True)
        load_dotenv(".env.local")
        load_dotenv("../.env")
        os.environ["LANGSMITH_TRACING"] = "true"
        from functions import complete

        async def agent(prompt):
            complete([{"role": "user", "content": prompt}])
            return [os.getenv(name) for name in prompt.split()]
    """
    names = "SHOP MODE OPENAI_API_KEY LANGSMITH_TRACING OTHER_KEY SHOP_KEY DB_PASSWORD"
    tasks = [task("t", prompt=f"{names} LOCAL_KEY OUTER_KEY DB")]
    _, details = await bench("mine.py:agent", tasks, source, env=("SHOP_KEY", "MODE=terse"))
    seen = ["Oslo", "terse", "unused", "false", None, *["[key]"] * 4, "pg://app:[key]@db"]
    assert (json.loads(details["t"].answer), provider.requests) == (seen, [])


async def test_an_apology_for_an_outage_is_no_pass(bench, provider):
    def respond(body):
        last = body["messages"][-1]["content"]
        return {"Pay": call("pay", order="1"), "Hi": "Hello."}.get(last, Failure(500, "down"))

    provider.play(respond)
    source = """
        import functions

        def agent(prompt, session):
            try:
                return functions.agent(prompt, session)
            except OSError:
                return "Sorry."
    """
    checks = [{"answer_lacks": "refund"}]
    cases = {"fine": ["Hi"], "in a turn": ["Pay"], "in an earlier turn": ["Hi", "Down", "Hi"]}
    tasks = [task(name, turns=turns, checks=checks) for name, turns in cases.items()]
    settings = load_settings(base_url=provider.url)
    trials, _ = await bench("mine.py:agent", tasks, source, settings=settings, models=("m",))
    assert [trials[name].outcome for name in cases] == ["passed", "error", "error"]
    assert "down" in trials["in an earlier turn"].reason


async def test_a_call_that_cannot_be_parsed_is_no_pass(bench, provider):
    cut = call("pay") | {"function": {"name": "pay", "arguments": '{"order": "1'}}
    choice = {"message": {"role": "assistant", "tool_calls": [cut]}, "finish_reason": "tool_calls"}
    provider.play(Stream([json.dumps({"choices": [choice]}).encode()], is_literal=True))
    tasks = [task("t", checks=[{"tool_called": "pay"}])]
    settings = load_settings(base_url=provider.url)
    trials, _ = await bench("graphs.py:plain", tasks, settings=settings, models=("m",))
    assert trials["t"].reason == "It ended with no answer, at a call that cannot be parsed."


async def test_reasoning_is_no_part_of_a_structured_answer(bench, provider):
    provider.play('<think>"Oslo"?</think>Bergen')
    source = """
        import functions

        def agent(prompt, session):
            return {"said": [functions.agent(prompt, session)], "own": "<think>a</think>b"}
    """
    settings = load_settings(base_url=provider.url)
    _, details = await bench("mine.py:agent", [task("t")], source, settings=settings, models=("m",))
    assert json.loads(details["t"].answer) == {"said": ["Bergen"], "own": "<think>a</think>b"}


async def test_an_address_in_the_code_never_gives_a_silent_verdict(bench, project, provider):
    provider.play("From elsewhere.")
    source = f"""
        import socket
        from openai import OpenAI
        from functions import complete

        early = OpenAI(base_url="{provider.url}", api_key="{SECRET}")

        def agent(prompt):
            messages = [{{"role": "user", "content": prompt}}]
            if prompt == "early":
                return early.chat.completions.create(model="m", messages=messages).model_dump()
            if prompt == "unknown":
                socket.create_connection(("127.0.0.1", {provider.root.rpartition(":")[2]})).close()
            if prompt == "late":
                complete(messages)
                OpenAI(base_url="{provider.url}").responses.create(model="m", input=prompt)
            if prompt == "urllib":
                complete(messages)
                complete(messages, "{provider.url}/chat/completions")
            if prompt == "requests":
                complete(messages)
                body = {{"messages": messages}}
                __import__("requests").post("{provider.url}/chat/completions", json=body)
            if prompt == "embeds":
                OpenAI().embeddings.create(model="m", input=prompt)
    """
    tasks = [task(name) for name in ("early", "unknown", "none", "embeds")]
    trials, details = await bench("mine.py:agent", tasks, source)
    outcomes = [trials[t["name"]].outcome for t in tasks]
    assert (outcomes, provider.requests) == (["passed", "error", "passed", "error"], [])
    assert "Done." in details["early"].answer
    assert "no model call through Babi, but it called 127.0.0.1" in trials["unknown"].reason
    assert "has no POST /v1/embeddings" in trials["embeds"].reason
    report = " ".join(render_report(RunFolder(project.parent / "run")).split())
    assert "in its code, and Babi took those calls (1 trial)" in report
    assert "answered with no model call that Babi could see (1 trial)" in report

    for number, name in enumerate(("late", "urllib", "requests"), 1):
        trials, _ = await bench("mine.py:agent", [task(name)], repeats=2, out=name)
        assert (trials[name].outcome, len(provider.requests)) == ("error", number)
        assert "and not through Babi" in trials[name].reason


@pytest.mark.parametrize("target", ["src/shop/agent.py:agent", "shop.agent:agent"])
async def test_a_package_is_imported_in_its_project_and_runs_in_the_workspace(
    bench, project, target
):
    (package := project / "src/shop").mkdir(parents=True)
    (package / "__init__.py").write_text("RULES = open('rules.txt').read()")
    (project / "rules.txt").write_text("Be kind.")
    source = "from . import RULES\ndef agent(prompt):\n yield RULES\n yield open(prompt).read()"
    (package / "agent.py").write_text(source)
    tasks = [task("a.txt", files={"a.txt": " Yes."}), task("rules.txt")]
    trials, details = await bench(target, tasks)
    assert details["a.txt"].answer == "Be kind. Yes."
    assert "relative to `__file__`" in trials["rules.txt"].reason


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("import absent", r'(?s)mine.py", line 1.*No module named .absent.*--python'),
        ("import os\nos.environ['SHOP_KEY']", "--env SHOP_KEY"),
        ("raise SystemExit('usage')", "SystemExit: usage"),
        ("graph = 1", "has no `agent`. It has: graph"),
        ("agent = 1", "of type int"),
        ("def agent(a, b, c): pass", r"must take \(prompt\)"),
    ],
)
async def test_an_agent_that_cannot_start_says_why(bench, source, complaint):
    with pytest.raises(InputError, match=complaint):
        await bench("mine.py:agent", [task("t")], source)


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"agents": ("functions.py",)}, "FILE.py:NAME"),
        ({"agents": ("absent.py:agent",)}, "there is no file"),
        ({"agents": ("functions:agent",), "python": "no/python"}, "no Python at"),
        ({"python": "sh"}, "--python is for your own agent"),
        ({"env": ("ABSENT",)}, "not set"),
        ({"env": ("WORK_KEY",)}, "a provider's key"),
        ({"env": ("OPENAI_BASE_URL=x",)}, "Babi sets"),
    ],
)
def test_a_wrong_call_is_refused(project, asked, complaint):
    settings = load_settings().replace(keys=Keys(others=(("WORK_KEY", SECRET),)))
    with pytest.raises(InputError, match=complaint):
        prepare(Options(settings, **asked))


def test_the_projects_environment_is_the_default(project):
    (python := project / ".venv/bin/python").parent.mkdir(parents=True)
    python.symlink_to("/bin/sh")
    (own,) = prepare(Options(load_settings(), agents=("functions.py:agent",))).manifest.contestants
    assert (own.name, own.python) == ("functions", str(python))


async def test_a_live_run_replays_and_does_not_resume_with_other_code(bench, project, provider):
    provider.play(call("pay", order="1"), "<think>Oslo?</think>Bergen")
    live = {"settings": load_settings(base_url=provider.url), "models": ("big",)}
    tasks = [task("t", checks=PAID)]
    trials, details = await bench("functions.py:agent", tasks, **live)
    assert (trials["t"].outcome, details["t"].answer) == ("passed", "Bergen")
    assert {request["model"] for request in provider.requests} == {"big"}
    trials, _ = await bench("functions.py:agent", None, replay=project.parent / "run", out="again")
    assert (trials["t"].outcome, trials["t"].strayed, len(provider.requests)) == ("passed", "", 2)
    (project / "till.py").write_text("pay = None")
    with pytest.raises(InputError, match="its source code was"):
        await bench("functions.py:agent", tasks, resume=True, **live)


async def test_the_readmes_command(request):
    text = (ROOT / "README.md").read_text().replace("\\\n", "")
    words = next(line for line in text.splitlines() if "examples/support" in line).split()
    python = request.config.getoption("agent_python")
    options = ["--format", "json", *(["--python", python] if python else [])]
    ran = await babi(*words[words.index("bench") :], *options, cwd=ROOT)
    assert [found["passed"] for found in json.loads(ran.stdout)["backends"].values()] == [30, 30]
