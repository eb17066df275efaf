"""What is decided or refused before any worker starts, and the arithmetic after."""

import asyncio
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from babi_bench.command.prepare import Options, prepare
from babi_bench.command.refusals import unbound_settings
from babi_bench.contestants.messages import TurnResult
from babi_bench.contestants.naming import parse_contestants
from babi_bench.execution import measure
from babi_bench.execution.budget import MAX_ERRORS_IN_A_ROW, Budget
from babi_bench.execution.contention import Contention, take_core
from babi_bench.execution.plan import pairings, suite_digest
from babi_bench.model.server import Meter
from babi_bench.runs.prices import Prices
from babi_bench.runs.records import Trial
from babi_bench.runs.writer import open_run
from babi_bench.spans import covered
from babi_bench.suites.task import Task
from babi_common import sandbox
from babi_common.errors import InputError
from babi_common.events import Done, Usage
from babi_common.settings import AgentSpec, Keys, Rule, load_settings
from tests.support.bench import model_call, save_manifest, workload, write_suite
from tests.support.runs import contestant


def trial(outcome="passed", **fields):
    return Trial(task="t", contestant="c", repeat=0, outcome=outcome, **fields)


def test_contestants_are_each_agent_on_each_model():
    found = parse_contestants(
        ["native", "native"], ["sh -c true"], ["a", "b"], AgentSpec(), stock=False
    )
    names = ["native/a", "native/a#2", "sh/a", "native/b", "native/b#2", "sh/b"]
    assert [contestant.name for contestant in found] == names
    found = parse_contestants(
        ["langgraph@langgraph>=1,<2@openai==3"], [], [], AgentSpec(), stock=True
    )
    assert found[0].requirements == ["langgraph>=1,<2", "openai==3"]
    assert [(c.kind, c.code) for c in found[1:]] == [
        ("stock", "native"),
        ("stock", "langgraph"),
        ("stock", "pydanticai"),
    ]


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"backends": ("langraph",)}, "Did you mean `langgraph`"),
        ({"backends": ("nonesuch:stock",)}, "no stock agent"),
        ({"backends": ("native@--index-url=x",)}, "a package and its version"),
        ({"commands": ("x=no-such-program-here",)}, "no such program"),
        ({"commands": ("x=sh 'open",)}, "quotation"),
        ({"models": ("m",), "commands": ("sh",)}, "--sandbox off"),
        ({"models": ("m",)}, "needs a sandbox. None here"),
        ({"models": ("m",), "suites": ("faults",)}, "without --model"),
        ({"resume": True}, "no run to resume"),
    ],
)
def test_a_wrong_call_is_refused(asked, complaint, monkeypatch):
    monkeypatch.setattr(sandbox, "sandbox_problem", lambda: "None here.")
    with pytest.raises(InputError, match=complaint):
        prepare(Options(load_settings(), **asked))


def test_a_task_without_a_script_needs_a_real_model(tmp_path):
    suite = write_suite(tmp_path, [{"name": "bare", "prompt": "Go."}])
    with pytest.raises(InputError, match="no script for the task `bare`"):
        prepare(Options(load_settings(), suites=(suite,)))


def test_a_folder_in_use_is_never_written_over(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not an empty folder"):
        prepare(Options(load_settings(), out=tmp_path))
    with open_run(tmp_path / "run", Keys()), pytest.raises(InputError, match="Another"):
        open_run(tmp_path / "run", Keys()).__enter__()


@pytest.mark.parametrize(
    "named",
    [
        {"backends": ("theirs.py:Backend",)},
        {"backends": ("native@theirs==1",)},
        {"commands": ("sh -c : http://me:secret@proxy",)},
    ],
)
def test_a_run_folder_cannot_choose_code_to_run(tmp_path, named):
    settings = load_settings(sandbox="off")
    save_manifest(tmp_path, **named)
    for asked in ({"replay": tmp_path}, {"resume": True, "out": tmp_path}):
        with pytest.raises(InputError, match="not an installed backend"):
            prepare(Options(settings, **asked))
    run = prepare(Options(settings, resume=True, out=tmp_path, **named))
    assert "[key]" not in run.manifest.contestants[0].code


@pytest.mark.parametrize(
    "granted", [{"permissions": (Rule("allow", "*"),)}, {"allowed_hosts": ("localhost",)}]
)
def test_a_run_folder_cannot_grant_permissions(tmp_path, granted):
    save_manifest(tmp_path, load_settings().replace(**granted))
    with pytest.raises(InputError, match=f"the setting {next(iter(granted))} was"):
        prepare(Options(load_settings(), resume=True, out=tmp_path))


def test_a_strangers_run_folder_cannot_choose_a_suite_to_run_unconfined(tmp_path):
    mine, suites = load_settings(sandbox="off"), (write_suite(tmp_path, workload(1)),)
    save_manifest(tmp_path, mine.replace(home=tmp_path / "theirs"), suites=suites)
    with pytest.raises(InputError, match=r"If you trust it, add: .*suite\.yaml"):
        prepare(Options(mine, resume=True, out=tmp_path))
    assert prepare(Options(mine, suites=suites, resume=True, out=tmp_path)).resumed
    assert prepare(Options(mine, resume=True, out=tmp_path)).resumed


def test_only_the_built_in_suites_run_commands_without_a_sandbox(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "sandbox_problem", lambda: "None here.")
    (tmp_path / "prompts.txt").write_text("Hello")
    assert prepare(Options(load_settings())).settings.sandbox == "off"
    assert prepare(Options(load_settings(), suites=(f"{tmp_path}/prompts.txt",))).tasks
    for asked in (
        {"suites": ("coding", write_suite(tmp_path, workload(1)))},
        {"given": ["sandbox"]},
    ):
        with pytest.raises(InputError, match="needs a sandbox"):
            prepare(Options(load_settings(), **asked))


def test_a_setting_that_a_contestant_cannot_follow_is_named():
    agent = AgentSpec(fallback_model="m", temperature=1, allowed_hosts=("a",)).without_extensions()
    contestants = parse_contestants(["native", "langgraph:stock"], ["sh"], [], agent, stock=False)
    assert list(unbound_settings(contestants)) == [
        "The setting fallback_model does not apply to langgraph:stock, sh.",
        "The setting allowed_hosts does not apply to sh.",
    ]


def test_the_fault_suite_brings_the_stock_agents():
    run = prepare(Options(load_settings(), suites=("faults",)))
    assert [c.kind for c in run.manifest.contestants].count("stock") == 3


def test_the_order_is_seeded_and_finished_trials_leave_the_rest_in_place():
    tasks = [Task(name=str(number), prompts=("x",)) for number in range(8)]

    def order(seed, finished=()):
        found = pairings(tasks, "abc", 2, seed, lambda key: key not in finished)
        return [(p.task.name, name, p.repeat) for p in found for name in p.contestants]

    assert order(1) == order(1) != order(2)
    assert len(set(order(1))) == 48
    assert {name for _, name, _ in order(1)[::3]} == set("abc")
    assert order(1, set(order(1)[:20])) == order(1)[20:]


def test_the_digest_sees_inside_a_workspace_and_a_nested_workflow(tmp_path):
    (tmp_path / "w").mkdir()
    (tmp_path / "outer.yaml").write_text("steps:\n  a: {flow: inner.yaml, prompt: x}\n")
    tasks = [
        Task(name="t", prompts=(), workspace=str(tmp_path / "w"), flow=f"{tmp_path}/outer.yaml")
    ]
    digests = set()
    for text, prompt in ("aa", "ba", "bb", "bb"):
        (tmp_path / "w" / "file").write_text(text)
        (tmp_path / "inner.yaml").write_text(f"steps:\n  b: {{prompt: {prompt}}}\n")
        digests.add(suite_digest(tasks))
    assert len(digests) == 3


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30))))
def test_overlapping_time_is_counted_once(spans):
    ticks = {tick for start, end in spans for tick in range(start, end) if 5 <= tick < 25}
    assert covered(spans, (5, 25)) == len(ticks)


def test_waits_for_a_rate_limit_or_a_retry_are_not_overhead():
    calls = [model_call(1, 5), model_call(7, 8)]
    meter = Meter(None, "", (), calls=calls, throttled=[(1, 4)])
    spans = {"retry_spans": [(5, 7)], "tool_spans": [(8, 10), (9, 11)], "first_token": 7.5}
    turn = TurnResult(outcome=Done("", 0, Usage()), span=(0, 12), cpu_ms=0, **spans)
    measure.split_time(found := trial(), meter, [turn])
    assert (found.latency_ms, found.first_token_ms) == (9000, 4500)
    assert (found.model_ms, found.tool_ms, found.overhead_ms) == (4000, 3000, 2000)


def test_one_reply_without_usage_makes_the_total_unknown():
    silent = model_call(status=200)
    silent.note(silent.reader().read_all(200, b'{"choices":[{"finish_reason":"stop"}]}'))
    calls = [model_call(status=200, usage=Usage(1, 1)), silent]
    measure.count_tokens(found := trial(), Meter(None, "", (), calls=calls))
    assert (found.model_calls, found.usage) == (2, None)


def test_a_trial_that_waits_for_a_live_model_competes_with_nobody():
    contention = Contention(capacity=1)
    with contention.slot() as first:
        with contention.idle(first), contention.slot() as second:
            pass
        assert not first.contended
        with contention.slot() as third:
            pass
    assert (first.contended, second.contended, third.contended) == (True, False, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a process computes")
async def test_a_trial_gives_up_its_core_once_and_only_when_its_worker_waits():
    cores, worker = asyncio.Semaphore(1), await asyncio.create_subprocess_exec("sleep", "60")
    async with asyncio.timeout(30), take_core(cores) as core:
        for core.worker in (None, os.getpid()):  # It starts, and then it computes.
            await asyncio.sleep(0.1)
            assert cores.locked()
        core.worker = worker.pid
        async with take_core(cores):
            assert cores.locked()
    worker.kill()
    await worker.wait()
    async with asyncio.timeout(30), cores:
        await asyncio.sleep(0)
        assert cores.locked()


def live_on(model):
    return [replace(contestant("c", model=model), provider="127.0.0.1:1")]


def test_a_cost_limit_needs_a_price_and_usage(tmp_path):
    with pytest.raises(InputError, match="price of mine"):
        Budget(max_cost=1).begin(live_on("mine"))
    (tmp_path / "prices.yaml").write_text("mine: {input: 1, output: 2}")
    budget = Budget(max_cost=4, prices=Prices(tmp_path / "prices.yaml"))
    budget.begin(live_on("mine"))
    budget.spend(costly := trial(usage={"mine": Usage(10**6, 10**6)}))
    assert budget.reached() == ""
    budget.spend(trial(usage=None))
    assert "no usage" in budget.reached()
    budget.spend(costly)
    assert "It cost $6" in budget.reached()


def test_a_provider_that_only_fails_stops_the_run():
    (budget := Budget()).begin(live_on("m"))
    for outcome in ["error", "failed", *["error"] * MAX_ERRORS_IN_A_ROW]:
        assert budget.reached() == ""
        budget.note_outcome(trial(outcome, reason="No credit."))
    assert budget.reached().endswith("No credit.")
