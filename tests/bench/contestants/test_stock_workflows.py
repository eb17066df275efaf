"""Workflows on the frameworks' own engines. The probes test how those engines differ."""

import asyncio
import random

import pytest

from babi_bench.contestants.naming import stock_names
from babi_bench.contestants.stock import stock_class
from babi_bench.contestants.stock_workflow import StockWorkflow
from babi_common.flows.events import FlowStep
from babi_common.flows.loading import load_flow
from babi_common.stock import StockSetup, Workflow, WorkflowStep
from tests.support.agent import Events
from tests.support.bench import by_task, run_bench, step, task
from tests.support.provider import Failure, call

ENGINES = [("langgraph", None), ("langgraph", "independent branches"), ("pydanticai", None)]


@pytest.mark.parametrize(("stock", "option"), ENGINES)
async def test_an_engine_runs_each_step_of_any_graph_once_and_in_order(stock, option):
    setup = StockSetup("http://127.0.0.1:1/v1", "unused", "m", "", [], print, option=option)
    agent, chance = stock_class(stock)(setup), random.Random(0)

    def node(name, needs):
        async def run(results):
            ran.append(name)
            for _ in range(chance.choice([0, 30])):
                await asyncio.sleep(0)
            return 1 + sum(results[need] for need in needs)

        return WorkflowStep(name, needs, run)

    names = ["__start__", "__end__", "results", *"abcd"]
    for number in range(15):
        graph, expected, ran = {}, {}, []
        for name in names[: chance.randint(1, len(names))]:
            graph[name] = tuple(need for need in graph if chance.random() < 0.4)
            expected[name] = 1 + sum(expected[need] for need in graph[name])
        workflow = Workflow([node(*item) for item in graph.items()])
        assert await agent.session(str(number)).run_workflow(workflow) == expected
        assert sorted(ran) == sorted(graph)
    await agent.close()


FLOW = """
agents: {helper: {role: You help.}}
steps:
  sort: {prompt: sort, schema: {required: [n], properties: {n: {}}}}
  never: {needs: sort, when: sort.n > 1, prompt: never}
  bad: {needs: sort, prompt: bad, retries: 1, on_failure: spare}
  spare: {prompt: lead, team: [helper]}
  loop: {needs: bad, flow: inner.yaml, prompt: "r{{ round }}", until: '"r2" in loop', max_rounds: 3}
  last: {needs: [never, loop], run: "echo {{ bad }} {{ loop }}{{ never }}"}
"""


@pytest.mark.parametrize("stock", stock_names())
async def test_the_steps_policy_is_the_same_on_each_engine(native_agent, provider, tmp_path, stock):
    (tmp_path / "flow.yaml").write_text(FLOW)
    (tmp_path / "inner.yaml").write_text("steps: {x: {prompt: '{{ input }}'}}")
    delegating = call("delegate", tasks=[{"agent": "helper", "task": "help"}])
    provider.play("{}", '{"n": 1}', *[Failure(400)] * 2, delegating, "helped", "led", "r1", "r2")
    runner, events = native_agent.runner, Events()
    settings = runner.settings.replace(backend=stock)
    workflow = StockWorkflow(runner, settings, load_flow(tmp_path / "flow.yaml"))
    await workflow.prepare()
    with runner.bus.listen(lambda _, event: events.append(event)):
        done = await workflow.run("")
    await workflow.close()

    assert (done.text, done.steps) == ("led r2", 7)
    states = {each.name: each.state for each in events.of(FlowStep) if each.state != "running"}
    assert (states["never"], states["bad"], states["loop/x"]) == ("skipped", "failed", "done")
    assert "helped" in str(provider.requests[6]["messages"][-1])
    assert "r1" in str(provider.requests[-1]["messages"])  # One session for both rounds.
    assert await runner.store.flow_runs() == []


async def test_a_framework_without_an_engine_says_so_and_each_step_has_a_limit(tmp_path, settings):
    (tmp_path / "flow.yaml").write_text("steps: {a: {prompt: a}, b: {needs: a, prompt: b}}")
    read = step("glob_files", pattern="*")
    tasks = [task("short", read, flow="flow.yaml"), task("long", read, read, flow="flow.yaml")]
    settings = settings.replace(base_url=None, model=None, max_steps=2, sandbox="off")
    trials = by_task(
        await run_bench(tmp_path, tasks, settings=settings, backends=("native:stock",))
    )
    assert (trials["short"].outcome, trials["short"].model_calls) == ("passed", 4)
    assert "Babi's scheduler ran" in trials["short"].notes[0]
    assert "limit of 2 model calls" in trials["long"].reason
