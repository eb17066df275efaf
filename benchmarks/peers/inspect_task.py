"""Workload W for Inspect AI: its own agent, or one of the three through its bridge."""

import workload
from inspect_ai import Task, task
from inspect_ai.agent import agent, agent_bridge, react
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.tool import ToolDef


@agent
def bridged(kind: str):
    run = getattr(workload, kind)("inspect")

    async def execute(state):
        async with agent_bridge(state) as bridge:
            await run(state.messages[-1].text)
            return bridge.state

    return execute


@task
def w(kind: str, tasks: int):
    own = react(prompt=workload.SYSTEM, tools=[ToolDef(workload.read_file)], submit=False)
    samples = [Sample(workload.prompt(number), target=workload.TARGET) for number in range(tasks)]
    return Task(
        dataset=samples, solver=own if kind == "react" else bridged(kind), scorer=includes()
    )
