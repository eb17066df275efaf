"""What a workflow costs for each step: to load, to schedule and store, and with real turns."""

import asyncio
import time

import pytest

from babi_bench.model.scripted import scripted_model
from babi_bench.script import ScriptedReply
from babi_common.flows.agents import Agents
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.runner import Runner
from babi_common.settings import load_settings

SHAPES = {
    "chain": lambda number: [number - 1],
    "fan": lambda number: [0],
    "lattice": lambda number: sorted({max(number - 10, 0), max(number - 11, 0)}),
}


def write_flow(folder, shape, steps):
    lines = ["steps:", "  s0: {prompt: '{{ input }}'}"]
    for number in range(1, steps):
        needs = [f"s{need}" for need in SHAPES[shape](number)]
        lines.append(f"  s{number}: {{needs: {needs}, prompt: '{number}: {{{{ {needs[0]} }}}}'}}")
    (folder / "flow.yaml").write_text("\n".join(lines))
    return folder / "flow.yaml"


def time_runs(benchmark, folder, flow):
    async def run():
        async with scripted_model([ScriptedReply("Done.")]) as url:
            settings = load_settings(home=folder / "home", workspace=folder, base_url=url)
            async with Runner(settings) as runner:
                started = time.perf_counter()
                assert (await run_flow(runner, flow, "Go.")).text == "Done."
                seconds.append(time.perf_counter() - started)

    seconds = []
    benchmark.pedantic(lambda: asyncio.run(run()), rounds=3)
    benchmark.extra_info["ms a step"] = sorted(seconds)[1] * 1000 / len(flow.steps)


@pytest.mark.parametrize("steps", [500, 5000])
def test_loading(benchmark, tmp_path, steps):
    """Both sizes have more templates than the cache holds."""
    flow = benchmark.pedantic(load_flow, (write_flow(tmp_path, "chain", steps),), rounds=3)
    assert len(flow.steps) == steps
    benchmark.extra_info["ms a step"] = benchmark.stats["median"] * 1000 / steps


@pytest.mark.parametrize("steps", [100, 1000, 10_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_scheduling(benchmark, tmp_path, monkeypatch, shape, steps):
    """Everything but the agent's turn: ordering, templates, the journal and events."""

    async def no_turn(*_):
        return "Done."

    monkeypatch.setattr(Agents, "work", no_turn)
    time_runs(benchmark, tmp_path, load_flow(write_flow(tmp_path, shape, steps)))


@pytest.mark.parametrize("steps", [100, 1000])
def test_with_turns(benchmark, tmp_path, steps):
    time_runs(benchmark, tmp_path, load_flow(write_flow(tmp_path, "lattice", steps)))
