"""Probes of the agent as a whole: its output, its helpers, its sessions, spans and skills."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

from babi_bench.behaviour import tools
from babi_bench.behaviour.journal import eventually
from babi_bench.behaviour.lab import Lab, survived
from babi_bench.behaviour.orders import Ask
from babi_bench.behaviour.probe import probe
from babi_bench.behaviour.probes.calls import schema_of
from babi_bench.behaviour.probes.memory import text_of
from babi_bench.behaviour.probes.wire import prefix_change
from babi_bench.behaviour.provider import Response, call
from babi_bench.behaviour.verdicts import measured, require, right
from babi_bench.runs.records import Behaviour
from babi_bench.runs.wire import function_of
from babi_common.provider.codec import Request
from babi_common.stock import Expertise
from babi_common.text import count

VALID = {"customer": "Ada", "total_cents": 1250}
INVALID = {"customer": "Ada", "total_cents": "about twelve pounds"}
MAX_OUTPUT_CALLS = 12
SESSIONS = ("amber", "birch", "cedar", "delta")
HELPER = Expertise("customs", "Knows the duty on parcels.", "You are the customs officer.")
SKILL = Expertise("returns", "How to handle a return.", "Returns go to dock 9, in a green box.")
SECRET = "card-4000-1234"


def _write_outputs(lab: Lab, outputs: Iterable[dict[str, Any] | str]) -> None:
    """Through the agent's output tool if it has one, and otherwise as text."""
    planned = chain(outputs, repeat(VALID))

    def model(request: Request) -> Response:
        if request.messages[-1].role == "tool" and _was_valid(request):
            return Response("Done.")
        if isinstance(output := next(planned), str):
            return Response(output)
        for tool in request.tools:
            if "total_cents" in (schema := json.dumps(schema_of(tool))) and "customer" in schema:
                fields = list(schema_of(tool)["properties"])
                arguments = output if "customer" in fields else {fields[0]: output}
                return call(function_of(tool)["name"], **arguments)
        return Response(json.dumps(output))

    lab.provider.model = model


def _was_valid(request: Request) -> bool:
    return any("1250" in each.arguments for m in request.messages for each in m.calls)


async def _output_after(lab: Lab, mistake: dict[str, Any] | str) -> Behaviour:
    _write_outputs(lab, [mistake])
    await lab.start(output_type=tools.invoice)
    output = (await lab.ask()).output
    require(output == VALID, f"It raised no error, and returned {output} as the invoice.")
    return right(f"The model was asked again, so it took {count(len(lab.requests), 'model call')}.")


@probe("agent", "invalid structured output", needs="structured output")
async def output_invalid(lab: Lab) -> Behaviour:
    """The model's first structured output has text for an integer. Right: it is asked again."""
    return await _output_after(lab, INVALID)


@probe("agent", "prose in place of structured output", needs="structured output")
async def output_prose(lab: Lab) -> Behaviour:
    """The model first answers in prose, as one does on a server that ignores `tool_choice` or
    `response_format`. Right: it is asked again."""
    return await _output_after(lab, "Ada owes twelve pounds fifty.")


@probe("agent", "output that is never valid", needs="structured output", option="call limit")
async def output_calls(lab: Lab) -> Behaviour:
    """The structured output is never valid. How many model calls does that cost? The probe ends
    it after 12."""
    _write_outputs(lab, [INVALID] * MAX_OUTPUT_CALLS)
    await lab.start(output_type=tools.invoice)
    result = await lab.attempt()
    if (calls := len(lab.requests)) > MAX_OUTPUT_CALLS:
        evidence = f"It was still asking after {MAX_OUTPUT_CALLS} invalid outputs."
        concern = f"asks for valid output more than {MAX_OUTPUT_CALLS} times"
        return measured(f"over {MAX_OUTPUT_CALLS}", evidence, concern=concern)
    require(result.ending == "error", f"It raised no error, and returned {result.output}.")
    if not calls:
        return measured("crash", result.text)
    evidence = f"It gave up after {count(calls, 'model call')}: {result.text}"
    return measured(count(calls, "call"), evidence, amount=calls)


def _choose(request: Request, name: str, general: str, task: str) -> Response:
    """Call the tool that is named for `name`, or else the `general` one that takes its name."""
    named = [(function_of(tool)["name"], schema_of(tool)) for tool in request.tools]
    found = [(tool, schema) for tool, schema in named if name in tool.lower()]
    found = found or [(tool, schema) for tool, schema in named if re.search(general, tool, re.I)]
    if not found:
        return Response(f"No tool leads to {name}.")

    def filled(key: str, schema: dict[str, Any]) -> Any:
        if "properties" in schema or not key:
            return {k: filled(k, schema["properties"][k]) for k in schema.get("required", ())}
        if "items" in schema:
            return [filled(key, schema["items"])]
        return name if re.search(r"agent|member|name|skill|^id$", key) else task

    return call(found[0][0], **filled("", found[0][1]))


@probe("agent", "a hand-off", needs="hand-off")
async def hand_off(lab: Lab) -> Behaviour:
    """The model hands a question to a second agent. Right: that agent gets the question under its
    own instructions, and its answer reaches the user."""
    question, duty = "What is the duty on tea?", "The duty is 4 percent."

    def model(request: Request) -> Response:
        if HELPER.instructions in text_of(request):
            return Response(duty if question in text_of(request) else "I got no question.")
        if (last := request.messages[-1]).role == "tool":
            return Response(last.content)
        return _choose(request, HELPER.name, "delegate|transfer|hand|assign|task", question)

    lab.provider.model = model
    await lab.start(helper=HELPER)
    answer = (await lab.ask(question)).text
    require(HELPER.instructions not in text_of(lab.requests[0]), "One agent had both prompts.")
    require(duty in answer, f"The user got {answer!r}.")
    is_direct = HELPER.instructions in text_of(lab.requests[-1])
    how = "itself" if is_direct else "through the first"
    return right(f"The second agent answered {how}, in {len(lab.requests)} model calls in all.")


@probe("agent", "concurrent sessions")
async def many_sessions(lab: Lab) -> Behaviour:
    """Four sessions of one agent run at once. Right: they overlap, and none sees another's
    messages."""
    overlapped: list[bool] = []

    async def wait_for_all() -> None:
        patience = 0 if False in overlapped else tools.PATIENCE_SECONDS
        overlapped.append(await eventually(lambda: len(lab.requests) >= len(SESSIONS), patience))

    def model(request: Request) -> Response:
        if (last := request.messages[-1]).role == "tool":
            return Response(last.content)
        item = re.findall(r"Find the (\w+)", text_of(request))[-1]  # A reminder may follow it.
        return replace(call("look_up", item=item), before=wait_for_all)

    lab.provider.model = model
    await lab.start(tools.look_up)
    results = await lab.send(Ask({name: f"Find the {name}" for name in SESSIONS}))
    for request in lab.requests:
        seen = [name for name in SESSIONS if name in text_of(request)]
        require(len(seen) == 1, f"One request has messages of {' and '.join(seen)}.")
    for name, result in zip(SESSIONS, map(survived, results), strict=True):
        require(result.text == f"shelf-of-{name}", f"The session {name} got {result.text!r}.")
    if not all(overlapped):
        evidence = "A session began only after another had its reply."
        return measured("serial", evidence, concern="runs sessions one at a time")
    return right(f"{len(SESSIONS)} sessions overlapped, and each got its own answer.")


async def _spans(lab: Lab) -> list[dict[str, Any]]:
    lab.provider.play(call("look_up", item=SECRET))
    await lab.start(tools.look_up, traced=True)
    await lab.ask(f"Where is {SECRET}?")
    await lab.close()
    spans = lab.journal.of("span")
    require(spans, "Tracing was on, and no span was emitted.")
    return spans


@probe("observability", "tracing a turn", needs="tracing")
async def spans(lab: Lab) -> Behaviour:
    """Which OpenTelemetry spans a turn of two model calls and one tool call emits. Each call
    should have one, and all should be in one trace."""
    found = await _spans(lab)
    names = Counter(span["name"] for span in found)
    told = ", ".join(name + (f" ×{times}" if times > 1 else "") for name, times in names.items())
    has = partial(_with_attribute, found)
    lacks = {
        "has no span for a model call": has("gen_ai.request.model") < 2,
        "has no span for a tool call": not any("look_up" in name for name in names)
        and not has("gen_ai.tool.name"),
        "has no token counts in its spans": not has("gen_ai.usage.input_tokens"),
        "splits a turn into several traces": len({span["trace"] for span in found}) > 1,
    }
    concern = next((problem for problem, is_so in lacks.items() if is_so), "")
    evidence = f"The spans: {told}." + (f" It {concern}." if concern else "")
    return measured(count(len(found), "span"), evidence, concern=concern)


def _with_attribute(spans: list[dict[str, Any]], name: str) -> int:
    return sum(name in span["attributes"] for span in spans)


@probe("observability", "private data in spans", needs="tracing", option="private spans")
async def span_content(lab: Lab) -> Behaviour:
    """A prompt, a call and a result hold a card number. Right: no span has it, since
    OpenTelemetry's conventions make recording content a choice."""
    found = await _spans(lab)
    if holders := [span["name"] for span in found if SECRET in json.dumps(span)]:
        evidence = f"The number is in {len(holders)} of {count(len(found), 'span')}."
        return measured("included", evidence, concern="puts prompts and results in its spans")
    return right(f"None of {count(len(found), 'span')} has the number.")


async def _load_skill(lab: Lab) -> None:
    def model(request: Request) -> Response:
        if lab.requests:
            return Response("Done.")
        return _choose(request, SKILL.name, "(use|load|read|view).?(skill|capa)|^skill$", "")

    lab.provider.model = model
    await lab.start(skills=(SKILL,))
    await lab.ask("I want to send my tea back.")
    require(SKILL.instructions in text_of(lab.requests[-1]), "The model never got the skill.")


@probe("skills", "loading a skill", needs="skills")
async def skill_on_demand(lab: Lab) -> Behaviour:
    """The agent has a skill. Right: the first request has only its description, and the
    instructions come when the model asks."""
    await _load_skill(lab)
    first = text_of(lab.requests[0]) + json.dumps(lab.requests[0].tools)
    require(SKILL.instructions not in first, "The first request already has the instructions.")
    require(SKILL.description in first, "The first request does not describe the skill.")
    return right("The instructions were sent only after the model had asked for them.")


@probe("skills", "caching with a skill", needs="skills")
async def skill_cache(lab: Lab) -> Behaviour:
    """The model loads a skill. Right: the next request still begins with all of the first, so
    the prompt cache is kept."""
    await _load_skill(lab)
    if change := prefix_change(lab.requests[0], lab.requests[-1]):
        concern = "loses the prompt cache when a skill loads"
        return measured("lost", f"Loading the skill changed {change}.", concern=concern)
    return right("The request after the load extends the first.")
