"""What a trial of the user's own agent costs the harness, beyond the agent's own CPU time."""

import asyncio
import resource
import statistics
from pathlib import Path

import pytest

from tests.support.bench import run_bench, step, task

AGENTS = Path(__file__).parents[1] / "tests/support/own"
FEW, MANY, ROUNDS = 50, 450, 5


def cpu_seconds():
    """Of this process, which is the harness, and of the workers that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@pytest.mark.parametrize("order", ["free", "1"], ids=["keeps-no-state", "changes-state"])
@pytest.mark.parametrize("target", ["functions.py:agent", "graphs.py:plain"])
def test_cpu_for_a_trial_of_five_calls(benchmark, tmp_path, target, order):
    """The slope between a short run and a long one, so that start-up does not count."""

    async def beyond_the_agent(trials, out):
        calls = [step("pay", order=order)] * 4
        tasks = [task(f"t{n}", *calls, checks=[{"tool_called": "pay"}]) for n in range(trials)]
        before = cpu_seconds()
        agents = (f"{AGENTS}/{target}",)
        folder = await run_bench(tmp_path, tasks, backends=(), agents=agents, out=out)
        used, found = cpu_seconds() - before, list(folder.trials())
        assert {(trial.outcome, trial.model_calls) for trial in found} == {("passed", 5)}
        return used * 1000 - sum(trial.cpu_ms for trial in found)

    def one_round():
        few, many = (asyncio.run(beyond_the_agent(n, f"{len(slopes)}-{n}")) for n in (FEW, MANY))
        slopes.append((many - few) / (MANY - FEW))

    slopes = []
    benchmark.pedantic(one_round, rounds=ROUNDS)
    benchmark.extra_info["CPU ms a trial (goal: 3)"] = statistics.median(slopes)
    benchmark.extra_info["range"] = f"{min(slopes):.2f} to {max(slopes):.2f}"
