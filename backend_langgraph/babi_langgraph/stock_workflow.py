"""A workflow as a `StateGraph`: a node for each step, and the results in the graph's state."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph

from babi_common.stock import Results, WorkflowStep

Branch = Sequence[WorkflowStep]
"""Steps of which each needs only the one before it."""


class State(TypedDict):
    results: Annotated[Results, operator.or_]


def state_graph(steps: Sequence[WorkflowStep], *, subgraphs: bool = False) -> Any:
    """With `subgraphs`, each branch is one node, so its steps wait for no other branch."""
    branches = _branches(steps) if subgraphs else [[step] for step in steps]
    nodes = {branch[-1].name: f"step {branch[-1].name}" for branch in branches}
    needed = {need for step in steps for need in step.needs}
    builder = StateGraph(State)
    for branch in branches:
        node = state_graph(branch).compile() if branch[1:] else _node(branch[0])
        builder.add_node(nodes[branch[-1].name], node)
    for branch in branches:
        name = branch[-1].name
        # From a list of nodes, an edge waits for all. Separate edges would each run the node.
        needs = [nodes[need] for need in branch[0].needs if need in nodes]
        builder.add_edge(needs if needs[1:] else needs[0] if needs else START, nodes[name])
        if name not in needed:
            builder.add_edge(nodes[name], END)
    return builder


def _node(step: WorkflowStep) -> Any:
    async def run(state: State) -> State:
        return {"results": {step.name: await step.run(state["results"])}}

    return run


def _branches(steps: Sequence[WorkflowStep]) -> list[Branch]:
    followers = Counter(need for step in steps for need in step.needs)
    by_last: dict[str, Branch] = {}
    for step in steps:
        continues = len(step.needs) == 1 and followers[step.needs[0]] == 1
        by_last[step.name] = [*by_last.pop(step.needs[0]), step] if continues else [step]
    return list(by_last.values())
