"""Probes of a graph engine: when it starts a step, and what it does after a failure or a crash.

Each step is one turn, whose prompt is its name and the outputs of the steps that it needs.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

from babi_bench.behaviour import tools
from babi_bench.behaviour.journal import eventually
from babi_bench.behaviour.lab import Lab, survived
from babi_bench.behaviour.orders import Result, RunWorkflow
from babi_bench.behaviour.probe import probe
from babi_bench.behaviour.provider import Response, call
from babi_bench.behaviour.tools import BRIEF_SECONDS, PATIENCE_SECONDS
from babi_bench.behaviour.verdicts import measured, require, right
from babi_bench.runs.records import Behaviour
from babi_common.provider.codec import Request
from babi_common.text import count

Graph = dict[str, list[str]]
"""What each step needs."""


def _play(lab: Lab, **first_replies: Response) -> None:
    """A step answers with its name in brackets, unless it has another first reply."""

    def model(request: Request) -> Response:
        step = _step_of(request)
        usual = Response(f"<{step}>")
        reply = first_replies.get(step, usual) if request.messages[-1].role == "user" else usual
        return reply if reply.text or reply.calls else replace(reply, text=usual.text)

    lab.provider.model = model


def _step_of(request: Request) -> str:
    return next(m.content for m in request.messages if m.role == "user").split()[0]


def _prompts(lab: Lab, step: str) -> list[str]:
    """One for each time that the step began, as the wire shows."""
    lasts = [request.messages[-1] for request in lab.requests if _step_of(request) == step]
    return [message.content for message in lasts if message.role == "user"]


def _after(lab: Lab, *events: str) -> Callable[[], Awaitable[object]]:
    """Holds a reply until these have happened, or an engine clearly waits for that reply."""
    return lambda: eventually(lambda: all(map(lab.journal.of, events)), PATIENCE_SECONDS)


async def _run(lab: Lab, graph: Graph, *, resume: bool = False) -> Result:
    steps = {
        name: {
            "needs": needs,
            "prompt": " ".join([name, *(f"{{{{ {need} }}}}" for need in needs)]),
            "tools": [tools.book_courier.name] if name == "courier" else [],
        }
        for name, needs in graph.items()
    }
    (result,) = await lab.send(RunWorkflow(json.dumps({"steps": steps}), resume))
    require(not result.text.startswith("The engine "), result.text)
    return result


def _require_each_once(lab: Lab, graph: Graph, *, but: str = "") -> None:
    for name, needs in graph.items():
        prompts, wanted = _prompts(lab, name), " ".join([name, *(f"<{need}>" for need in needs)])
        require(len(prompts) == 1 or name == but, f"`{name}` ran {count(len(prompts), 'time')}.")
        require(prompts[-1:] == [wanted], f"`{name}` was asked {prompts}, and not {wanted!r}.")


@probe("loop", "uneven branches", needs="graph workflows", option="independent branches")
async def uneven_branches(lab: Lab) -> Behaviour:
    """A workflow has one slow step beside a branch of two quick ones, and a join. Right: the
    second quick step does not wait for the slow one, and the join runs once, after all."""
    graph = {"supplier": [], "price": [], "invoice": ["price"], "confirm": ["supplier", "invoice"]}

    async def slowly() -> None:
        await _after(lab, "price done")()
        await eventually(lambda: lab.journal.of("invoice running"), BRIEF_SECONDS)

    _play(lab, supplier=Response(before=slowly))
    await lab.start()
    survived(await _run(lab, graph))
    _require_each_once(lab, graph)
    events = [entry.event for entry in lab.journal.entries()]
    if events.index("invoice running") > events.index("supplier done"):
        evidence = "`invoice` needs only `price`, but it began only when `supplier` had ended too."
        concern = "makes a workflow's step wait for a slower branch that it does not need"
        return measured("waits", evidence, concern=concern)
    return right("`invoice` began while `supplier` was still at work, and the join ran once.")


@probe("loop", "joins that share steps", needs="graph workflows")
async def crossed_joins(lab: Lab) -> Behaviour:
    """Three joins of a workflow share some of their steps. Right: each step runs once, after all
    that it needs."""
    graph = {
        "order": [],
        "price": ["order"],
        "invoice": ["order", "price"],
        "mail": ["order", "invoice"],
        "ledger": ["price", "invoice"],
    }
    _play(lab)
    await lab.start()
    survived(await _run(lab, graph))
    _require_each_once(lab, graph)
    return right("Each step ran once, with the outputs of all that it needs.")


@probe("loop", "a failing branch", needs="graph workflows")
async def failing_branch(lab: Lab) -> Behaviour:
    """One branch of a workflow fails while another is at work. Right: the run ends with that
    failure, the other branch is stopped, and the join does not run."""
    graph = {"supplier": [], "price": [], "confirm": ["supplier", "price"]}
    endings: list[Result] = []

    async def slowly() -> None:
        await _after(lab, "price failed")()
        await eventually(lambda: endings, PATIENCE_SECONDS)

    failure = Response("There is no such item.", status=400, before=_after(lab, "supplier running"))
    _play(lab, supplier=Response(before=slowly), price=failure)
    await lab.start()
    endings.append(result := await _run(lab, graph))
    require(not _prompts(lab, "confirm"), "The join ran although a step that it needs had failed.")
    require(failure.text in result.text, f"The run ended without the failure: {result.text}")
    if lab.journal.of("supplier done"):
        return measured("finishes", "The failure was reported once the other branch had ended.")
    require(lab.journal.of("supplier interrupted"), "The other branch ran on after the run ended.")
    return right("The run ended with the failure, and stopped the other branch.")


@probe("memory", "resuming a workflow", needs="workflow checkpoints")
async def workflow_resume(lab: Lab) -> Behaviour:
    """The process is killed in one branch of a workflow, when the step before it and the other
    branch have ended. Right: a new process ends the workflow, and repeats neither."""
    graph = {"order": [], "charge": ["order"], "courier": ["order"]}
    graph["confirm"] = ["charge", "courier"]
    _play(lab, courier=replace(call("book_courier"), before=_after(lab, "charge done")))
    await lab.start(tools.book_courier, stored=True)

    async def begin() -> None:
        survived(await _run(lab, graph))

    await lab.crash_on("book_courier waits", begin())
    survived(await _run(lab, graph, resume=True))
    _require_each_once(lab, graph, but="courier")
    return right("Only the step that was under way ran again, and the join got both outputs.")
