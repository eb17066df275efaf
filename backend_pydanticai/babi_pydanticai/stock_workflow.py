"""A workflow in pydantic-graph: several edges from a step are a broadcast, and a join ends one."""

import importlib
from collections.abc import Sequence
from typing import Any

import pydantic_graph

from babi_common.stock import Results, WorkflowStep, if_released


async def run_graph(steps: Sequence[WorkflowStep]) -> Results:
    builder = _graph_builder()(name="workflow", state_type=dict)
    nodes = {step.name: builder.step(_node(step), node_id=f"step {step.name}") for step in steps}

    def connect(needs: Sequence[str], destination: Any) -> None:
        sources = [nodes[need] for need in needs] or [builder.start_node]
        if sources[1:]:
            join = builder.join(lambda current, inputs: None, initial=None)
            builder.add(builder.edge_from(*sources).to(join))
            sources = [join]
        builder.add(builder.edge_from(*sources).to(destination))

    for step in steps:
        connect(step.needs, nodes[step.name])
    needed = {need for step in steps for need in step.needs}
    connect([name for name in nodes if name not in needed], builder.end_node)
    results: Results = {}
    await builder.build().run(state=results)
    return results


def _graph_builder() -> Any:
    if hasattr(pydantic_graph, "GraphBuilder"):
        return pydantic_graph.GraphBuilder
    with if_released("GraphBuilder"):  # It was in beta before version 2.
        return importlib.import_module("pydantic_graph.beta").GraphBuilder


def _node(step: WorkflowStep) -> Any:
    async def run(ctx: Any) -> None:
        ctx.state[step.name] = await step.run(ctx.state)

    return run
